"""A pass that removes and adds nodes, and packs weights, works everywhere with no change outside its own module."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import core
from core.model import walk
from core.model.recipes import Concat, Scale
from core.passes import PASSES
from core.passes.contract import Edit, Found, Pass, Proposal, Replacement
from tests.helpers import low, normal, session

TEXT = """g (float[8,64] x) => (float[8,32] y) {
    ["q"] q_out = MatMul(x, wq)  ["k"] k_out = MatMul(x, wk)  ["halve"] halved = Mul(k_out, half)
    ["sum"] sum_out = Add(q_out, halved)  ["last"] y = MatMul(sum_out, w) }"""
WEIGHTS = {"wq": normal(64, 32), "wk": normal(64, 32, seed=1), "w": normal(32, 32, seed=2), "half": np.float32(0.5)}
X = normal(8, 64, seed=3)


def edited(graph, gone, nodes, weights):
    """With `nodes` where the first of the nodes `gone` was."""
    proto = walk.copy_of(graph.proto)
    kept = [node for node in proto.graph.node if node.name not in gone]
    at = min(graph.index_of[node] for node in gone)
    walk.replace(proto.graph.node, [*kept[:at], *nodes, *kept[at:]])
    read = {name for node in proto.graph.node for name in node.input}
    walk.replace(proto.graph.initializer, [one for one in (*proto.graph.initializer, *weights) if one.name in read])
    return proto


def pack(graph, _):
    """Two products become one, and a Split."""
    packed = Concat([graph.weights.recipe(graph.constants[name]) for name in ("wq", "wk")], 1)
    nodes = [
        helper.make_node("MatMul", ["x", "wqk"], ["qk_out"], "qk"),
        helper.make_node("Split", ["qk_out"], ["q_out", "k_out"], "split", axis=1),
    ]
    weight = graph.weights.store(onnx.TensorProto(name="wqk"), packed)
    return Edit(edited(graph, ["q", "k"], nodes, [weight]), [Replacement(("qk", "split"), ("q", "k"))])


def fold(graph, _):
    """The Mul goes into the weight before it, or where that is packed, into the Split's other form."""
    if "k" in graph.index_of:
        scaled = Scale(graph.weights.recipe(graph.constants["wk"]), 0.5)
        weight = graph.weights.store(onnx.TensorProto(name="wk_half"), scaled)
        nodes = [helper.make_node("MatMul", ["x", "wk_half"], ["halved"], "k")]
        return Edit(edited(graph, ["k", "halve"], nodes, [weight]), [Replacement(("k",), ("k", "halve"))])
    factors = numpy_helper.from_array(np.float32([1] * 32 + [0.5] * 32), "factors")
    nodes = [
        helper.make_node("Mul", ["qk_out", "factors"], ["scaled"], "scale"),
        helper.make_node("Split", ["scaled"], ["q_out", "halved"], "split", axis=1),
    ]
    return Edit(
        edited(graph, ["split", "halve"], nodes, [factors]), [Replacement(("scale", "split"), ("split", "halve"))]
    )


@pytest.fixture
def register(monkeypatch):
    """Does what a line in `core/passes/__init__.py` does."""

    def register(kind, nodes, apply):
        found = Found([Proposal(core.Repair(kind, nodes, "For the test."))])
        monkeypatch.setitem(PASSES, kind, Pass(kind, lambda _: found, apply))

    return register


@pytest.fixture
def model(build, register):
    register("pack", ("q", "k"), pack)
    return build(TEXT, **WEIGHTS)


def computing(exported):
    return [node.name for node in exported.graph.node if node.op_type != "Cast"]


def assert_right(exported, model):
    expected, found = (session(one).run(None, {"x": X})[0] for one in (model.path, exported))
    assert np.linalg.norm(found - expected) < 3e-3 * np.linalg.norm(expected)


def test_the_export_has_the_new_nodes_and_the_plan_names_the_old(model, export):
    plan = core.resolve(model)
    assert low(plan) == plan.nodes.keys() == {"q", "k", "halve", "sum", "last"}
    exported = export(plan)
    assert computing(exported) == ["qk", "split", "halve", "sum", "last"]
    packed = next(numpy_helper.to_array(one) for one in exported.graph.initializer if one.name == "wqk")
    np.testing.assert_array_equal(packed, np.hstack([WEIGHTS["wq"], WEIGHTS["wk"]]).astype("f2"))
    assert_right(exported, model)
    summary = core.summarise(plan)
    assert (summary.heavy_low, summary.heavy, summary.nodes_low) == (3, 3, 5)
    assert summary.size_bytes == pytest.approx(exported.ByteSize(), rel=0.05)


def test_a_locked_plan_replays_it_and_refuses_two_types_for_one_node(model, export):
    plan = core.resolve(model)
    assert export(core.parse_plan(model, plan.to_json())) == export(plan)
    file = json.loads(plan.to_json())
    file["nodes"]["k"]["precision"] = "fp32"
    with pytest.raises(core.InputError, match="one node of 'k' and 'q'"):
        core.parse_plan(model, json.dumps(file))


def test_a_plan_with_a_kind_of_repair_that_does_not_exist_is_refused(model):
    with pytest.raises(core.InputError, match="'fuse' is not a kind of repair"):
        core.parse_plan(model, core.resolve(model).to_json().replace('"kind": "pack"', '"kind": "fuse"'))


def test_an_override_of_one_source_node_decides_all_that_were_merged_with_it(model, export):
    plan = core.resolve(model, overrides=[core.Override("q", "always"), core.Override("k", "never")])
    assert low(plan).isdisjoint({"q", "k"}) and "last" in low(plan)
    assert plan.repairs == () and computing(export(plan)) == ["q", "k", "halve", "sum", "last"]
    other = core.resolve(model, overrides=[core.Override("k", "always", dtype="bf16")])
    types = {value.name: value.type.tensor_type.elem_type for value in core.skeleton(other, True).graph.value_info}
    assert other.nodes["q"].precision == "bf16" and types["qk_out"] == types["q_out"] == onnx.TensorProto.BFLOAT16


def test_it_can_be_turned_off_by_its_kind(model, export):
    assert computing(export(core.resolve(model, skip_repairs=["pack"]))) == ["q", "k", "halve", "sum", "last"]


def test_guards_see_a_new_weight_and_a_new_node(build, register):
    register("pack", ("q", "k"), pack)
    plan = core.resolve(build(TEXT, **WEIGHTS | {"wk": WEIGHTS["wk"] * 1e6}))
    assert plan.nodes["q"].reason_code == "constant_overflow" and "'wqk'" in plan.nodes["q"].reason
    model = build(TEXT, **WEIGHTS)
    ranges = core.measure_ranges(model, core.load_inputs(model, {"x": X * 3e3}))
    assert core.resolve(model, ranges=ranges, skip_repairs=["rescale"]).nodes["k"].reason_code == "range_overflow"


def test_blame_and_the_search_name_source_nodes(model):
    plan, inputs = core.resolve(model), core.load_inputs(model, {"x": X})
    suspects = core.blame(plan, inputs, device="cpu").nodes
    assert {node for one in suspects for node in one.members} == plan.nodes.keys()
    fixes = [override for one in suspects for override in one.fix]
    assert low(plan.override(*fixes)) == set()
    bound = 0.8 * core.compare(plan, inputs, device="cpu").error
    for result in (core.tune(plan, inputs, bound, device="cpu"), core.mend(plan, inputs, bound, device="cpu")):
        assert result.met and low(result.plan) < low(plan)
        assert result.plan.nodes["q"].precision == result.plan.nodes["k"].precision


@pytest.mark.parametrize(
    ("skipped", "expected", "merged"),
    [
        (["pack"], ["q", "k", "sum", "last"], {"k", "halve"}),
        ([], ["qk", "scale", "split", "sum", "last"], {"q", "k", "halve"}),
    ],
)
def test_a_later_pass_builds_on_an_earlier_one(model, register, export, skipped, expected, merged):
    register("fold", ("k", "halve"), fold)
    plan = core.resolve(model, skip_repairs=skipped, overrides=[core.Override("halve", "always")])
    assert computing(export(plan)) == expected
    assert_right(export(plan), model)
    assert {node for node, decision in plan.nodes.items() if decision.reason_code == "override"} == merged


@pytest.mark.parametrize(
    ("replacements", "stray"),
    [([], "k"), ([Replacement(("qk",), ("q", "k"))], "split"), ([Replacement(("qk", "split"), ("q",))], "k")],
)
def test_a_pass_must_account_for_every_node(model, register, replacements, stray):
    register("pack", ("q", "k"), lambda *arguments: replace(pack(*arguments), replacements=replacements))
    with pytest.raises(RuntimeError, match=f"does not account for the node '{stray}'"):
        core.resolve(model)


def test_a_pass_must_keep_the_inputs_and_outputs(model, register):
    def with_another_output(graph, repairs):
        edit = pack(graph, repairs)
        edit.proto.graph.output.append(helper.make_tensor_value_info("qk_out", 1, [8, 64]))
        return edit

    register("pack", ("q", "k"), with_another_output)
    with pytest.raises(RuntimeError, match="inputs or outputs"):
        core.resolve(model)
