"""Each pattern in forms that the tiny models lack, and where it must not fire."""

import numpy as np
import onnx
import pytest

import core
from core.model.model import graph_of
from core.passes.fuse.layout import chains
from core.passes.fuse.source import Source
from tests.fuse.tiny import EVERYTHING_FP32, error_of_file, fused_in_fp32, masks, ops
from tests.helpers import normal, session, sweep

LOWEST = float(np.finfo(np.float32).min)
WEIGHTS = {f"w{name}": normal(16, 16, scale=0.4, seed=at) for at, name in enumerate("qkv")}
WEIGHTS |= {"split": np.int64([0, 0, 2, 8]), "merge": np.int64([0, 0, 16]), "axes": np.int64([1, 2])}
WEIGHTS |= {"zero": 0.0, "half": 0.5, "lowest": LOWEST, "inf": -np.inf, "small": -1e4}
WEIGHTS |= {"slopes": normal(1, 2, 1, 1)}


def attention(build, middle, *, keys="x", ports="", outputs="", opset=17, **weights):
    """`middle` makes `p` from the scores `s`. `keep` is the boolean mask, as [B, 1, 1, T]."""
    length = "T" if keys == "memory" else "S"
    text = f"""g (float[B,S,16] x, int64[B,{length}] mask {ports}) => (float[B,S,16] y {outputs}) {{
        q0 = MatMul(x, wq) q1 = Reshape(q0, split) q = Transpose <perm = [0,2,1,3]> (q1)
        k0 = MatMul({keys}, wk) k1 = Reshape(k0, split) k = Transpose <perm = [0,2,3,1]> (k1)
        v0 = MatMul({keys}, wv) v1 = Reshape(v0, split) v = Transpose <perm = [0,2,1,3]> (v1)
        wide = Unsqueeze(mask, axes) keep = Cast <to = 9> (wide)
        s = MatMul(q, k) {middle}
        c = MatMul(p, v) t = Transpose <perm = [0,2,1,3]> (c) y = Reshape(t, merge) }}"""
    return build(text, opset, **{name: one for name, one in (WEIGHTS | weights).items() if name in text})


def inputs_of(model):
    for queries, keys in ((1, 1), (8, 15), (13, 4)):
        names = {port.name for port in model.inputs}
        keys = keys if "memory" in names else queries
        given = {"x": normal(4, queries, 16), "memory": normal(4, keys, 16, seed=1), "mask": masks(keys)}
        given["bias"] = np.where(masks(keys)[:, None, None] > 0, normal(4, 1, queries, keys), LOWEST).astype("f")
        yield {name: given[name] for name in names}


ADDED = "b = Where(keep, zero, {}) a = Add(s, b) "
SOFTMAX = "p = Softmax(a)"
MASKS = {
    "none": "a = Mul(s, half) " + SOFTMAX,
    "additive": ADDED.format("lowest") + SOFTMAX,
    "additive, of -1e4": ADDED.format("small") + SOFTMAX,
    "subtracted": "n = Neg(lowest) b = Where(keep, zero, n) a = Sub(s, b) " + SOFTMAX,
    "before the scale": "b = Where(keep, zero, small) m = Add(b, s) a = Div(m, half) " + SOFTMAX,
    "boolean": "a = Where(keep, s, lowest) " + SOFTMAX,
    "boolean, with a small fill": "a = Where(keep, s, small) " + SOFTMAX,
    "boolean, inverted, after a bias": "m = Add(s, slopes) drop = Not(keep) a = Where(drop, lowest, m) " + SOFTMAX,
    "boolean, before a bias": "m = Where(keep, s, lowest) a = Add(m, slopes) " + SOFTMAX,
    "-Inf": ADDED.format("inf") + SOFTMAX,
    "-Inf, with zeros for NaN": ADDED.format("inf") + "w = Softmax(a) nan = IsNaN(w) p = Where(nan, zero, w)",
    "clamped": "b = Where(keep, zero, inf) m = Add(s, b) a = Max(m, lowest) " + SOFTMAX,
}


@pytest.mark.parametrize("keys", ["x", "memory"])
@pytest.mark.parametrize("form", MASKS)
def test_any_mask_becomes_an_exact_bias(form, keys, build, tmp_path):
    model = attention(build, MASKS[form], keys=keys, ports=", float[B,T,16] memory" * (keys == "memory"))
    (made,) = core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx")).made
    # Scores beside -1e4 have three decimals in fp32, and a fused kernel may round them otherwise.
    assert error_of_file(model, tmp_path / "o.onnx", inputs_of(model)) < (
        3e-4 if "zero, small" in MASKS[form] else 2e-6
    )
    (node,) = (one for one in onnx.load(tmp_path / "o.onnx").graph.node if one.name == made.node)
    wanted = ("MultiHeadAttention", "com.microsoft") if form == "none" else ("Attention", "")
    assert (node.op_type, node.domain) == (wanted if keys == "memory" else ("Attention", "com.microsoft"))


def test_a_mask_that_was_saturated_still_fuses_before_a_bias(build):
    plan = core.resolve(attention(build, MASKS["boolean, before a bias"]), fuse=True)
    assert [one.kind for one in plan.repairs] == ["saturate_mask"] and core.find_fusions(plan).at(
        "p"
    ).precision == "fp16"


def test_two_masks_keep_their_order_in_a_wholly_masked_row(build, tmp_path):
    """There the source attends evenly to the keys that one mask hides, and not to those that both do."""
    middle = "b = Where(keep, zero, lowest) m = Add(s, bias) a = Add(m, b) " + SOFTMAX
    model = attention(build, middle, ports=", float[B,1,S,S] bias")
    fused_in_fp32(model, tmp_path / "o.onnx")
    bias = np.triu(np.full((4, 1, 9, 9), LOWEST, np.float32), 1)
    assert error_of_file(model, tmp_path / "o.onnx", [{"x": normal(4, 9, 16), "mask": masks(9), "bias": bias}]) < 2e-6


def test_a_callers_float_mask_is_fused_in_fp32_and_its_layers_stay_low(build, tmp_path):
    model = attention(build, "a = Add(s, bias) " + SOFTMAX, ports=", float[B,1,S,S] bias")
    export = core.convert(model, tmp_path / "o.onnx", fuse=True, inputs=list(inputs_of(model)))
    made = {(one.kind, one.op, one.precision) for one in core.find_fusions(export.plan).made}
    assert made == {("attention", "MultiHeadAttention", "fp32"), ("packed QKV", "MatMul", "fp16")}
    assert ops(export.path)["Cast"] == 2 and export.comparison.error < 3e-3


@pytest.mark.parametrize(
    ("middle", "more", "why"),
    [
        ("p = Softmax <axis = 2> (s)", {}, "not over the keys"),
        ("p = Softmax(s)", {"outputs": ", float[B,2,S,S] p"}, "only there"),
        ("p = Softmax(s)", {"outputs": ", float[B,2,S,S] s"}, "another node reads its scores"),
        ("a = Tanh(s) " + SOFTMAX, {}, "not one MatMul with scales"),
        ("a = Mul(s, slopes) " + SOFTMAX, {}, "neither a scale, a bias nor a mask"),
        ("a = Where(keep, s, zero) " + SOFTMAX, {}, "neither a scale, a bias nor a mask"),
        ("m = Where(keep, s, small) a = Add(m, slopes) " + SOFTMAX, {}, "as no bias does"),
        ("w = Softmax(s) p = Mul(w, slopes)", {}, "do not go straight"),
    ],
)
def test_what_is_not_plain_attention_is_left_with_the_reason(middle, more, why, build, tmp_path):
    found = core.find_fusions(fused_in_fp32(attention(build, middle, **more), tmp_path / "o.onnx"))
    assert why in found.at("w" if "w =" in middle else "p").explanation
    assert ops(tmp_path / "o.onnx")["Softmax"] == 1


def test_no_opset_is_taken_that_would_cost_a_kernel(build, tmp_path):
    """CUDA has no Elu at opset 23."""
    model = attention(
        build,
        "e = Elu(x) " + MASKS["additive"],
        keys="memory",
        ports=", float[B,T,16] memory",
        outputs=", float[B,S,16] e",
    )
    (miss,) = core.find_fusions(core.resolve(model, fuse=True)).missed
    assert "it needs the Attention of opset 23, and CUDA has no Elu at that opset" in miss.explanation


def test_a_mask_that_is_made_from_the_grown_cache_leaves_the_cache_outside(build, tmp_path):
    text = """g (float[B,2,S,8] q, float[B,2,S,8] k, float[B,2,S,8] v, float[B,2,P,8] pk, float[B,2,P,8] pv)
        => (float[B,2,S,8] y, float[B,2,T,8] ak, float[B,2,T,8] av) {
        ak = Concat <axis = 2> (pk, k) av = Concat <axis = 2> (pv, v) t = Transpose <perm = [0,1,3,2]> (ak)
        b = ReduceMax <axes = [2]> (t) s = MatMul(q, t) a = Add(s, b) p = Softmax(a) y = MatMul(p, av) }"""
    model = build(text)
    (made,) = core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx")).made
    sample = {name: normal(3, 2, 2 + len(name), 8, seed=at) for at, name in enumerate(("q", "k", "v", "pk", "pv"))}
    assert error_of_file(model, tmp_path / "o.onnx", [sample]) < 2e-6 and "its mask is made from it" in made.explanation


@pytest.mark.parametrize(
    ("query", "key", "bias"),
    [
        ((5, 8), (7, 8), (7,)),
        ((3, 2, 3, 5, 8), (3, 2, 1, 7, 8), (3, 1, 1, 5, 7)),
        ((3, 4, 5, 8), (3, 1, 7, 8), (4, 1, 7)),
    ],
    ids=["no batch", "groups on an axis of their own", "one key for all heads"],
)
def test_products_of_any_rank(query, key, bias, build, tmp_path):
    order = [*range(len(key) - 2), len(key) - 1, len(key) - 2]
    text = f"""g (float{list(query)} q, float{list(key)} k, float{list(key)} v) => (float{list(query)} y) {{
        t = Transpose <perm = {order}> (k) s = MatMul(q, t) a = Add(s, bias) p = Softmax(a) y = MatMul(p, v) }}"""
    model = build(text, bias=normal(*bias))
    made = core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx")).at("p")
    sample = {"q": normal(*query), "k": normal(*key), "v": normal(*key, seed=1)}
    assert made.op == "Attention", made.explanation
    assert error_of_file(model, tmp_path / "o.onnx", [sample]) < 2e-6


@pytest.mark.parametrize(
    ("groups", "size", "value_size"), [(4, 26, 26), (2, 26, 26), (4, 16, 8), (2, 16, 8), (1, 512, 512)]
)
@pytest.mark.parametrize("has_mask", [True, False])
def test_heads_of_unusual_sizes_run_on_cuda(groups, size, value_size, has_mask, build, census, tmp_path):
    ports = f"float[B,{groups},{4 // groups},S,{size}] q, float[B,{groups},1,T,{size}] k"
    ports += f", float[B,{groups},1,T,{value_size}] v"
    text = f"""g ({ports}, bool[B,1,1,1,T] keep) => (float[B,{groups},{4 // groups},S,{value_size}] y) {{
        t = Transpose <perm = [0,1,2,4,3]> (k) s = MatMul(q, t)
        a = {"Where(keep, s, lowest)" if has_mask else "Identity(s)"} p = Softmax(a) y = MatMul(p, v) }}"""
    model = build(text, lowest=LOWEST)
    assert core.find_fusions(fused_in_fp32(model, tmp_path / "fp32.onnx")).at("p").op
    core.convert(model, tmp_path / "fp16.onnx", fuse=True, unchecked=True)
    for queries, keys in ((8, 15), (16, 16), (1, 5)):
        sample = {"q": normal(4, groups, 4 // groups, queries, size, scale=0.2), "k": normal(4, groups, 1, keys, size)}
        sample |= {"v": normal(4, groups, 1, keys, value_size, seed=1), "keep": masks(keys)[:, None, None, None] > 0}
        assert error_of_file(model, tmp_path / "fp32.onnx", [sample]) < 2e-6
        np.savez(tmp_path / "inputs.npz", **sample)
        for name in ("fp32.onnx", "fp16.onnx"):
            assert (found := census(tmp_path / name, str(tmp_path / "inputs.npz")))["loads"], found


ROTARY = """g (float[B,S,2,8] x, int64[B,S] at) => (float[B,S,2,8] y) {
    c0 = Gather(cos, at) c = Unsqueeze(c0, two) s0 = Gather(sin, at) s = Unsqueeze(s0, two)
    first, second = Split <axis = -1> (x) n = Neg(%s) r = Concat <axis = 3> (n, %s)
    a = Mul(c, x) b = Mul(s, r) y = Add(b, a) }"""


@pytest.mark.parametrize(
    ("halves", "is_doubled", "why"),
    [
        (("second", "first"), True, ""),
        (("second", "first"), False, "proved equal"),
        (("first", "second"), True, "swap"),
    ],
)
def test_a_rotation_needs_swapped_halves_and_a_doubled_table(halves, is_doubled, why, build, tmp_path):
    angles = np.tile(normal(20, 4), 2) if is_doubled else normal(20, 8)
    model = build(ROTARY % halves, cos=np.cos(angles), sin=np.sin(angles), two=np.int64([2]))
    found = core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx")).at("y")
    sample = {"x": normal(3, 5, 2, 8), "at": np.random.default_rng(0).integers(0, 20, (3, 5))}
    assert error_of_file(model, tmp_path / "o.onnx", [sample]) < 1e-6
    assert found.op == (None if why else "RotaryEmbedding") and why in found.explanation


NORM = """g (float[B,S,16] x, float%s other) => (float[B,S,16] y) {
    t = Add(other, x) m = ReduceMean <axes = [%d]> (t) d = Sub(t, m) q = Mul(d, d) v = ReduceMean <axes = [%d]> (q)
    e = Add(v, epsilon) r = Sqrt(e) n = Div(d, r) z = Mul(n, gain) y = Add(z, shift) }"""


@pytest.mark.parametrize(
    ("other", "shape", "axis", "op"),
    [
        ("[B,S,16]", (3, 5, 16), 2, "SkipLayerNormalization"),
        ("[1,S,16]", (1, 5, 16), -1, "SkipLayerNormalization"),
        ("[B,1,16]", (3, 1, 16), -1, "LayerNormalization"),
        ("[B,U,16]", (3, 1, 16), -1, "LayerNormalization"),  # U may be 1, or S may be.
        ("[B,S,16]", (3, 5, 16), 1, None),
    ],
)
def test_a_norm_takes_in_its_add_only_where_the_shapes_are_proved(other, shape, axis, op, build, tmp_path):
    model = build(NORM % (other, axis, axis), epsilon=1e-3, gain=normal(16), shift=normal(16, seed=1))
    assert core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx")).at("z").op == op
    assert error_of_file(model, tmp_path / "o.onnx", [{"x": normal(3, 5, 16), "other": normal(*shape, seed=1)}]) < 1e-6


@pytest.mark.parametrize(("size", "op"), [(1, "SkipLayerNormalization"), (400, "LayerNormalization")])
def test_a_sum_whose_mean_square_overflows_older_kernels_stays_outside(size, op, build, tmp_path):
    text = NORM.replace("t = Add(other, x)", "h = MatMul(x, w) t = Add(other, h)") % ("[B,S,16]", -1, -1)
    model = build(text, epsilon=1e-3, gain=normal(16), shift=normal(16, seed=1), w=normal(16, 16, scale=0.25))
    sample = {"x": normal(3, 5, 16), "other": normal(3, 5, 16, scale=size)}
    plan = core.convert(
        model,
        tmp_path / "o.onnx",
        fuse=True,
        inputs=sample,
        overrides=[core.Override("z", "always"), core.Override("t", "always")],
    ).plan
    found = core.find_fusions(plan).at("z")
    assert (found.op, found.precision) == (op, "fp16") and ("older kernels" in found.explanation) == (size > 1)
    assert core.find_fusions(core.parse_plan(model, plan.to_json())).at("z").op == op


@pytest.mark.parametrize(("root", "op"), [(1.4142, "BiasGelu"), (1.418, None)])
def test_a_gelu_with_another_slope_is_not_one(root, op, build, tmp_path):
    text = """g (float[B,16] x) => (float[B,16] y) {
        h = Add(x, bias) d = Div(h, root) e = Erf(d) a = Add(e, one) m = Mul(h, a) y = Mul(m, half) }"""
    model = build(text, bias=normal(16), root=root, one=1.0, half=0.5)
    assert [one.op for one in core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx")).made] == [op] * bool(op)


@pytest.mark.parametrize(("size", "is_folded"), [(0.5, True), (1e-4, False), (1e5, False)])
def test_a_scale_is_folded_into_weights_that_still_fit(size, is_folded, build, tmp_path):
    text = "g (float[B,40] x) => (float[B,48] y) { h = Gemm <transB = 1> (x, w, b) y = Mul(gain, h) }"
    model = build(text, w=normal(48, 40), b=normal(48), gain=normal(48, scale=size, seed=1))
    found = core.find_fusions(fused_in_fp32(model, tmp_path / "o.onnx")).at("h")
    assert error_of_file(model, tmp_path / "o.onnx", [{"x": normal(3, 40)}]) < 1e-6
    assert ("Mul" not in ops(tmp_path / "o.onnx")) == is_folded == ("does not fit fp16" not in found.explanation)


def test_branches_that_compute_the_same_are_fused_each_by_itself(build, tmp_path):
    branch = "{0} () => (float[B,16] {0}y) {{ {0}s = Sigmoid(x) {0}m = Mul(x, {0}s) {0}y = {1}({0}m) }}"
    branches = f"then_branch = {branch.format('a', 'Neg')}, else_branch = {branch.format('b', 'Abs')}"
    model = build(f"g (float[B,16] x, bool flag) => (float[B,16] y) {{ y = If <{branches}> (flag) }}")
    fused_in_fp32(model, tmp_path / "o.onnx")
    both = [{"x": normal(3, 16), "flag": np.array(flag)} for flag in (True, False)]
    assert ops(tmp_path / "o.onnx")["QuickGelu"] == 2 and error_of_file(model, tmp_path / "o.onnx", both) < 1e-6


def test_shape_arithmetic_that_fusions_do_not_need_is_folded(build, tmp_path):
    text = """g (float[B,S,16] x) => (float[B,S,2,8] y) {
        s = Sigmoid(x) m = Mul(x, s) shape = Shape(s) lead = Gather(shape, both) width = Gather(shape, last)
        heads = Div(width, eight) target = Concat <axis = 0> (lead, heads, eight) y = Reshape(m, target) }"""
    model = build(text, both=np.int64([0, 1]), last=np.int64([2]), eight=np.int64([8]))
    core.convert(core.resolve(model, fuse=True, overrides=EVERYTHING_FP32), tmp_path / "o.onnx", unchecked=True)
    assert "Div" not in ops(tmp_path / "o.onnx")
    assert error_of_file(model, tmp_path / "o.onnx", [{"x": normal(3, 5, 16)}]) < 1e-6


def _random_move(rng, shape):
    """A node's text with its constant, and the shape after it."""
    axis, kind = int(rng.integers(len(shape))), rng.choice(["Reshape", "Transpose", "Slice", "Gather", "Expand"])
    if kind == "Transpose":
        order = rng.permutation(len(shape)).tolist()
        return f"Transpose <perm = {order}> (@)", [], [shape[at] for at in order]
    if kind == "Slice":
        start = int(rng.integers(shape[axis]))
        end = int(rng.integers(start, shape[axis])) + 1
        return (
            "Slice(@, #0, #1, #2)",
            [[start - shape[axis] * int(rng.integers(2))], [end], [axis]],
            [*shape[:axis], end - start, *shape[axis + 1 :]],
        )
    if kind == "Gather" and len(shape) > 1:
        return (
            f"Gather <axis = {axis}> (@, #0)",
            [int(rng.integers(-shape[axis], shape[axis]))],
            shape[:axis] + shape[axis + 1 :],
        )
    if kind == "Expand":
        return "Expand(@, #0)", [wider := [2 if dim == 1 else dim for dim in shape]], wider
    count, dims = int(np.prod(shape)), []
    for _ in range(rng.integers(4)):
        dims.append(int(rng.choice([n for n in range(1, 7) if count % n == 0])))
        count //= dims[-1]
    return "Reshape(@, #0)", [[*dims, count]], [*dims, count]


@sweep(40)
def test_a_proved_layout_is_where_the_runtime_puts_each_element(seed, build):
    rng, shape, lines, constants = np.random.default_rng(seed), [4, 6, 12], [], {}
    for at in range(5):
        text, values, shape = _random_move(rng, shape)
        lines.append(f"v{at + 1} = " + text.replace("@", f"v{at}").replace("#", f"c{at}_"))
        constants |= {f"c{at}_{number}": np.int64(one) for number, one in enumerate(values)}
    model = build(
        f"g (float[4,6,12] v0) => (float[{','.join('?' * len(shape))}] y) {{ {' '.join(lines)} y = Neg(v5) }}",
        **constants,
    )
    source = Source(graph_of(model))
    proto = onnx.load(model.path)
    proto.graph.output.extend(onnx.ValueInfoProto(name=f"v{at}") for at in range(1, 6))
    base = np.arange(288, dtype=np.float32).reshape(4, 6, 12)
    values = dict(zip((f"v{at}" for at in range(6)), [base, *session(proto).run(None, {"v0": base})[1:]]))
    found = chains(source, source.view.name("v5"), source.graph.nodes[-1])
    assert len(found) > 1
    for chain in found:
        places = np.array(chain.layout.offset)
        for run in (run for axis in chain.layout.axes for run in axis):
            places = places[..., None] + np.arange(run.length) * run.stride
        assert np.array_equal(values[chain.base].ravel()[places].reshape(chain.layout.dims), values["v5"])
