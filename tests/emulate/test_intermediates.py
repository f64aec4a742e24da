"""The intermediate values of fused ops: the probes' figures against numpy, the guards, and emulation."""

import numpy as np
import pytest

import core
from core.emulate.builder import Builder
from core.emulate.intermediates.fused_ops import handler_for
from core.emulate.rounding import emulate
from core.model import walk
from core.model.types import infer_types
from core.targets import CUDA
from tests.helpers import FLOAT, low, normal, overrides, parse, session, with_ranges

FORCED = overrides(always="*")
X, K = normal(2, 5, 16), normal(2, 5, 16, seed=1)
PAST = normal(2, 2, 3, 8)
WEIGHTS, BIAS = normal(16, 48, scale=0.25), normal(48)
KEEP = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
LENGTHS = {"n": np.int32([4, 4]), "t": np.array(5, np.int32)}


def heads(values, count=2):
    return values.reshape(2, -1, count, values.shape[-1] // count).transpose(0, 2, 1, 3)


def scores(queries, keys):
    return queries @ keys.transpose(0, 1, 3, 2)


def projected(x, past=False):
    queries, keys, _ = map(heads, np.split(x @ WEIGHTS + BIAS, 3, -1))
    return scores(queries, np.concatenate([PAST, keys], 2) if past else keys)


# Each form: its opset, its node, the inputs beside x, and its unscaled scores.
ATTENTIONS = {
    "onnx": (
        23,
        "y = Attention <q_num_heads = 2, kv_num_heads = 2> (x, k, k)",
        {"k": K},
        lambda x: scores(heads(x), heads(K)),
    ),
    "onnx, masked and cached": (
        24,
        "y, pk, pv = Attention <q_num_heads = 2, kv_num_heads = 2, scale = 0.1> (x, k, k, m, p, p)",
        {"k": K, "m": np.tril(np.ones((5, 8), bool), 2), "p": PAST},
        lambda x: scores(heads(x), np.concatenate([PAST, heads(K)], 2)),
    ),
    "onnx, grouped and causal": (
        23,
        "y = Attention <q_num_heads = 2, kv_num_heads = 1, is_causal = 1> (x, k, k, m)",
        {"k": K[..., :8], "m": normal(5, 5)},
        lambda x: scores(heads(x), heads(K[..., :8], 1)),
    ),
    "projecting": (
        17,
        "y = com.microsoft.Attention <num_heads = 2> (x, w, b, m)",
        {"w": WEIGHTS, "b": BIAS, "m": KEEP},
        projected,
    ),
    "projecting, cached": (
        12,
        "y, c = com.microsoft.Attention <num_heads = 2, unidirectional = 1, qkv_hidden_sizes = [16, 16, 16]>"
        '(x, w, b, "", p)',
        {"w": WEIGHTS, "b": BIAS, "p": np.stack([PAST, PAST])},
        lambda x: projected(x, past=True),
    ),
    "multi-head": (
        17,
        "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, k, k, b, m, a)",
        {"k": K, "b": BIAS, "m": KEEP, "a": normal(1, 2, 5, 5)},
        lambda x: scores(heads(x + BIAS[:16]), heads(K + BIAS[16:32])),
    ),
    "multi-head, keys given by head": (
        17,
        "y = com.microsoft.MultiHeadAttention <num_heads = 2> (x, p, p)",
        {"p": PAST},
        lambda x: scores(heads(x), PAST),
    ),
    "group query": (
        17,
        "y, pk, pv = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1> (x, k, k, p, p, n, t)",
        {"k": K[..., :8], "p": PAST[:, :1, :0], **LENGTHS},
        lambda x: np.tril(scores(heads(x), heads(K[..., :8], 1))),
    ),
}


def graph_text(node, sample, result="float[2,5,16] y"):
    types = {"f": "float", "b": "bool", "i": "int32"}
    ports = ", ".join(f"{types[v.dtype.kind]}{list(v.shape) or ''} {name}" for name, v in sample.items())
    return f"g ({ports}) => ({result}) {{ [fused] {node} }}"


def attention(build, form, scale=1.0, **options):
    opset, node, others, _ = ATTENTIONS[form]
    sample = {"x": X * np.float32(scale), **others}
    return with_ranges(build(graph_text(node, sample), opset), sample, repair="off", **options)


def error(plan, inputs):
    return core.compare(plan, inputs, device="cpu").error


def expanded(proto, rounded):
    """`proto` with its fused node replaced by the nodes that emulation uses, and nothing rounded."""
    opsets = {opset.domain: opset.version for opset in proto.opset_import}
    proto = walk.copy_of(proto)
    builder = Builder(proto.graph, walk.Names.of(proto.graph), opsets[""], infer_types(proto.graph, opsets))
    handler_for(proto.graph.node[0], opsets[""]).round_intermediates(builder, proto.graph.node[0], rounded, FLOAT)
    walk.replace(proto.graph.node, builder.nodes)
    return proto


def assert_expansion_changes_nothing(proto, sample, rounded):
    expected, found = (session(one, optimise=False).run(None, sample) for one in (proto, expanded(proto, rounded)))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("form", ATTENTIONS)
def test_the_scores_are_those_of_numpy(form, build):
    opset, node, _, expected = ATTENTIONS[form]
    plan, inputs = attention(build, form)
    peak, scale = abs(expected(X)).max(), 0.1 if "scale" in node else 8**-0.5
    inside = plan.ranges.insides["y"]
    assert (inside["scores"], inside["logits"]) == pytest.approx((peak, peak * scale), rel=1e-5)
    if form in ("onnx, grouped and causal", "multi-head"):  # These take a float mask as an input.
        assert plan.nodes["fused"].reason_code == "mask_input"
        plan = plan.override(*FORCED)
    assert low(plan) == {"fused"} and 0 < error(plan, inputs) < 5e-3
    rounded = ("projections", "scores") if "projecting" in form else ("scores",)
    assert_expansion_changes_nothing(parse(graph_text(node, inputs[0]), opset), inputs[0], rounded)


@pytest.mark.parametrize("form", ATTENTIONS)
def test_scores_that_overflow_stay_in_fp32_and_break_a_forced_plan(form, build):
    scale, target = 150 if "projecting" in form else 15000, "webgpu" if form == "group query" else "cuda"
    plan, inputs = attention(build, form, scale, target=target)
    assert max(plan.ranges.peaks.values()) < 65504 < plan.ranges.insides["y"]["scores"]
    assert low(plan) == set() and error(plan, inputs) == 0
    if max(plan.ranges.peaks.values()) < 65504 / 2:
        assert "unscaled scores inside it reach" in plan.nodes["fused"].reason
    forced = plan.override(*FORCED)
    assert any(warning.code == "guard_defied" for warning in forced.warnings)
    (culprit,) = core.blame(forced, inputs, device="cpu").nodes
    assert (culprit.kind, culprit.error_alone) == ("overflow", np.inf) and "unscaled scores" in culprit.explanation


def test_a_kernel_with_fp32_scores_does_not_overflow_but_still_gets_rounded_queries(build):
    plan, inputs = attention(build, "group query", 8000)
    assert plan.nodes["fused"].reason_code == "lost_precision" and "scaled scores" in plan.nodes["fused"].reason
    assert np.isfinite(error(plan.override(*FORCED), inputs))


def test_bf16_holds_large_scores(build):
    plan, inputs = attention(build, "onnx", 15000, dtype="bf16", overrides=FORCED)
    assert low(plan) == {"fused"} and np.isfinite(error(plan, inputs))


def test_a_soft_cap_makes_an_overflow_harmless_to_emulation(build):
    node, sample = "y = Attention <q_num_heads = 2, kv_num_heads = 2, softcap = 5.0> (x, x, k)", {"x": X * 200, "k": K}
    plan, inputs = with_ranges(build(graph_text(node, sample), 23), sample, overrides=FORCED)
    assert plan.ranges.insides["y"]["scores"] > 65504 and error(plan, inputs) < 2e-3


def test_values_that_overflow_in_the_projection_are_seen(build):
    weights = WEIGHTS * np.float32([1] * 32 + [3e4] * 16)
    text = "g (float[2,5,16] x) => (float[2,5,16] y) { [fused] y = com.microsoft.Attention <num_heads = 2> (x, w, b) }"
    plan, inputs = with_ranges(build(text, w=weights, b=BIAS), {"x": X}, repair="off")
    assert plan.ranges.insides["y"]["projections"] == pytest.approx(abs(X @ weights + BIAS).max())
    assert low(plan) == set() and error(plan.override(*FORCED), inputs) == np.inf


def test_the_figures_survive_in_a_locked_plan(build):
    plan, _ = attention(build, "projecting", 150)
    edited = core.parse_plan(plan.model, plan.to_json()).edit(io="low")
    assert edited.ranges.insides == plan.ranges.insides and low(edited) == set()


GAIN, BETA = 1 + normal(16, scale=0.1), normal(16, seed=2)
NORMS = {
    "skip": "y = com.microsoft.SkipLayerNormalization(x, k, gain, beta, beta)",
    "simplified": "y = com.microsoft.SkipSimplifiedLayerNormalization(x, k, gain, beta)",
}


def skip_norm(build, form, scale, opset=17, **options):
    sample = {"x": X * np.float32(scale), "k": K * np.float32(scale)}
    return with_ranges(build(graph_text(NORMS[form], sample), opset, gain=GAIN, beta=BETA), sample, **options)


@pytest.mark.parametrize("opset", [13, 18])
@pytest.mark.parametrize("form", NORMS)
def test_a_skip_norm_whose_squares_overflow(form, opset, build):
    assert low(skip_norm(build, form, 50, opset)[0]) == {"fused"}
    plan, inputs = skip_norm(build, form, 400, opset)
    squares = np.square((X + K) * 400 + BETA).mean(-1).max()
    assert plan.ranges.insides["y"]["squares"] == pytest.approx(squares, rel=1e-5)
    assert low(plan) == set() and "mean squares inside it" in plan.nodes["fused"].reason
    kept = []
    core.compare(plan.override(*FORCED), inputs, device="cpu", metric=lambda _, mixed: kept.extend(mixed) or 0.0)
    np.testing.assert_allclose(kept[0]["y"], np.broadcast_to(BETA * (form == "skip"), X.shape), atol=2e-3)
    on_webgpu = plan.edit(target="webgpu")
    assert low(on_webgpu) == {"fused"} and error(on_webgpu, inputs) < 1e-3


def test_a_skip_norm_whose_sum_overflows(build):
    sample = {"x": np.full(X.shape, 4e4, np.float32), "k": 3e4 + K}
    model = build(graph_text(NORMS["simplified"], sample), gain=GAIN, beta=BETA)
    plan, inputs = with_ranges(model, sample, target="webgpu", repair="off", overrides=FORCED)
    assert "sums inside it reach 70,00" in core.blame(plan, inputs, device="cpu").nodes[0].explanation
    assert error(plan, inputs) == np.inf


def test_a_rescaling_scales_what_is_inside(build):
    text = """g (float[2,5,16] x) => (float[2,5,16] y) {
        h = MatMul(x, w) [fused] y = com.microsoft.SkipSimplifiedLayerNormalization(h, h, gain) }"""
    plan, inputs = with_ranges(build(text, w=normal(16, 16, scale=8000), gain=GAIN), {"x": X}, target="webgpu")
    assert plan.ranges.insides["y"]["sum"] > 65504 and plan.repairs[0].kind == "rescale"
    assert np.isfinite(error(plan, inputs))
    factor = plan.value("h").scale
    assert ("fused" in low(plan)) == (plan.ranges.insides["y"]["sum"] * factor * 2 <= 65504)


def test_an_embedding_norm(build):
    text = """g (int32[2,5] i) => (float[2,5,16] y) {
        [fused] y, n = com.microsoft.EmbedLayerNormalization(i, "", words, places, "", gain, beta) }"""
    ids, words, places = np.arange(10, dtype=np.int32).reshape(2, 5), normal(10, 16, scale=400), normal(5, 16)
    plan, inputs = with_ranges(build(text, words=words, places=places, gain=GAIN, beta=BETA), {"i": ids})
    assert plan.ranges.insides["y"]["squares"] == pytest.approx(np.square(words[ids] + places).mean(-1).max())
    assert low(plan) == set() and error(plan.override(*FORCED), inputs) > 0.5


@pytest.mark.parametrize("opset", [9, 14])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize("in_full", [False, True])
def test_a_recurrence_step_by_step_is_the_op(op, gates, direction, opset, in_full):
    sides = 1 + (direction == "bidirectional")
    sample = {"x": normal(6, 3, 5), "w": normal(sides, gates * 4, 5), "r": normal(sides, gates * 4, 4, scale=0.3)}
    attributes = f'hidden_size = 4, direction = "{direction}"'
    if in_full:
        sample |= {"b": normal(sides, gates * 8), "n": np.int32([6, 2, 4]), "h": normal(sides, 3, 4)}
        sample |= {"c": normal(sides, 3, 4, seed=1), "p": normal(sides, 12)} if op == "LSTM" else {}
        curves = {"LSTM": ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "Softsign"], "RNN": ["Tanh", "Sigmoid"]}
        curves = curves.get(op, ["Sigmoid", "Tanh", "Sigmoid", "Softsign"])
        attributes += f", clip = 2.0, activations = {curves[: len(curves) * sides // 2]}".replace("'", '"')
    results = ["y", "last", "cell"][: 2 + (op == "LSTM")]
    node = f"{', '.join(results)} = {op} <{attributes}> ({', '.join(sample)})"
    text = graph_text(node, sample, ", ".join(f"float[] {name}" for name in results))
    assert_expansion_changes_nothing(parse(text, opset), sample, ("state",))


def counter(build, steps):
    """An LSTM whose cell counts up for `steps` steps, and then down again to about one."""
    x = np.float32([20] * steps + [-20] * (steps - 1)).reshape(-1, 1, 1)
    node = '"", y = LSTM <hidden_size = 1> (x, w, r, b)'
    weights = {"w": np.float32([0, 0, 0, 1]).reshape(1, 4, 1), "r": np.zeros((1, 4, 1), np.float32)}
    model = build(graph_text(node, {"x": x}, "float[1,1,1] y"), **weights, b=np.float32([[30, 30, 30, 0, 0, 0, 0, 0]]))
    return with_ranges(model, {"x": x})


def test_an_lstm_whose_cell_outgrows_fp16s_steps(build):
    assert low(counter(build, 100)[0]) == {"fused"}
    plan, inputs = counter(build, 2500)
    assert plan.ranges.insides["y"]["state"] == pytest.approx(2500, abs=1) and max(plan.ranges.peaks.values()) == 20
    assert low(plan) == set() and "states inside it reach 2,500" in plan.nodes["fused"].reason
    assert error(plan.override(*FORCED), inputs) > 2  # It stalls at 2,048, and so ends far below zero.


def test_a_gru_that_stalls_is_seen_by_emulation_and_mended(build):
    """Its update gate lets in 1e-4 a step, which fp16 cannot add to a state of 0.5."""
    node = '"", y = GRU <hidden_size = 1, linear_before_reset = 1> (x, w, r, b, "", h)'
    sample, zeros = {"x": normal(2000, 1, 1)}, np.zeros((1, 3, 1), np.float32)
    weights = {"w": zeros, "r": zeros, "b": np.float32([[9.2, 0, 5, 0, 0, 0]]), "h": np.float32([[[0.5]]])}
    plan, inputs = with_ranges(build(graph_text(node, sample, "float[1,1,1] y"), **weights), sample)
    mending = core.mend(plan, inputs, device="cpu")
    assert mending.before.error == pytest.approx(1 - 0.5 / (1 - 0.5 * np.exp(-0.202)), abs=0.01) and mending.met


def test_a_fused_op_in_a_branch_is_probed(build):
    text = """g (float[2,5,16] x, bool go) => (float[2,5,16] y) { y = If(go) <
        then_branch = a () => (float[2,5,16] s) {
            [fused] s = com.microsoft.MultiHeadAttention <num_heads = 2> (x, x, x) },
        else_branch = b () => (float[2,5,16] t) { t = Neg(x) } > }"""
    plan, inputs = with_ranges(build(text), {"x": X * 100, "go": np.array(True)})
    assert plan.ranges.insides["s"]["scores"] == pytest.approx(abs(scores(heads(X), heads(X))).max() * 1e4, rel=1e-5)
    assert "fused" not in low(plan) and error(plan.override(*FORCED), inputs) == np.inf


def test_a_run_says_where_it_cannot_see_inside(build):
    sample = {"x": normal(6, 3, 5), "w": normal(1, 16, 5), "r": normal(1, 16, 4)}
    model = build(graph_text("y = LSTM <hidden_size = 4> (x, w, r)", sample, "float[6,1,3,4] y"), 7)
    plan, inputs = with_ranges(model, sample)

    def notes(plan):
        return [note for note in core.compare(plan, inputs, device="cpu").notes if "cannot see inside 1 LSTM" in note]

    assert notes(plan) and not notes(plan.edit(opset=14)) and not notes(plan.override(core.Override("*", "never")))


def test_an_fp32_model_is_not_expanded():
    proto = parse(graph_text(ATTENTIONS["onnx"][1], {"x": X, "k": K}), 23)
    emulate(proto, CUDA, infer_types(proto.graph, {"": 23}))
    assert [node.op_type for node in proto.graph.node] == ["Attention"]
