"""Files that onnxruntime's own converter wrote, and node lists that it is given."""

import json
import re

import numpy as np
import onnx
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import core
from tests import exports
from tests.helpers import SAMPLES, low, normal, overrides, sample_model

W, X = normal(8, 8, scale=0.3), normal(4, 8)
NORM = """g (float[4,8] x) => (float[4,8] y) { [up] h = MatMul(x, w)
    [square] p = Pow(h, two) [mean] m = ReduceMean <axes = [-1]> (p) [root] r = Sqrt(m) [divide] z = Div(h, r)
    [down] y = MatMul(z, v) }"""


@pytest.fixture
def converted(tmp_path):
    def converted(model, **arguments):
        path = tmp_path / "theirs.onnx"
        onnx.save(convert_float_to_float16(onnx.load(model.path), **{"keep_io_types": True, **arguments}), path)
        return path

    return converted


@pytest.fixture
def norm(build):
    model = build(NORM, w=W, v=W.T.copy(), two=2.0)
    return model, core.load_inputs(model, {"x": X * 1000})


def test_the_node_at_fault_is_named_and_its_fix_works(norm, converted):
    model, inputs = norm
    found = core.blame_file(model, path := converted(model), inputs, device="cpu")
    first = found.nodes[0]
    assert found.comparison.error == pytest.approx(1) and found.round_trips == found.notes == ()
    assert (first.id, first.op_type, first.kind) == ("square", "Pow", "overflow")
    adopted = core.open_mixed(model, path).adopt()
    assert core.compare(adopted, inputs, device="cpu").error == pytest.approx(1)
    assert core.compare(adopted.override(*first.fix), inputs, device="cpu").error < 2e-3


def test_a_round_trip_between_two_blocked_nodes_is_named(norm, converted):
    model, inputs = norm
    path = converted(model, node_block_list=["square", "mean", "root"])
    found = core.blame_file(model, path, inputs, device="cpu")
    first = found.nodes[0]
    assert (first.id, first.op_type, first.in_source) == ("p_cast_to_fp16_node", "Cast", ("square", "mean"))
    assert "needless round trip through fp16, between 'square' and 'mean'" in first.explanation
    assert [(trip.writer, trip.readers) for trip in found.round_trips] == [("square", ("mean",)), ("mean", ("root",))]
    adopted = core.open_mixed(model, path).adopt()
    assert low(adopted) == {"up", "divide", "down"} and core.compare(adopted, inputs, device="cpu").error < 2e-3


def test_a_round_trip_that_only_rounds_is_named_too(build, converted):
    text = "g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) [add] a = Add(h, c) [sub] y = Sub(a, c) }"
    model = build(text, w=W, c=500.0)
    found = core.blame_file(model, converted(model, op_block_list=["Add", "Sub"]), core.load_inputs(model, {"x": X}))
    assert (found.nodes[0].id, found.nodes[0].kind) == ("a_cast_to_fp16_node", "rounding")
    assert found.nodes[0].shares["y"] > 0.99


def test_the_fault_that_happens_leads_and_the_one_that_it_hides_follows(build, converted):
    model = build(NORM.replace("y = MatMul(z, v)", "b = MatMul(z, v) [late] y = Mul(b, b)"), w=W, v=W * 1e3, two=2.0)
    first, second = core.blame_file(model, converted(model), core.load_inputs(model, {"x": X * 1000})).nodes[:2]
    assert (first.id, second.id, second.shares["y"]) == ("square", "late", 0)
    assert "Another fault hides this one" in second.explanation


def test_a_constant_that_the_converter_clamped(build, converted):
    text = "g (float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) [scale] d = Div(h, c) y = MatMul(d, v) }"
    model = build(text, w=W * 100, v=W * 10, c=1e5)
    path, inputs = converted(model), core.load_inputs(model, {"x": X})
    found = core.blame_file(model, path, inputs)
    first = found.nodes[0]
    assert (first.id, first.kind, found.notes) == ("scale", "overflow", ())
    assert "100,000 in the original" in first.explanation and "stored it as 65,504" in first.explanation
    assert first.error_alone == pytest.approx(1e5 / 65504 - 1, rel=1e-3) and first.shares["y"] > 0.99
    fixed = core.open_mixed(model, path).adopt().override(*first.fix)
    assert core.compare(fixed, inputs).error == pytest.approx(first.expected_error, abs=1e-3)


def test_a_weights_rounding_counts_against_its_node(build, converted):
    """The inputs are exact in fp16, and the output depends only on small differences between weights."""
    weight = np.float32(1 + normal(64, 64, scale=1e-3))
    model = build("g (float[1,64] x) => (float[1,64] y) { [layer] y = MatMul(x, w) }", w=weight)
    inputs = core.load_inputs(model, {"x": np.float32([[1, -1] * 32])})
    found = core.blame_file(model, converted(model), inputs)
    assert found.nodes[0].id == "layer" and found.nodes[0].error_alone == pytest.approx(
        found.comparison.error, rel=0.01
    )
    assert found.comparison.error > 0.1


def test_a_file_of_other_weights_is_said_to_be_one(build, converted):
    model, other = (build(exports.transformer(seed=seed)) for seed in (0, 1))
    assert "differs from the original in more than precision" in core.blame_file(model, converted(other)).notes[0]


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_our_own_export_is_adopted_as_the_plan_that_made_it(build, tmp_path, dtype):
    proto = exports.transformer("bare")
    for node in proto.graph.node:
        node.ClearField("name")
    model = build(proto)
    plan = core.resolve(model, dtype=dtype, io_by_port={"y": "low"}, overrides=overrides(never="op:Softmax v3"))
    file = core.open_mixed(model, core.convert(plan, tmp_path / "ours.onnx").path)
    assert (file.dtype, file.unmatched, file.round_trips) == (dtype, (), ())
    assert file.precisions == {node: decision.precision for node, decision in plan.nodes.items()}
    assert (low(file.adopt()), file.adopt().ports) == (low(plan), plan.ports)


def test_a_rescaled_export_is_not_blamed_for_the_overflow_that_it_avoids(tmp_path):
    model, inputs = sample_model("overflow_transformer")
    path = core.convert(core.resolve(model, ranges=core.measure_ranges(model, inputs)), tmp_path / "ours.onnx").path
    found = core.blame_file(model, path, inputs)
    assert {suspect.kind for suspect in found.nodes} == {"rounding"} and found.notes == ()


def test_the_command_offers_a_few_selectors_and_a_plan(cli, refused, converted):
    model, _ = sample_model("overflow_transformer")
    path, data = converted(model), ("--inputs", SAMPLES / "overflow_transformer" / "inputs.npz")
    outcome = cli("blame", model.path, "--mixed", path, *data, "--save-plan", "fixed.json")
    assert outcome.status == 0 and 1 <= outcome.out.count("--never") <= 6
    assert cli("compare", model.path, "--plan", "fixed.json", *data, "--max-error", "2e-3").status == 0
    refused("has no plan", "blame", model.path, "--mixed", path, "--never", "op:Pow")
    refused("holds nothing in fp16", "blame", model.path, "--mixed", model.path)
    refused(
        "Give a file that was converted from this model", "blame", SAMPLES / "digits_cnn/model.onnx", "--mixed", path
    )
    assert cli("blame", model.path, "--mixed", path, "--save-plan", path).status == 2


@pytest.mark.parametrize("style", ["torch", "path"])
@pytest.mark.parametrize("forced", [False, True])
def test_many_ids_become_a_few_selectors_that_take_no_heavy_node(build, style, forced):
    plan = core.resolve(build(exports.transformer(style, 12)), overrides=overrides(always="*" * forced))
    wanted = [node for node, role in exports.roles(plan).items() if re.search(r"layer\.(\d\.norm|[12]\.mlp)", role)]
    short = core.shorten(plan, [core.Override(f"id:{node}", "never") for node in wanted])
    heavy = {node.id for node in plan.graph_nodes if node.heavy}
    assert len(wanted) == 20 and len(short) == 3 and low(plan.override(*short)).isdisjoint(wanted)
    assert heavy - low(plan.override(*short)) == heavy.intersection(wanted)


def test_onnxruntimes_converter_follows_its_lists(build, converted):
    model = build(exports.transformer())
    plan = core.resolve(model, io_by_port={"y": "low"}, overrides=overrides(never="op:Softmax scope:*.layer.1.mlp"))
    lists = core.node_lists(plan, "onnxruntime")
    file = core.open_mixed(model, converted(model, **json.loads(lists.to_json())))
    assert (low(file.adopt()), file.adopt().ports) == (low(plan), plan.ports)
    assert (
        lists.warnings[0].count(f"between two fp32 nodes: {len({trip.down for trip in file.round_trips})} values") == 1
    )


def test_the_lists_warn_where_the_converter_will_break_the_plan(cli, converted, tmp_path):
    model, inputs = sample_model("overflow_transformer")
    data = ("--inputs", SAMPLES / "overflow_transformer" / "inputs.npz")
    warned = cli("lists", model.path, "--for", "onnxruntime", "-o", "lists.json", *data).err
    assert "likely to be wrong" in warned and "cannot make the plan's repairs (rescale)" in warned
    arguments = json.loads((tmp_path / "lists.json").read_text())
    assert "/blocks.2/ffn/down/MatMul" in arguments["node_block_list"]
    assert core.compare_file(model, converted(model, **arguments), inputs).error > 0.5


def test_autocasts_patterns_match_their_own_nodes_alone(build):
    text = (
        'g (float[4,8] x) => (float[4,8] y) { ["a.(1)"] h = MatMul(x, w) ["a.(1)0"] k = MatMul(h, w) y = MatMul(k, w) }'
    )
    lists = core.node_lists(core.resolve(build(text, w=W), overrides=overrides(never="a.(1) y")), "autocast")
    names = ("a.(1)", "a.(1)0", "ax1")
    assert [name for name in names for one in lists.arguments["nodes_to_exclude"] if re.match(one, name)] == ["a.(1)"]
    assert lists.warnings == ("AutoCast selects by name, so it will lower nodes with no unique name: 'y'.",)


@pytest.mark.parametrize(("options", "words"), [({"dtype": "bf16"}, "only fp16"), ({"target": "cpu"}, "only stores")])
def test_a_plan_that_has_no_lists(build, options, words):
    with pytest.raises(core.InputError, match=words):
        core.node_lists(core.resolve(build(exports.transformer()), **options), "onnxruntime")
