"""Colours, selectors, and the plan as a value."""

import dataclasses

import pytest

import core
from tests.helpers import low, normal, overrides, sample_model

TEXT = """g (float[4,8] x, int64[2] shape) => (float[4,8] y) {
    ["/a/Transpose"] t = Transpose <perm = [0, 1]> (x)  ["/a/Relu"] r = Relu(x)  ["/a/MatMul"] h = MatMul(t, w)
    ["/a/Tanh"] n = Tanh(h)  ["/b/Add"] s = Add(n, r)  ["/b/Exp"] e = Exp(s)  [ints] i = Abs(shape)
    ["odd[0]"] f = Reshape(e, i)  ["op:Exp"] y = Neg(f) }"""


@pytest.fixture
def plan(build):
    return core.resolve(build(TEXT, w=normal(8, 8, scale=0.1)))


def colours(plan, *given):
    return {node: decision.colour for node, decision in plan.override(*given).nodes.items()}


def test_a_follower_never_starts_a_cast_but_a_mover_may_take_its_readers(plan):
    assert low(plan) == {"/a/Transpose", "/a/MatMul", "/a/Tanh"}
    assert plan.nodes["/b/Add"].reason.endswith("and 'r' arrives in fp32.")
    assert plan.nodes["/a/Transpose"].reason.endswith("all its readers take fp16.")
    assert "ints" not in plan.nodes and "ints" in [node.id for node in plan.graph_nodes]


def test_an_id_beats_a_glob_which_beats_an_op_whatever_the_order(plan):
    given = overrides(always="/a/Tanh", never="/a/*", follow="op:MatMul op:Tanh op:Exp")
    for order in (given, given[::-1]):
        found = colours(plan, *order)
        assert (found["/a/Tanh"], found["/a/MatMul"], found["/b/Exp"]) == ("always", "never", "follow")


def test_of_two_alike_the_later_wins(plan):
    assert colours(plan, *overrides(never="/a/*", always="*Relu"))["/a/Relu"] == "always"
    assert colours(plan, *overrides(always="*Relu", never="/a/*"))["/a/Relu"] == "never"


def test_ids_that_look_like_other_selectors(plan):
    assert plan.select("odd[0]") == ("odd[0]",)
    assert plan.select("op:Exp") == ("/b/Exp",)
    assert plan.select("id:op:Exp") == ("op:Exp",)


@pytest.mark.parametrize(
    ("selector", "suggested"),
    [("/a/Matmul", "'/a/MatMul'"), ("op:Matmul", "op:MatMul"), ("Tanh", "op:Tanh"), ("id:/a/*", "'/a/")],
)
def test_a_selector_that_matches_nothing_gets_suggestions(plan, selector, suggested):
    with pytest.raises(core.InputError, match="matches no node") as caught:
        plan.override(core.Override(selector, "never"))
    assert suggested in str(caught.value).partition("Try")[2]


def test_an_override_cannot_beat_the_schema(build):
    model = build("g (float a) => (float[N] y) { y = Range(a, a, a) }")
    plan = core.resolve(model, overrides=overrides(always="y"))
    assert plan.nodes["y"][:2] == ("never", "fp32")
    assert "An override has no effect on 'y': The schema of Range at opset 17 does not allow fp16" in plan.warnings[0]


def test_an_edit_returns_a_new_plan(plan):
    edited = plan.override(core.Override("/a/Relu", "always"))
    assert set(plan.diff(edited)) == {"/a/Relu", "/b/Add"}
    assert plan.overrides == () and plan != edited and plan.digest != edited.digest
    assert edited.edit(overrides=()) == plan
    assert len(edited.override(core.Override("/a/Relu", "never")).overrides) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.dtype = "bf16"
    with pytest.raises(TypeError):
        plan.nodes["/a/Relu"] = None


def test_resolving_reads_no_weights(tmp_path):
    copy = tmp_path / "model.onnx"
    copy.write_bytes(sample_model("digits_cnn")[0].path.read_bytes())
    model = core.open_model(copy)
    copy.unlink()
    plan = core.resolve(model, dtype="bf16", opset=22).override(core.Override("op:Gemm", "never"))
    assert core.summarise(plan).heavy_low > 0


def test_the_op_table_can_be_extended_or_replaced(plan):
    assert "/a/Tanh" not in low(core.resolve(plan.model, op_table={**core.OP_TABLE, "Tanh": "never"}))
    replaced = core.resolve(plan.model, op_table={"Exp": "always"}).edit(dtype="bf16")
    assert low(replaced) == {"/b/Exp"}
    assert replaced.nodes["/a/MatMul"].reason_code == "unlisted_op"


@pytest.mark.parametrize("name", ["digits_cnn", "multi_head", "overflow_transformer"])
@pytest.mark.parametrize("io", ["keep", "low"])
def test_the_summary_foretells_the_export(name, io, tmp_path):
    plan = core.resolve(sample_model(name)[0], io=io)
    summary, written = core.summarise(plan), core.convert(plan, tmp_path / "o.onnx", unchecked=True)
    assert summary.casts == written.casts
    assert summary.size_bytes == pytest.approx(written.size_bytes, rel=0.01)
    assert summary.heavy_low == summary.heavy and summary.compute_low > 0.8 and summary.cost < 1
    assert core.summarise(plan.edit(io="keep", overrides=overrides(never="*"))).cost == 1


@pytest.mark.parametrize(
    ("selector", "found"),
    [
        ("blk[0]/*", ["blk[0]/mm"]),
        ("blk[[]0]/*", ["blk[0]/mm"]),
        ("blk[01]/*", ["blk0/mm", "blk1/mm"]),
        ("blk[1]/*", ["blk1/mm"]),
        ("blk[0]/m[l-n]", ["blk[0]/mm"]),
    ],
)
def test_brackets_that_occur_in_an_id_stand_for_themselves(selector, found, build):
    nodes = '["blk[0]/mm"] a = Relu(x) ["blk0/mm"] b = Relu(a) ["blk1/mm"] y = Relu(b)'
    assert list(core.resolve(build(f"g (float[2] x) => (float[2] y) {{ {nodes} }}")).select(selector)) == found


def test_an_override_leaves_the_nodes_that_it_excludes_to_weaker_ones_and_to_the_rules(build):
    model = build("g (float[2] x) => (float[2] y) { [a] h = Relu(x) [b] m = Relu(h) [c] y = Tanh(m) }")
    wide = core.Override("*", "never", excluding=["a", "c"])
    plan = core.resolve(model, overrides=[core.Override("op:Relu", "always"), wide])
    assert {node: one.colour for node, one in plan.overridden().items()} == {"a": "always", "b": "never"}
    assert core.parse_plan(model, plan.to_json()).overrides[1] == wide
    with pytest.raises(core.InputError, match="list of node ids"):
        core.Override("*", "never", excluding="a")
