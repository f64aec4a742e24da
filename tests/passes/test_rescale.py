"""Rescaling by a power of two: where it enters and leaves, what it must not touch, and what the plan records."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import core
from core.model.model import graph_of
from core.passes.pipeline import repaired
from tests.helpers import SAMPLES, all_nodes, low, normal, overrides, parse, sample_model, session, with_ranges
from tests.patterns import NORMS, spelt, weights

X, W = normal(6, 32), normal(32, 32, scale=32**-0.5)
LOUD = normal(32, 32, scale=1e4, seed=1)
CULPRIT = "/blocks.2/ffn/down/MatMul"
STREAM = "e = MatMul(x, w) r = Relu(e) b = MatMul(r, loud) s = Add(e, b) "


def graph(body, outputs="y"):
    return f"g (float[6,32] x) => ({', '.join(f'float[6,N] {name}' for name in outputs.split())}) {{ {body} }}"


def rescales(plan):
    return [repair for repair in plan.repairs if repair.kind == "rescale"]


def in_fp32(plan):
    """The model with its rescalings and nothing low, with its weights inside."""
    changed = repaired(graph_of(plan.model), tuple(rescales(plan))).graph
    proto = onnx.ModelProto.FromString(changed.proto.SerializeToString())
    for tensor in proto.graph.initializer:
        changed.weights.embed(tensor)
    return proto


def added(plan, mixed):
    own = {node.id for node in plan.graph_nodes}
    return [node.op_type for node in all_nodes(mixed.graph) if node.name not in own and node.op_type != "Cast"]


def check(model, sample, export, muls=0, bound=3e-3):
    """The plan rescales, exactly and with this many Muls, and so lowers every heavy node."""
    plan, inputs = with_ranges(model, sample)
    summary = core.summarise(plan)
    assert rescales(plan) and summary.heavy_low == summary.heavy
    assert added(plan, export(plan)) == ["Mul"] * muls
    for found, expected in zip(*(session(one, False).run(None, sample) for one in (in_fp32(plan), model.path))):
        np.testing.assert_array_equal(found, expected)
    assert core.compare(plan, inputs, device="cpu").error < bound
    assert core.summarise(plan.edit(skip_repairs=["rescale"])).heavy_low < summary.heavy
    return plan


@pytest.mark.parametrize("norm", [name for name in NORMS if name != "tf2onnx LayerNorm"])
def test_a_stream_leaves_through_a_norm_that_still_fuses(norm, build, export, on_cuda):
    text = graph(STREAM + spelt(NORMS[norm], "s", "n") + " y = MatMul(n, w)")
    plan = check(build(text, loud=LOUD, **weights(32)), {"x": X}, export)
    quiet = core.resolve(build(text, loud=W, **weights(32)))
    assert on_cuda(plan)["ops"] == on_cuda(quiet)["ops"]


@pytest.mark.parametrize(
    "norm",
    [
        "y = LayerNormalization <epsilon = 1e9> (s, gain, bias)",
        "y = SimplifiedLayerNormalization <epsilon = 1e9> (s, gain)",
        "y = BatchNormalization <epsilon = 1e9> (s, gain, bias, mean, variance)",
        "p = Unsqueeze(e, first) q = Unsqueeze(b, first) "
        "n = com.microsoft.SkipLayerNormalization <epsilon = 1e9> (p, q, gain, bias, mean) y = Squeeze(n, first)",
        "p = Reshape(s, groups) n = InstanceNormalization <epsilon = 1e9> (p, pair, pair) y = Flatten(n)",
    ],
    ids=["layer", "rms", "batch", "skip", "instance"],
)
def test_a_fused_norms_epsilon_is_scaled_with_its_input(norm, build):
    """The epsilon is as large as the variance, so a wrong one would show."""
    given = {"gain": normal(32), "bias": normal(32, seed=1), "mean": normal(32, scale=1e4), "pair": normal(2)}
    given |= {"variance": 1e9 + normal(32, scale=1e4) ** 2, "first": np.int64([0]), "groups": np.int64([6, 2, 16])}
    model = build(graph(STREAM + norm), w=W, loud=LOUD, **given)
    plan, inputs = with_ranges(model, {"x": X})
    assert {"e", "b"} <= low(plan) and "1 norm epsilon, and no node is added" in rescales(plan)[0].reason
    np.testing.assert_array_equal(*(session(one, False).run(None, {"x": X})[0] for one in (in_fp32(plan), model.path)))
    assert core.compare(plan, inputs, device="cpu").error < 3e-3


@pytest.mark.parametrize(
    ("body", "muls"),
    [
        ("h = MatMul(x, loud) r = Relu(h) y = MatMul(r, quiet)", 0),
        ("h = MatMul(x, tiny) r = Relu(h) y = MatMul(r, loud)", 0),
        ("h = MatMul(x, loud) r = Relu(h) g = MatMul(r, w) y = MatMul(g, quiet)", 0),
        ("a = MatMul(x, w) t = Tanh(a) b = MatMul(x, loud) g = Mul(t, b) y = MatMul(g, quiet)", 0),
        ("h = MatMul(x, big) r = Relu(h) s = Mul(r, r) y = MatMul(s, quiet)", 0),
        ("y = MatMul(x, loud)", 1),
        ("y = MatMul(x, tiny)", 1),
        ("h = MatMul(x, loud) s = Add(x, h) y = MatMul(s, quiet)", 1),
    ],
    ids=["next weight", "tiny", "two stretches", "gated", "squared", "loud output", "tiny output", "input in the sum"],
)
def test_a_mul_is_added_only_where_no_weight_can_take_the_scale(body, muls, build, export):
    model = build(graph(body), w=W, loud=LOUD, quiet=W / 1e4, tiny=W / 1e7, big=W * 300)
    check(model, {"x": X}, export, muls)


def test_a_loud_input_and_an_output_inside_the_stream_keep_their_values(build, export):
    model = build(graph("s = MatMul(x, w) y = LayerNormalization(s, gain)", "y s"), w=W, gain=normal(32))
    plan = check(model, {"x": X * 1e5}, export, muls=2)
    assert [port.name for port in session(export(plan)).get_outputs()] == ["y", "s"]


def test_a_tied_table_is_scaled_once_and_its_other_reader_makes_up_for_it(build, export, tmp_path):
    body = """e = Gather(table, ids) b = MatMul(e, loud) s = Add(e, b) n = LayerNormalization(s, gain)
        t = Transpose(table) y = MatMul(n, t)"""
    table = normal(4000, 32)
    model = build(f"g (int64[6] ids) => (float[6,4000] y) {{ {body} }}", table=table, loud=LOUD, gain=normal(32))
    plan = check(model, {"ids": np.arange(6)}, export)
    assert core.convert(plan, tmp_path / "o.onnx").size_bytes < 0.51 * model.size_bytes


def test_a_weight_whose_readers_need_other_scales_is_copied(build, export):
    body = "h = MatMul(x, loud) g = Add(h, c) y = MatMul(g, quiet) z = Add(x, c)"
    plan = check(build(graph(body, "y z"), loud=LOUD, quiet=W / 1e4, c=normal(6, 32)), {"x": X}, export)
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in in_fp32(plan).graph.initializer}
    np.testing.assert_array_equal(stored["c"], normal(6, 32))
    scale = plan.value("g").scale
    np.testing.assert_array_equal(stored[f"c_times_2^{int(np.log2(scale))}"], normal(6, 32) * scale)
    assert scale <= 1 / 16


def test_a_scale_passes_through_both_branches_and_a_loop(build, export):
    text = """g (float[6,32] x, bool flag) => (float[6,32] y) {
        h = MatMul(x, loud)
        s = If (flag) <then_branch = a () => (float[6,32] p) { p = Relu(h) },
                       else_branch = b () => (float[6,32] q) { q = MatMul(x, w) }>
        t = Loop (turns, flag, s) <body = c (int64 i, bool go, float[6,32] old) => (bool on, float[6,32] new) {
            on = Identity(go) step = MatMul(x, w) new = Add(old, step) }>
        y = LayerNormalization(t, gain) }"""
    model = build(text, loud=LOUD, w=W, gain=normal(32), turns=np.int64(3))
    plan = check(model, {"x": X, "flag": np.array(True)}, export)
    unseen = {"x": X, "flag": np.array(False)}
    np.testing.assert_array_equal(*(session(one, False).run(None, unseen)[0] for one in (in_fp32(plan), model.path)))


@pytest.mark.parametrize(
    ("x", "weight", "why"),
    [
        (X * np.float32([[1e4], [1], [1], [1], [1], [1e-4]]), W * 50, "a row of 'h' is at most"),
        (X * 1e9, W * 1e-3, "the weight 'first' would lose its digits"),
    ],
    ids=["row", "weight"],
)
def test_a_stretch_whose_small_values_would_suffer_stays_fp32(x, weight, why, build):
    body = "t = Tanh(x) a = Mul(t, x) h = MatMul(a, first) y = LayerNormalization <epsilon = 1e-30> (h, gain)"
    plan, inputs = with_ranges(build(graph(body), first=weight, gain=normal(32)), {"x": x})
    assert "h" not in low(plan) and all("h" not in dict(repair.exponents) for repair in plan.repairs)
    assert core.compare(plan, inputs, device="cpu").outputs["y"].worst_row < 3e-3
    assert "It is not rescaled, because" in plan.nodes["y"].reason
    assert why in plan.nodes["y"].reason or why in plan.nodes["h"].reason


@pytest.mark.parametrize(
    "body",
    ["h = MatMul(x, loud) y = Softmax(h)", "h = MatMul(x, loud) y = Sin(h)", "h = MatMul(x, w) y = Relu(h)"],
    ids=["logits", "phase", "in range"],
)
def test_nothing_is_rescaled_that_would_gain_nothing(body, build):
    assert with_ranges(build(graph(body), loud=LOUD, w=W), {"x": X})[0].repairs == ()


@pytest.fixture(scope="module")
def sample():
    model, inputs = sample_model("overflow_transformer")
    return core.resolve(model, ranges=core.measure_ranges(model, inputs)), inputs


def test_the_overflow_sample_has_every_heavy_node_low(sample):
    plan, _ = sample
    (repair,) = plan.repairs
    summary = core.summarise(plan)
    assert repair.reason.startswith("The residual stream reaches 317,775, so it runs at 1/32.")
    assert summary.heavy_low == summary.heavy == 25
    assert plan.value(f"{CULPRIT}_output_0").scale == plan.value("blocks.2.ffn.down.weight").scale == 1 / 32
    holdout = core.load_inputs(plan.model, SAMPLES / "overflow_transformer" / "inputs_holdout.npz")
    assert core.compare(plan, holdout, device="cpu").error < 2e-3
    assert repair.reason in core.render_report(plan)


def test_it_needs_measured_ranges_and_fp16(sample):
    plan, _ = sample
    assert core.resolve(plan.model).repairs == plan.edit(dtype="bf16").repairs == ()
    assert plan.override(*overrides(never="*")).repairs == ()


def test_each_repair_can_be_turned_off(sample):
    plan, inputs = sample
    for off in (plan.edit(skip_repairs=[plan.repairs[0].name]), plan.edit(skip_repairs=["rescale"])):
        assert off.repairs == () and off.nodes[CULPRIT].reason.endswith("because that repair is off.")
        assert core.parse_plan(plan.model, off.to_json()).edit().digest == off.digest
        assert core.compare(off, inputs, device="cpu").error < 2e-3
    assert "no repair has that name" in plan.edit(skip_repairs=["rescale:gone"]).warnings[0]
    with pytest.raises(core.InputError, match="not a repair"):
        plan.edit(skip_repairs=["rescales"])


def test_blame_explains_it_and_names_the_one_that_is_off(sample):
    plan, inputs = sample
    squares = core.blame(plan.override(*overrides(always="op:Pow")), inputs, device="cpu")
    assert squares.nodes[0].id == "/final_norm/Pow" and "rescaling to 1/1,024" in squares.nodes[0].explanation
    assert squares.rescalings == (f"Rescaled: {plan.repairs[0].reason}",)
    (offer,) = core.blame(plan.edit(repair="off", overrides=overrides(always=CULPRIT)), inputs, device="cpu").rescalings
    assert offer.startswith("With all repairs on") and offer.endswith(plan.repairs[0].reason)


def test_replay_needs_no_data_and_refuses_scales_that_change_the_meaning(sample, tmp_path):
    plan, _ = sample
    stored = json.loads(plan.to_json()) | {"evidence": None}
    for name, one in (("first", plan), ("again", core.parse_plan(plan.model, json.dumps(stored)))):
        core.convert(one, tmp_path / f"{name}.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes()
    stored["repairs"][0]["exponents"][0][1] += 1
    with pytest.raises(core.InputError, match=r"the scales around .* do not agree"):
        core.parse_plan(plan.model, json.dumps(stored))


def test_forcing_every_node_low_shows_the_overflow_unless_repairs_are_asked_for(cli):
    case = SAMPLES.parent / "tests" / "cases" / "residual_overflow"
    command = [
        "compare",
        case / "model.onnx",
        "--inputs",
        case / "inputs.npz",
        "--device",
        "cpu",
        "--max-error",
        "1e-2",
    ]
    assert cli(*command, "--always", "*").status == 1
    assert cli(*command, "--always", "*", "--repair", "auto").status == 0
    assert cli(*command, "--always", "op:MatMul", "--skip-repair", "rescale").status == 1


def test_an_old_model_is_rescaled_exported_and_blamed(build, export):
    """IR version 3 must list every constant as an input, and probes need a later opset than it has."""
    proto = parse(graph("h = MatMul(x, loud) y = Relu(h)"), 9, loud=LOUD)
    proto.ir_version = 3
    proto.graph.input.append(onnx.helper.make_tensor_value_info("loud", onnx.TensorProto.FLOAT, LOUD.shape))
    plan = check(build(proto), {"x": X}, export, muls=1)
    found = core.blame(plan, core.load_inputs(plan.model, {"x": X}), device="cpu")
    assert 1e-4 < found.node_errors["h"].error < 1e-3


def test_free_headroom_adds_no_work_and_spares_small_values(build):
    """The runtime drops a Mul by 1, so no scale may go into it."""
    body = "h = MatMul(x, loud) s = Sigmoid(x) k = Mul(s, one) g = Mul(h, k) y = MatMul(g, quiet)"
    model = build(graph(body), loud=W * 2000, quiet=W / 2000, one=1.0)
    plan, inputs = with_ranges(model, {"x": X})
    unscaled = plan.edit(repair="off")
    assert plan.repairs[0].reason.startswith("For headroom") and "one" not in plan.repairs[0].constants
    assert core.summarise(plan).kernels == core.summarise(unscaled).kernels
    assert plan.headroom()["g"].times > 1000 > 64 > unscaled.headroom()["g"].times
    errors = [core.compare(one, inputs, device="cpu").error for one in (plan, unscaled)]
    assert errors[0] < 1.05 * errors[1]
    # One quiet row stops it. So does a lesser one on a target that flushes subnormal values to zero.
    for quiet, target in ((1e-6, "cuda"), (1e-4, "webgpu")):
        rows = X * np.float32([[1]] * 5 + [[quiet]])
        assert with_ranges(model, {"x": rows}, target=target)[0].repairs == ()
    assert with_ranges(model, {"x": rows})[0].repairs
