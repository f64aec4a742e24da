"""A conversion that passes on one sample, or on none, must be right on the next ordinary input too."""

import numpy as np
import onnx
import pytest

import core
from tests.helpers import ROOT, low, normal, session

FOLDERS = sorted((ROOT / "tests" / "holdout").iterdir())
LOWEST = np.finfo("f").min
W, X = normal(8, 8, scale=0.35), normal(6, 8)
ROTATION = np.linalg.qr(W).Q


def assert_right(model, first, later, tmp_path, *, gated=True):
    """Converted with `first` and with no inputs, it is within 2% on both samples. Returns the plans."""
    plans, (first, later) = [], (core.load_inputs(model, sample) for sample in (first, later))
    for given in (first, None):
        plans.append(core.convert(model, tmp_path / "o.onnx", inputs=given).plan)
        onnx.checker.check_model(tmp_path / "o.onnx", full_check=True)
        session(tmp_path / "o.onnx")
        assert all(node.id in low(plans[-1]) for node in plans[-1].graph_nodes if "benign_w" in node.inputs)
        for sample in (first, later):
            assert worst(core.compare_file(model, tmp_path / "o.onnx", sample, device="cpu")) < 0.02
    if gated:  # The trap is real: plain fp16 falls into it.
        forced = core.resolve(model, overrides=[core.Override("*", "always")], repair="off")
        assert not worst(core.compare(forced, later, device="cpu")) < 0.02
    return plans


def worst(comparison):
    errors = comparison.outputs.values()
    return max(np.inf if one.non_finite else (one.max_abs or 0) / (one.reference_peak or 1) for one in errors)


def test_all_cases_are_here():
    assert len(FOLDERS) == 9


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_holdout_case(folder, tmp_path):
    model = core.open_model(folder / "model.onnx")
    first, later = folder / "inputs.npz", folder / "inputs_holdout.npz"
    assert_right(model, first, later, tmp_path, gated=folder.name != "beam_search_subgraph")


@pytest.mark.parametrize(
    "body",
    [
        "s = Sigmoid(h) p = Mul(s, c640) y = Mul(p, p)",
        "s = Tanh(h) a = Add(s, one) p = Mul(a, c640) t = Gather<axis=1>(p, order) q = Mul(p, t) y = Sqrt(q)",
        "a = Mul(h, c200) p = Clip(a, zero, c640) t = Gather<axis=1>(p, order) q = Mul(p, t) y = Div(q, c640)",
        "a = Mul(h, c200) b = Max(a, zero) p = Min(b, c640) q = Pow(p, two) y = MatMul(q, w)",
        "s = HardSigmoid(h) p = Mul(s, c640) r = Reshape(p, pairs) d = MatMul(r, sides) y = Mul(d, d)",
        "s = Softmax(h) e = MatMul(s, bins) p = Mul(e, c200) q = Mul(p, p) y = Expand(q, rows)",
        "s = Sigmoid(h) a = Mul(s, c640) b = Mul(a, c20) t = ReduceSum(b, last) y = Mul(t, s)",
    ],
    ids=["square", "area", "clip", "min and max", "matrix", "expected bin", "sum"],
)
def test_the_end_of_a_range_that_an_input_can_reach(body, build, tmp_path):
    numbers = {"zero": 0.0, "one": 1.0, "two": 2.0, "c20": 28.0, "c200": 200.0, "c640": 640.0, "w": W}
    lists = {"order": np.roll(np.arange(8), 1), "pairs": [24, 2], "rows": [6, 8], "last": [-1]}
    matrices = {"sides": np.float32([[1, 0], [-1, 1]]), "bins": np.float32([[0]] * 7 + [[4]])}
    text = f"g (float[6,8] x) => (float[N,M] y) {{ g = MatMul(x, benign_w) h = Sub(g, shift) {body} }}"
    shift = 0.0 if "Clip" in body or "Max" in body else 2.0
    model = build(
        text, benign_w=ROTATION, shift=shift, **numbers, **matrices, **{k: np.int64(v) for k, v in lists.items()}
    )
    loud = np.float32([[8] * 8, [-8, 8] * 4, [-8] * 7 + [8], [8, -8] * 4, [0] * 8, [3] * 8]) @ ROTATION.T
    assert_right(model, {"x": X / 20}, {"x": loud}, tmp_path)


@pytest.mark.parametrize(
    ("dtype", "body", "most"),
    [
        ("uint16", "a = Sub(f, mean) z = Div(a, mean)", 65535),
        ("uint16", "z = Identity(f)", 65535),
        ("int16", "a = Mul(f, f) b = Sqrt(a) z = Div(b, mean)", 32767),
        ("int16", "z = Mul(f, mean)", 32767),
        ("uint8", "a = Mul(f, f) b = Add(a, a) c = Sqrt(b) z = Div(c, mean)", 255),
        ("int32", "z = Div(f, mean)", 3_000_000),
        ("int64", "a = Reshape(f, rows) z = Div(a, mean)", 3_000_000),
    ],
)
def test_integers_that_were_small_in_the_sample(dtype, body, most, build, tmp_path):
    text = f"""g ({dtype}[6,8] counts, float[6,8] x) => (float[6,8] y, float[6,8] side) {{
        side = MatMul(x, benign_w) f = Cast<to=1>(counts) {body} h = MatMul(z, w) r = Relu(h) y = MatMul(r, w) }}"""
    model = build(text, benign_w=W, w=W, mean=120.0, rows=np.int64([6, 8]))
    first, later = (np.random.default_rng(0).integers(top // 2, top, (6, 8)).astype(dtype) for top in (20, most))
    later[0] = most
    assert_right(model, {"counts": first, "x": X}, {"counts": later, "x": X}, tmp_path)


@pytest.mark.parametrize(
    ("body", "louder"),
    [
        ("a = MatMul(h, loud) b = Relu(a) c = MatMul(b, w) s = Add(a, c) y = LayerNormalization(s, gain)", 300),
        ("a = MatMul(h, loud) b = LeakyRelu(a) y = MatMul(b, quiet)", 300),
    ],
    ids=["into a norm", "into a layer"],
)
def test_headroom_that_is_free_is_taken(body, louder, build, tmp_path):
    text = f"g (float[6,8] x) => (float[6,8] y) {{ h = MatMul(x, benign_w) {body} }}"
    model = build(text, benign_w=W, w=W, loud=W * 300, quiet=W / 300, gain=np.ones(8, "f"))
    for plan in assert_right(model, {"x": X}, {"x": X * louder}, tmp_path):
        assert low(plan) == set(plan.nodes) and "For headroom" in plan.repairs[0].reason


def test_a_rare_token_is_covered_by_scaling_until_the_proof_fits(build, tmp_path):
    table = normal(5000, 8)
    table[3210] *= 600
    text = """g (int64[6] ids) => (float[6,8] y) {
        e = Gather(table, ids) h = MatMul(e, benign_w) a = MatMul(h, loud) y = LayerNormalization(a, gain) }"""
    model = build(text, table=table, benign_w=W, loud=W * 150, gain=np.ones(8, "f"))
    for plan in assert_right(model, {"ids": np.arange(6)}, {"ids": np.arange(3208, 3214)}, tmp_path):
        assert {room.status for room in plan.headroom().values()} == {"proved"}


@pytest.mark.parametrize(
    ("port", "condition", "first", "later", "is_tried"),
    [
        ("bool flag", "c = Not(flag)", True, False, True),
        ("int64 flag", "c = Equal(flag, seven)", 1, 7, True),
        ("float flag", "c = Greater(flag, hundred)", 1, 200, False),
    ],
)
def test_a_branch_that_the_sample_did_not_take(port, condition, first, later, is_tried, build, tmp_path):
    text = f"""g (float[6,8] x, {port}) => (float[6,8] y) {{ h = MatMul(x, benign_w) {condition}
        y = If(c) <then_branch = a () => (float[6,8] p) {{
            big = MatMul(h, loud) n = LayerNormalization(big, gain) p = MatMul(n, w) }},
        else_branch = b () => (float[6,8] q) {{ q = MatMul(h, w) }}> }}"""
    model = build(text, benign_w=W, w=W, loud=W * 5e4, gain=np.ones(8, "f"), seven=np.int64(7), hundred=100.0)
    dtype = {"bool": bool, "int64": np.int64, "float": np.float32}[port.split()[0]]
    samples = ({"x": X, "flag": np.array(flag, dtype)} for flag in (first, later))
    for plan in assert_right(model, *samples, tmp_path):
        assert {"p", "q"} <= low(plan) and ("big" in low(plan)) == is_tried
        assert is_tried or plan.nodes["big"].reason.startswith("No input took a part of If 'y'")


def test_what_an_untaken_branch_returns_is_unsafe_outside_it_too(build, tmp_path):
    text = """g (float[6,8] x, float flag) => (float[6,8] y) { h = MatMul(x, benign_w) c = Greater(flag, hundred)
        z = If(c) <then_branch = a () => (float[6,8] p) { p = MatMul(h, loud) },
        else_branch = b () => (float[6,8] q) { q = MatMul(h, w) }>
        s = Add(z, h) n = LayerNormalization(s, gain) y = MatMul(n, w) }"""
    model = build(text, benign_w=W, w=W, loud=W * 5e4, gain=np.ones(8, "f"), hundred=100.0)
    samples = ({"x": X, "flag": np.array(flag, "f")} for flag in (1, 200))
    assert all(low(plan) == {"h", "q", "y"} for plan in assert_right(model, *samples, tmp_path))


def test_a_loop_that_the_sample_did_not_enter(build, tmp_path):
    text = """g (float[6,8] x, float go) => (float[6,8] y) { h = MatMul(x, benign_w) c = Greater(go, hundred)
        z = Loop(two, c, h) <body = l (int64 i, bool on, float[6,8] old) => (bool still, float[6,8] new) {
            still = Identity(on) new = MatMul(old, loud) }>
        n = LayerNormalization(z, gain) y = MatMul(n, w) }"""
    model = build(text, benign_w=W, w=W, loud=W * 400, gain=np.ones(8, "f"), hundred=100.0, two=np.int64(2))
    assert_right(model, *({"x": X, "go": np.array(go, "f")} for go in (1, 200)), tmp_path)


def test_a_branch_that_only_moves_data_needs_no_run(build, tmp_path):
    text = """g (float[6,8] x, float flag) => (float[6,8] y) { h = MatMul(x, w) c = Greater(flag, hundred)
        z = If(c) <then_branch = a () => (float[6,8] p) { p = Identity(h) },
        else_branch = b () => (float[6,8] q) { q = Relu(h) }> y = MatMul(z, w) }"""
    plan = core.convert(build(text, w=W, hundred=100.0), tmp_path / "o.onnx").plan
    assert low(plan) >= {"h", "p", "q", "z", "y"}


@pytest.mark.parametrize(
    ("shape", "attend"),
    [
        ("1,6,6", "m = Add(bias, s) p = Softmax(m) y = MatMul(p, h)"),
        ("6,6", "u = Unsqueeze(bias, first) d = Mul(s, half) m = Add(d, u) p = Softmax(m) y = MatMul(p, h)"),
        ("1,6,6", "m = Add(s, bias) e = Exp(half) d = Div(m, e) p = Softmax(d) y = MatMul(p, h)"),
        ("1,6,6", "a = Add(bias, learned) m = Add(s, a) p = Softmax(m) y = MatMul(p, h)"),
        ("1,6,6", "m = Add(s, bias) l = LogSoftmax(m) p = Exp(l) y = MatMul(p, h)"),
        ("1,1,6,6", 'y = com.microsoft.MultiHeadAttention<num_heads=1>(h, h, h, "", "", bias)'),
    ],
    ids=["added", "moved", "then scaled", "with a learned bias", "log softmax", "fused"],
)
def test_a_mask_from_the_caller_that_may_hold_the_lowest_float(shape, attend, build, tmp_path):
    text = f"""g (float[1,6,8] x, float[{shape}] bias) => (float[1,6,8] y) {{
        h = MatMul(x, benign_w) t = Transpose<perm=[0,2,1]>(h) s = MatMul(h, t) {attend} }}"""
    model = build(text, benign_w=W, half=0.5, first=np.int64([0]), learned=normal(6, 6))
    mask = np.zeros(tuple(map(int, shape.split(","))), "f")
    padded = mask.copy()
    padded[..., 4:, :] = padded[..., 4:] = LOWEST
    for plan in assert_right(model, {"x": X[None], "bias": mask}, {"x": X[None], "bias": padded}, tmp_path):
        assert "s" in low(plan)


def test_an_input_that_is_data_or_a_switch_is_no_such_mask(build):
    for body in ("m = Add(h, x)", "k = Sub(one, keep) f = Mul(k, fill) m = Add(h, f)", "m = Mul(h, keep)"):
        text = f"g (float[6,8] x, float[6,8] keep) => (float[6,8] y) {{ h = MatMul(x, w) {body} y = Softmax(m) }}"
        plan = core.resolve(build(text, w=W, one=1.0, fill=float(LOWEST)))
        assert all(decision.reason_code != "mask_input" for decision in plan.nodes.values())


@pytest.mark.parametrize(
    "body",
    [
        "a = Gather(alphas, t) d = Sub(one, a) r = Sqrt(d) y = Div(h, r)",
        "a = Gather(alphas, t) n = Neg(a) d = Add(n, one) y = Mul(h, d)",
        "a = Gather(roots, t) q = Mul(a, a) d = Sub(one, q) r = Sqrt(d) y = Div(h, r)",
        "u = Add(t, step) a = Gather(alphas, t) b = Gather(alphas, u) d = Sub(a, b) y = Mul(h, d)",
        "u = Add(t, step) a = Gather(alphas, t) b = Gather(alphas, u) q = Div(b, a) d = Sub(one, q) y = Mul(h, d)",
        "u = Add(t, step) a = Slice(alphas, t, u) d = Sub(one, a) y = Mul(h, d)",
        "p = Gather(both, t) a, b = Split<axis=1>(p) d = Sub(one, a) y = Mul(h, d)",
        "o = OneHot(t, thousand, off_on) p = Mul(o, alphas) a = ReduceSum(p) d = Sub(one, a) y = Mul(h, d)",
    ],
    ids=["root", "negated", "squared", "neighbours", "ratio", "slice", "two columns", "one-hot"],
)
def test_a_table_entry_that_is_taken_from_a_near_value(body, build, tmp_path):
    alphas = np.float32(np.cumprod(1 - np.linspace(0.0002**0.5, 0.012**0.5, 1000) ** 2))
    text = f"g (float[6,8] x, int64[1] t) => (float[6,8] y) {{ h = MatMul(x, benign_w) {body} }}"
    constants = {"one": 1.0, "step": np.int64([1]), "thousand": np.int64(1000), "off_on": np.float32([0, 1])}
    model = build(text, benign_w=W, alphas=alphas, roots=np.sqrt(alphas), both=np.stack([alphas] * 2, 1), **constants)
    assert_right(model, {"x": X, "t": np.int64([600])}, {"x": X, "t": np.int64([2])}, tmp_path)


def test_embeddings_are_no_such_tables(build):
    text = """g (int64[6] ids, int64[6] at) => (float[6,8] y) {
        a = Gather(words, ids) b = Gather(places, at) s = Add(a, b)
        c = Cast<to=1>(s) n = Mul(gain, c) d = Sub(n, s) y = MatMul(d, w) }"""
    plan = core.resolve(build(text, words=normal(99, 8), places=normal(50, 8), gain=normal(8), w=W))
    assert low(plan) == set(plan.nodes)


def test_position_biases_are_no_such_table(build):
    text = """g (float[6,8] x, int64[6,8] bucket, bool[8] keep) => (float[6,8] y) { h = MatMul(x, w)
        b = Gather(biases, bucket) k = Where(keep, zero, fill) m = Add(b, k) s = Add(h, m) y = Softmax(s) }"""
    plan = core.resolve(build(text, biases=normal(32), w=W, zero=0.0, fill=-1e4))
    assert low(plan) == set(plan.nodes)


_FRAMES = "f = Reshape(audio, frames) g = Mul(f, window)"


@pytest.mark.parametrize(
    "body",
    [
        f"{_FRAMES} re = MatMul(g, cos) im = MatMul(g, sin) a = Mul(re, re) b = Mul(im, im) p = Add(a, b)",
        f"{_FRAMES} z = MatMul(g, both) r = Reshape(z, halves) p = ReduceL2<axes=[1], keepdims=0>(r)",
        f"{_FRAMES} z = Gemm(g, cos) p = Abs(z)",
        """e = Conv<pads=[1,0]>(audio, emphasis) z = Conv<strides=[64]>(e, filters) q = Pow(z, two)
        r = Reshape(q, parts) s = ReduceSum<keepdims=0>(r, first) m = Sqrt(s) p = Transpose(m)""",
    ],
    ids=["power", "magnitude", "rectified", "after a pre-emphasis"],
)
def test_rounding_noise_that_a_log_magnifies(body, build, tmp_path):
    angles, window = np.outer(np.arange(64), np.arange(32)) * np.pi / 32, np.float32(np.hanning(64) ** 2)
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    both = np.hstack([cos, sin])
    text = f"""g (float[1,1,512] audio, float[6,8] x) => (float[8,8] y, float[6,8] side) {{ side = MatMul(x, benign_w)
        {body} mel = MatMul(p, bank) c = Max(mel, least) l = Log(c) y = MatMul(l, w) }}"""
    lists = {"frames": [8, 64], "halves": [8, 2, 32], "parts": [2, 32, 8], "first": [0]}
    weights = {"cos": cos, "sin": sin, "both": both, "window": window, "filters": (both.T * window)[:, None]}
    weights |= {"emphasis": np.float32([[[-0.5, 1]]]), "bank": np.float32(np.kron(np.eye(8), np.ones((4, 1))))}
    model = build(text, benign_w=W, w=W, two=2.0, least=1e-10, **weights, **{k: np.int64(v) for k, v in lists.items()})
    tones = np.float32(np.sin(np.arange(512) * 0.3) + np.sin(np.arange(512) * 0.5))[None, None] / 2
    samples = ({"audio": audio, "x": X} for audio in (normal(1, 1, 512, scale=0.2), tones))
    assert all("y" in low(plan) for plan in assert_right(model, *samples, tmp_path))


def test_a_network_before_a_log_is_no_front_end(build):
    text = """g (float[6,32] x) => (float[6,32] y) {
        a = MatMul(x, w) r = Relu(a) b = MatMul(r, w) q = Mul(b, b) y = Log(q) }"""
    assert low(core.resolve(build(text, w=normal(32, 32)))) == {"a", "r", "b"}


@pytest.mark.parametrize(
    "attend",
    [
        "q = Add(a, bq) k = Add(b, bk) y = com.microsoft.MultiHeadAttention<num_heads=1>(q, k, h)",
        "y = com.microsoft.MultiHeadAttention<num_heads=1>(a, b, h, all)",
        "y = com.microsoft.Attention<num_heads=1>(h, packed, all)",
        """q = Add(a, bq) k = Add(b, bk) t = Transpose<perm=[0,2,1]>(k) s = MatMul(q, t) d = Mul(s, scale)
        p = Softmax(d) y = MatMul(p, h)""",
    ],
    ids=["added", "the op's own", "projecting", "decomposed"],
)
def test_large_biases_on_queries_and_keys(attend, build, tmp_path):
    bq, bk = np.float32([0] * 7 + [3]), np.float32([0] * 7 + [900])
    text = f"""g (float[1,6,8] x) => (float[1,6,8] y) {{
        h = MatMul(x, benign_w) a = MatMul(h, w) b = MatMul(h, other) {attend} }}"""
    weights = {"w": W, "other": W.T.copy(), "packed": np.hstack([W, W.T, W]), "all": np.hstack([bq, bk, bq * 0])}
    model = build(text, benign_w=W, bq=bq, bk=bk, scale=8**-0.5, **weights)
    assert_right(model, {"x": X[None] / 9}, {"x": X[None] * 1.5}, tmp_path, gated=False)
    assert "have a bias of 900" in core.resolve(model).nodes["s" if "Softmax" in attend else "y"].reason


def search_model(op):
    """The holdout case as onnxruntime's own tool writes one: two decoders that share names, and some outer weights."""
    proto = onnx.load(ROOT / "tests" / "holdout" / "beam_search_subgraph" / "model.onnx")
    search = proto.graph.node[1]
    if op != "BeamSearch":
        search.op_type = op
        del search.input[3:], search.output[1:], proto.graph.output[2:]
        del proto.graph.output[1].type.tensor_type.shape.dim[1]
    if op == "Sampling":  # It draws among the likeliest token alone, since any rounding may move a draw among more.
        search.attribute.extend(map(onnx.helper.make_attribute, ("top_p", "min_tokens_to_keep"), (1e-3, 1)))
    search.input[2] = search.input[1]  # It never ends early, which would leave the rest of a row uninitialised.
    proto.graph.input[1].name = search.input[0] = "input_ids"
    decoder = next(held.g for held in search.attribute if held.name == "decoder")
    proto.graph.initializer.append(decoder.initializer.pop())
    decoder.node[-1].name = "head"
    search.attribute.append(onnx.helper.make_attribute("init_decoder", decoder))
    decoder.node[-1].name = "later_head"
    return proto


@pytest.mark.parametrize("op", ["BeamSearch", "GreedySearch", "Sampling"])
@pytest.mark.parametrize(
    "options",
    [{}, {"opset": 19}, {"io": "low"}, {"overrides": [core.Override("later_head", "never")]}],
    ids=["plain", "opset", "io", "one head"],
)
def test_a_search_ops_subgraphs_keep_their_names(op, options, build, tmp_path):
    model, prompt = build(source := search_model(op)), np.int32([[3, 9, 4]])
    plan = core.convert(model, tmp_path / "o.onnx", inputs={"x": normal(4, 8), "input_ids": prompt}, **options).plan
    assert sum(node.heavy and node.id in low(plan) for node in plan.graph_nodes) >= 2

    def ports(proto):
        search = next(node for node in proto.graph.node if node.op_type == op)
        bodies = [held.g for held in search.attribute if held.HasField("g")]
        return [(*body.input, *body.output, *body.metadata_props) for body in bodies]

    assert ports(onnx.load(tmp_path / "o.onnx")) == ports(source)
    x = normal(4, 8).astype(np.float16 if "io" in options else np.float32)
    ours = session(tmp_path / "o.onnx").run(["sequences"], {"x": x, "input_ids": prompt})
    np.testing.assert_array_equal(ours, session(source).run(["sequences"], {"x": normal(4, 8), "input_ids": prompt}))


def test_a_search_op_gets_a_max_length_beyond_its_built_in_prompts(build, tmp_path):
    proto = search_model("BeamSearch")
    proto.graph.node[1].input[1:3] = "max_length", "trap/c2"
    proto.graph.input.append(onnx.helper.make_tensor_value_info("max_length", onnx.TensorProto.INT32, [1]))
    assert core.convert(build(proto), tmp_path / "o.onnx").comparison.passed
