"""An edit goes to what is highlighted, stays short, and says what it did."""

import json
import random

import pytest
import streamlit as st

import core
from components.graph import selection
from components.graph.outline import Excerpt, Outline
from components.graph.search import search
from components.node_filters import Filters
from components.work import edits, opening
from core import internal
from tests.app import models
from tests.app.driver import ROOT
from tests.app.headless import App

pytestmark = pytest.mark.usefixtures("headless")
MATMUL = "/net/layer.1/dense/MatMul"


@pytest.fixture(scope="module")
def plan():
    return core.resolve(core.open_model(ROOT / "sample_models" / "overflow_transformer" / "model.onnx"))


def test_the_legend_and_the_tree_count_the_nodes_that_the_table_lists(plan):
    outline = Outline(plan, core.skeleton(plan), shapes=False)
    assert not {outline.nodes[at].id for at in outline.drawn} >= plan.nodes.keys()
    for scope in outline.scopes:
        counted = {outline.nodes[at].id for at in scope.nodes} & plan.nodes.keys()
        assert counted == set(selection.matching(plan, scope.selector or "*").ids)


def test_what_a_search_found_takes_one_override(plan):
    found = search(plan, "/ffn/")
    assert edits.assigned(plan, found.ids, "never", found.selector) == (core.Override("*/ffn/*", "never"),)
    assert len(edits.assigned(plan, found.ids, "never")) == 1 < len(found.ids)


def test_an_input_and_a_weight_are_found_through_their_readers(plan):
    assert search(plan, "input_ids").ids == ("/embed/Gather",)
    (node,) = (node for node in plan.graph_nodes if node.id == "/blocks.2/ffn/down/MatMul")
    found = search(plan, node.inputs[1])
    assert found.ids == (node.id,) and node.inputs[1] in found.note


def test_a_reset_inside_a_wide_override_leaves_one_override_that_is_saved(layered, restart):
    app = App("graph", layered).panel("Overrides").click("force_low").type("search", MATMUL).click("reset")
    assert app.bench.plan.overrides == (core.Override("*", "always", excluding=(MATMUL,)),)
    assert f"Except 1 node: {MATMUL}" in app.panel("Overrides").words and edits.is_forced(app.bench.plan)
    restart()
    assert opening.open_path(layered).plan.nodes[MATMUL].reason_code == "op_table"


def test_any_run_of_edits_gives_each_node_the_last_colour_that_it_was_given(plan):
    rng, expected = random.Random(0), {}
    selectors = ["*", "op:MatMul", "op:Add", "scope:blocks.1", "*/attn/*", "*norm*", "scope:blocks.2.ffn"]
    for _ in range(60):
        chosen, colour = selection.matching(plan, rng.choice(selectors)), rng.choice([*internal.COLOURS, None, None])
        if rng.random() < 0.5:
            chosen = selection.NodeSelection(tuple(rng.sample(chosen.ids, rng.randint(1, min(8, len(chosen.ids))))))
        edited = edits.assigned(plan, chosen.ids, colour, chosen.selector) if colour else edits.reset(plan, chosen.ids)
        plan = plan.edit(overrides=edited)
        expected = {key: value for key, value in (expected | dict.fromkeys(chosen.ids, colour)).items() if value}
        assert {key: one.colour for key, one in plan.overridden().items() if key in plan.nodes} == expected
    replayed = core.parse_plan(plan.model, plan.to_json())
    assert replayed.overrides == plan.overrides and replayed.edit().digest == plan.digest


def test_an_edit_and_a_click_on_its_bin_that_arrive_together_remove_it(layered):
    app = App("graph", layered).panel("Overrides").submit("add_override", "new_selector", "op:Tanh").click("edit_0")
    app.submit("remove_0", "selector_0", "op:Add")
    assert app.bench.plan.overrides == ()


def test_the_tables_filter_takes_selectors_and_stays_with_its_model(bench, layered, tmp_path):
    def listed(query):
        return Filters(query).listed(bench.plan)

    assert listed("*/layer.[01]/dense/*") == ["/net/layer.0/dense/MatMul", MATMUL]
    assert (len(listed("op:Tanh")), listed("scope:net.layer.1.dense"), listed("no*such")) == (4, [MATMUL], [])
    app = App("nodes").type("filter", "dense").visit("open")
    app.submit("open_path", "open_model", models.layered(tmp_path / "other.onnx", 2)).visit("nodes")
    assert app.widget("text_input", "filter").value == "" and len(app.test.dataframe[0].value) == 10


def test_a_reload_brings_back_the_colouring_and_the_scope(layered, restart):
    app = App("graph", layered)
    app.session.view.excerpt = Excerpt(2)
    app.widget("segmented_control", "colouring").set_value("Precision")
    app.run()
    restart()
    view = App("graph", layered).session.view
    assert (view.colouring, view.excerpt) == ("Precision", Excerpt(2))


def test_a_converted_file_is_shown_though_the_model_was_looked_at_before(layered, tmp_path):
    half = core.convert(App("graph", layered).bench.plan, tmp_path / "half.onnx").path
    st.cache_resource.clear()  # A new server, which applies its command line.
    for _ in ("at the start", "after a reload"):
        view = App("graph", layered, "--mixed", half).session.view
        assert (view.panel, view.colouring) == ("File", "File")


def test_a_saved_view_that_no_longer_fits_is_passed_over(layered):
    app = App("graph", layered)
    file = app.bench.store.folder / "view.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"colouring": "Gone", "excerpt": [999, 0]}))
    view = App("graph", layered).session.view
    assert (view.colouring, view.excerpt) == ("Intent", None)


def test_a_search_offers_to_drop_the_override_that_forces_every_node_low(overflowing):
    app = App("graph", overflowing / "model.onnx", "--inputs", overflowing / "inputs.npz").settle()
    app.bench.document.configure(latency=False)
    app.panel("Overrides").click("force_low").visit("tune").click("tune").settle()
    assert not app.bench.results.tuning.tuning.met and "best_applied" not in [button.key for button in app.test.button]
    app.click("free_and_tune_again").settle()
    assert app.bench.results.tuning.tuning.met and (app.bench.plan.overrides, app.bench.plan.repair) == ((), "auto")
