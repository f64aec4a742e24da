"""What is drawn, and how nodes are chosen and overridden."""

import onnx
import pytest

import core
from components.graph import colouring, selection
from components.graph.drawing import drawing
from components.graph.fused import FusedGraph
from components.graph.outline import Excerpt, Outline, graphs
from components.graph.scopes import MAX_CHILDREN, PART
from components.graph.search import search
from components.work import edits
from tests.app import models
from tests.app.driver import ROOT

MATMUL = "/net/layer.1/dense/MatMul"


def outlined(path, shapes=False):
    plan = core.resolve(core.open_model(path))
    return plan, Outline(plan, core.skeleton(plan), shapes=shapes)


def drawn(plan, outline, excerpt=None, converted=False):
    skeleton = core.skeleton(plan, converted)
    fused = FusedGraph(outline, skeleton, core.find_fusions(plan).made if converted and plan.fuse else ())
    return onnx.ModelProto.FromString(drawing(skeleton, outline, outline.shown(excerpt), fused)).graph


@pytest.mark.parametrize(("shapes", "expected"), [(False, 0), (True, 4)])
def test_shape_arithmetic_is_drawn_only_on_request(layered, shapes, expected):
    graph = drawn(*outlined(layered, shapes))
    assert sum(node.op_type == "Shape" for node in graph.node) == expected
    assert [value.name for value in graph.input] == ["x"]


def test_the_converted_graph_has_the_casts_that_the_strip_counts(layered):
    plan, outline = outlined(layered)
    added = [node for node in drawn(plan, outline, converted=True).node if node.metadata_props[0].value == "-1"]
    assert [node.op_type for node in added] == ["Cast"] * core.summarise(plan).casts != []


def test_an_excerpt_turns_cut_edges_into_inputs_and_outputs(layered):
    plan, outline = outlined(layered)
    scope = next(at for at, scope in enumerate(outline.scopes) if scope.label == "layer.1")
    graph = drawn(plan, outline, Excerpt(scope))
    assert len(graph.node) == 4
    assert ([value.name for value in graph.input], [value.name for value in graph.output]) == (["y0"], ["y1"])
    assert outline.scopes[scope].selector == "scope:net.layer.1"


@pytest.mark.parametrize("named", [True, False])
def test_every_node_of_a_big_graph_can_be_reached(tmp_path, named):
    _, outline = outlined(models.layered(tmp_path / "big.onnx", 450, named=named))
    assert not outline.fits
    assert sorted(at for scope in outline.scopes for at in scope.own) == outline.counted == outline.scopes[0].nodes
    assert outline.scopes[0].drawn == outline.drawn
    assert max(len(scope.own) for scope in outline.scopes) <= PART
    assert max(sum(scope.parent == at for scope in outline.scopes) for at in range(len(outline.scopes))) <= MAX_CHILDREN
    assert all(at in outline.shown(outline.around(at)) for at in outline.drawn[::97])
    seen, excerpt = set(), Excerpt()
    for _ in range(10):
        seen.update(outline.shown(excerpt))
        excerpt = outline.paged(excerpt, 1)
    assert seen == set(outline.drawn)


@pytest.mark.parametrize("case", sorted(path.name for path in (ROOT / "tests" / "cases").glob("*/")))
def test_every_drawn_node_is_tagged_with_its_position(case):
    plan, outline = outlined(ROOT / "tests" / "cases" / case / "model.onnx")
    tags = {
        node.name: int(node.metadata_props[0].value) for graph in graphs(drawn(plan, outline)) for node in graph.node
    }
    assert all(outline.nodes[at].id == name for name, at in tags.items())
    assert set(outline.drawn) <= set(tags.values())


@pytest.mark.parametrize(
    ("query", "amount", "selector"),
    [(MATMUL, 1, None), ("tanh", 4, "op:Tanh"), ("LAYER.2/", 5, None), ("*/dense/*", 4, "*/dense/*"), ("y3", 1, None)],
)
def test_search(bench, query, amount, selector):
    found = search(bench.plan, query)
    assert (len(found.ids), found.selector) == (amount, selector)


@pytest.mark.parametrize("query", ["layer.4", "ayer.1", "net.dense", "(", "[", "*a*a*a*a*a*a*a*a*b", "é"])
def test_a_search_takes_no_part_of_a_word_but_its_start(bench, query):
    with pytest.raises(core.InputError, match="No node matches"):
        search(bench.plan, query)


def test_a_search_that_finds_nothing_suggests_something(bench):
    with pytest.raises(core.InputError, match="op:MatMul"):
        search(bench.plan, "op:Matmull")


def test_the_same_node_in_every_layer(layered, tmp_path):
    plan, outline = outlined(layered)
    assert sorted(selection.twins(outline, plan, (MATMUL,)).ids) == [f"/net/layer.{at}/dense/MatMul" for at in range(4)]
    plan, outline = outlined(models.layered(tmp_path / "nameless.onnx", 4, named=False))
    assert sorted(selection.twins(outline, plan, ("n6",)).ids) == ["n1", "n11", "n16", "n6"]


def test_a_wide_selection_is_one_override_and_replaces_those_within_it(bench):
    plan = bench.plan.override(core.Override(MATMUL, "follow"))
    assert edits.assigned(plan, plan.select("op:MatMul"), "never", "op:MatMul") == (
        core.Override("op:MatMul", "never"),
    )


def test_a_wide_selection_wins_over_a_stronger_override(bench):
    plan = bench.plan.override(core.Override("*", "always"))
    plan = plan.edit(overrides=edits.assigned(plan, plan.select("op:Tanh"), "never", "op:Tanh"))
    assert {plan.nodes[key].colour for key in plan.select("op:Tanh")} == {"never"}
    assert plan.nodes[MATMUL].reason_code == "override"


def test_resetting_one_node_leaves_the_rest_of_a_wide_override(bench):
    plan = bench.plan.override(core.Override("op:MatMul", "never"))
    plan = plan.edit(overrides=edits.reset(plan, [MATMUL]))
    assert [plan.nodes[key].colour for key in plan.select("op:MatMul")] == ["never", "always", "never", "never"]


@pytest.mark.parametrize("name", models.HOSTILE)
def test_an_id_that_looks_like_a_selector_overrides_only_its_node(tmp_path, name):
    plan = core.resolve(core.open_model(models.hostile(tmp_path / "hostile.onnx")))
    assert list(plan.edit(overrides=edits.assigned(plan, [name], "never")).overridden()) == [name]


def test_letters_carry_the_shade_and_the_override(bench):
    bench.editor.edit(overrides=(core.Override(MATMUL, "never"),))
    letters = dict(
        zip((node.id for node in bench.plan.graph_nodes), colouring.letters(colouring.intent(bench), bench.plan))
    )
    assert (letters["/net/layer.0/dense/MatMul"], letters[MATMUL]) == ("a", "D")
