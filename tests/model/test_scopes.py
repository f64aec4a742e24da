"""Each node's module: where it comes from, and what uses it."""

import random

import pytest

import core
from core.model.scopes.names import from_name
from tests import exports
from tests.helpers import normal


@pytest.mark.parametrize("style", ["torch", "path"])
@pytest.mark.parametrize(
    ("selector", "modules"),
    [
        ("encoder.layer.1.attention", ["encoder.layer.1.attention"]),
        ("/encoder/layer.1/attention/", ["encoder.layer.1.attention"]),
        ("encoder.layer.1", ["encoder.layer.1.", "encoder.layer.1/"]),
        ("encoder.layer", ["encoder."]),
        ("*.layer.[23].mlp.up", ["encoder.layer.2.mlp.up", "encoder.layer.3.mlp.up"]),
    ],
)
def test_a_scope_takes_exactly_its_modules_nodes(build, style, selector, modules):
    plan = core.resolve(build(exports.transformer(style, 12)), overrides=[core.Override(f"scope:{selector}", "never")])
    expected = {node for node, role in exports.roles(plan).items() if role.startswith(tuple(modules))}
    assert {node for node, decision in plan.nodes.items() if decision.reason_code == "override"} == expected != set()


def test_a_scope_ranks_with_globs(build):
    given = [("node_MatMul_1", "follow"), ("*", "always"), ("scope:encoder.layer.0", "never"), ("op:MatMul", "always")]
    plan = core.resolve(build(exports.transformer()), overrides=[core.Override(*pair) for pair in given])
    ids = exports.ids(plan)
    asked = ("encoder.layer.0.attention.q/MatMul", "encoder.layer.0.attention.k/MatMul", "head/MatMul")
    assert [plan.nodes[ids[role]].colour for role in asked] == ["follow", "never", "always"]


@pytest.mark.parametrize(
    ("selector", "advice"),
    [("scope:encoder.layer.1.atention", "'scope:encoder.layer.1.attention'"), ("head", "'scope:head'")],
)
def test_a_mistyped_scope_gets_a_suggestion(build, selector, advice):
    with pytest.raises(core.InputError, match=advice):
        core.resolve(build(exports.transformer())).select(selector)


def test_a_node_whose_id_looks_like_a_scope_is_still_selected_by_it(build):
    plan = core.resolve(build('g (float[2] x) => (float[2] y) { ["scope:a"] h = Relu(x) ["a/b"] y = Tanh(h) }'))
    assert plan.select("scope:a") == ("scope:a",)


@pytest.mark.parametrize(
    ("node_id", "scope"),
    [
        ("/layer1/layer1.0/conv1/Conv", ("layer1", "layer1.0", "layer1.0.conv1")),
        ("StatefulPartitionedCall/model/dense_1/BiasAdd__6", ("model", "model.dense_1")),
        ("model_1/cqt/Neg_7;model_1/other/transpose_61", ("model_1", "model_1.cqt")),
        ("resnet50/conv2_block1_1_conv/Conv2D", ("resnet50", "resnet50.conv2_block1", "resnet50.conv2_block1_1_conv")),
        ("encoder.layer.0.matmul", ("encoder", "encoder.layer.0")),
        *((name, ()) for name in ("p2o.Conv.22", "Conv.42", "Conv@30", "relu_0.tmp_0", "Transpose__12", "/Add", "x.1")),
    ],
)
def test_names_as_exporters_write_them(node_id, scope):
    assert from_name(node_id) == scope


def test_paddle_names_a_layer_in_its_weights_and_results(build):
    text = """g (float[4,8] x) => (float[4,8] y) {
        ["p2o.MatMul.0"] "p2o.MatMul.1" = MatMul(x, "linear_7.w_0")
        ["p2o.Add.0"] h = Add("p2o.MatMul.1", "linear_7.b_0")
        ["p2o.Relu.0"] "relu_2.tmp_0" = Relu(h)
        ["p2o.Tanh.0"] y = Tanh("relu_2.tmp_0") }"""
    plan = core.resolve(build(text, **{"linear_7.w_0": normal(8, 8), "linear_7.b_0": normal(8)}))
    assert list(plan.scopes.values()) == [("linear_7",), ("linear_7",), ("relu_2",), ()]


def test_an_old_torch_export_has_its_modules_in_its_weights(build):
    plan = core.resolve(build(exports.transformer("weights")))
    ids = exports.ids(plan)
    assert plan.where(ids["encoder.layer.2.attention.k/MatMul"]) == "encoder.layer.2.attention.k"
    assert plan.where(ids["encoder.layer.2.attention/Softmax"]) == "encoder.layer.2.attention"


def test_a_node_that_an_optimiser_added_lies_where_its_neighbours_do(build):
    proto = exports.transformer()
    for node in proto.graph.node:
        if node.op_type == "Relu":
            node.ClearField("metadata_props")
        elif node.op_type == "Softmax":
            node.metadata_props[0].value = "['damaged"
    plan = core.resolve(build(proto))
    ids = exports.ids(plan)
    assert plan.where(ids["encoder.layer.1.mlp/Relu"]) == "encoder.layer.1.mlp"
    assert plan.where(ids["encoder.layer.1.attention/Softmax"]) == "encoder.layer.1.attention"


@pytest.mark.parametrize("seed", range(3))
def test_with_no_names_the_blocks_are_found_by_structure(build, seed):
    plan = core.resolve(build(exports.renumbered(exports.transformer(layers=5), random.Random(seed))))
    roles = exports.roles(plan)
    for number in range(5):
        found = {roles[node] for node in plan.select(f"scope:block.{number}")}
        assert found == {role for role in roles.values() if role.startswith(f"encoder.layer.{number}")}


@pytest.mark.parametrize("style", ["torch", "path", "weights", "renumbered"])
def test_the_same_node_in_every_layer_tells_queries_from_keys(build, style):
    proto = exports.transformer(style)
    plan = core.resolve(build(exports.renumbered(proto, random.Random(0)) if style == "renumbered" else proto))
    roles = exports.roles(plan)
    for role, node in exports.ids(plan).items():
        if "MatMul" in role:
            expected = (
                {role.replace(role[:15], f"encoder.layer.{at}") for at in range(4)} if "layer" in role else {role}
            )
            assert {roles[twin] for twin in plan.twins(node)} == expected


def test_reasons_blame_and_the_report_name_the_scope(build, cli):
    model = build(exports.transformer())
    plan = core.resolve(model, overrides=[core.Override("node_Softmax_9", "never")])
    assert 'node_Softmax_9</code><div class="quiet">encoder.layer.0.attention<' in core.render_report(plan)
    cast = next(node.name for node in core.skeleton(plan, converted=True).graph.node if node.output[0] == "v8_fp32")
    assert "'node_Softmax_9' (encoder.layer.0.attention)" in core.explain_cast(plan, cast).reason
    first = cli("blame", model.path, "--json").json["nodes"][0]
    assert first["scope"] == exports.roles(plan)[first["id"]].partition("/")[0]


def test_scopes_outlive_an_upgrade_of_the_opset(build):
    model = build(exports.transformer())
    assert core.resolve(model, opset=21).scopes == core.resolve(model).scopes
