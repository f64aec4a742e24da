"""Integer weights: their overrides beside those of colours, and what each page says of them."""

import json
import random

import onnx
import pytest

import core
from components.graph import colouring, selection
from components.node_filters import Filters
from components.panels import node_table
from components.work import edits, exports, opening
from tests.app import models, results
from tests.app.driver import ROOT
from tests.app.headless import App
from tests.integers.models import bits_by_node

pytestmark = pytest.mark.usefixtures("headless")
TINY = ROOT / "tests" / "tiny_folders"
WIDENED = {"loud": "int8", "soft": "int4", "faint": "int4"}


@pytest.fixture
def uneven(tmp_path):
    return models.uneven(tmp_path / "models" / "uneven.onnx")


@pytest.fixture
def app(uneven):
    """For a CPU, with int4 weights. Only `loud` is too coarse in those for the bound."""
    bench, inputs = opening.open_path(uneven), core.InputSpec(path=str(uneven.with_name("inputs.npz")))
    bench.document.configure(inputs=inputs, latency=False, bounds=core.Bounds(default=0.03))
    bench.editor.edit(target="cpu", weights="int4")
    return App("graph", uneven).settle()


def choose(app, control, value):
    app.widget("button_group", control).set_value(value)
    return app.run()


def plotted(app, key):
    (chart,) = (chart for chart in app.test.get("plotly_chart") if chart.proto.id.endswith(f"-{key}"))
    return json.loads(chart.proto.spec)


def said(plan, of_weights):
    winners = plan.overridden(of_weights=of_weights)
    return {key: winners[key].says for key in edits.reached(plan, winners, of_weights=of_weights)}


def test_any_run_of_edits_leaves_each_node_its_last_colour_and_its_last_weights():
    plan, rng = core.resolve(core.open_model(TINY / "bert" / "model.onnx")), random.Random(0)
    expected, coexisted = {False: {}, True: {}}, False
    for _ in range(50):
        chosen = selection.matching(plan, rng.choice(["*", "op:MatMul", "op:Gather", "*attention*"]))
        if rng.random() < 0.5:
            chosen = selection.NodeSelection(tuple(rng.sample(chosen.ids, rng.randint(1, min(6, len(chosen.ids))))))
        of_weights = rng.random() < 0.6
        says = rng.choice([*(edits.WEIGHT_TYPES if of_weights else ("always", "never")), None])
        ids = edits.reached(plan, chosen.ids, of_weights=of_weights)
        if says:
            plan = plan.edit(overrides=edits.assigned(plan, ids, says, chosen.selector))
        else:
            plan = plan.edit(overrides=edits.reset(plan, ids, of_weights=of_weights))
        own = expected[of_weights] | dict.fromkeys(ids, says)
        expected[of_weights] = {key: word for key, word in own.items() if word}
        assert {kind: said(plan, kind) for kind in expected} == expected
        coexisted |= not expected[False].keys().isdisjoint(expected[True])
    assert coexisted and edits.reset(plan, plan.nodes) == ()


def test_the_inspector_overrides_weights_apart_from_the_colour_and_that_is_saved(uneven, restart):
    app = App("graph", uneven).type("search", "total")
    assert "weights" not in app.words.lower().replace("of colour and weights", "")
    app = choose(app.type("search", "loud").click("set_never"), "node_weights", "int4")
    assert "Its weights are stored in int4. The override 'loud' says int4." in app.words
    assert app.session.view.colouring == "Precision"
    app.panel("Overrides").widget("selectbox", "weights_1").set_value("int8 weights")
    app.run().click("force_low")
    assert app.bench.plan.overrides == (edits.FORCED, core.Override("loud", weights="int8"))
    restart()
    app = App("graph", uneven).type("search", "total")
    assert app.bench.plan.integer_weights == {"loud": "int8"}
    assert "No integer weights. It has no fp32 weight matrix" in app.words
    assert choose(app.type("search", "loud"), "node_weights", "auto").bench.plan.overrides == (edits.FORCED,)


def test_the_table_and_the_colouring_show_a_bulk_edit(app):
    app.visit("nodes").click("select_listed")
    assert "Weights of 3 nodes set to int8" in choose(app, "node_weights", "int8").words
    bench = app.bench
    bench.editor.edit(overrides=edits.assigned(bench.plan, ["soft"], "int4"))
    bench.editor.edit(overrides=edits.assigned(bench.plan, ["faint"], "float"))
    assert app.run().widget("button_group", "node_weights").value == "several"
    table, drawn = node_table.frame(bench), colouring.precision(bench)
    assert table["Weights"].fillna("").tolist() == ["int8", "int4", "fp16", ""]
    assert Filters(only=("int4",)).listed(bench.plan) == ["soft"]
    shades = [drawn.legend[drawn.shades[key]] for key in table["Node"]]
    assert [shade.label for shade in shades] == ["int8 weights", "int4 weights", "fp16 weights", "fp32"]
    assert len({shade.fill for shade in shades}) == 4
    assert "The weights of 2 nodes changed type" in app.click("reset").click("undo").words
    assert len(choose(app, "only", ["int4"]).test.dataframe[0].value) == 1
    assert len(choose(app, "node_weights", "int8").test.dataframe[0].value) == 4  # The filter goes with its last node.


def test_fix_it_widens_weights_until_the_option_goes(app):
    assert "Fix it widens the weights" in app.click("run").settle().words
    assert app.click("mend").settle().bench.plan.integer_weights == WIDENED and "2 int4, 1 int8" in app.words
    app.session.view.runs_tab = "History"
    assert "int4 weights in 2 nodes and int8 weights in 1 node" in app.visit("runs").words
    assert app.test.dataframe[0].value["To"].tolist() == ["never → fp32, int8 weights"]
    download = app.visit("export").finish().session.view.download
    assert download.name == "uneven.int4.onnx"
    assert bits_by_node(onnx.load_from_string(download.data)) == {"loud": 8, "soft": 4, "faint": 4}
    app.bench.editor.edit(weights="keep")
    app.bench.editor.edit(target="tensorrt")  # It would refuse any override that the fix left.
    assert app.bench.plan.overrides == () and exports.file_name(app.bench) == "uneven.fp16.onnx"


def test_blame_offers_wider_weights(app):
    app.panel("Blame").click("first_blame").settle()
    assert app.test.button(key="fix_1").label == "Give 1 node int8 weights"
    assert colouring.blame(app.bench).shades["loud"] == 0
    assert app.click("fix_1").bench.plan.integer_weights == WIDENED
    assert (app.test.button(key="fix_1").label, app.test.button(key="fix_2").disabled) == ("Applied", False)


def test_the_frontier_is_of_size_against_the_deciding_figure(app):
    frontier = app.visit("tune").click("tune").settle().bench.results.tuning.tuning.frontier
    plot = plotted(app, "frontier")
    assert plot["layout"]["xaxis"]["title"]["text"] == "size, kB" and len(frontier) > 1
    assert plot["data"][0]["x"] == [point.size_bytes / 1000 for point in frontier]
    assert plot["data"][0]["y"] == [point.times_bound for point in frontier]
    assert all(point.headline in words for point, words in zip(frontier, plot["data"][0]["hovertext"]))
    assert app.click("apply_best").settle().bench.plan.integer_weights == WIDENED


def test_a_prefill_and_a_decode_step_each_show_their_gain_or_loss(app):
    found = results.comparison("y", "loud", gpu=False)
    decode = found.latency.model_copy(update={"on_target": True})
    slower = {"fp32": results.timing(40), "mixed": results.timing(50), "speedup": 0.8, "verdict": "slower"}
    prefill = decode.model_copy(update=slower | {"interval": (0.7, 0.9), "decode": decode})
    app.bench.runs.keep(app.bench.plan, app.bench.inputs.key, found.model_copy(update={"latency": prefill}), "compare")
    app.panel("Result").session.view.runs_tab = "Speed"
    for page, key in (("graph", "side_latency"), ("runs", "latency")):
        words = app.visit(page).words
        assert "Prefill: 1.25× slower on the CPU" in words and "Decode step: 2.00× faster on the CPU" in words
        for step, timed in (("prefill", prefill), ("decode_step", decode)):
            boxes = {box["name"]: tuple(box["x"]) for box in plotted(app, f"{key}_{step}")["data"]}
            assert boxes == {"fp32": timed.fp32.samples, "mixed": timed.mixed.samples}
    app.session.view.runs_tab = "History"
    for step, fp32, mixed in (("prefill", 40, 50), ("decode_step", 8, 4)):
        plot = plotted(app.run(), f"by_latency_{step}")
        assert (plot["layout"]["shapes"][-1]["x0"], plot["data"][0]["x"]) == (fp32, [mixed])


def test_an_override_of_weights_reaches_the_other_decoders_and_leaves_their_colours():
    bench = opening.open_path(TINY / "t5").components["decoder_model.onnx"]
    node = "/decoder/block.0/layer.0/SelfAttention/q/MatMul"
    bench.editor.edit(overrides=edits.assigned(bench.plan, [node], "never"))
    colours = [said(plan, False) for plan in bench.plans]
    bench.editor.edit(overrides=edits.assigned(bench.plan, [node], "int4"))
    assert bench.total.integers == {"int4": 4} and not bench.first.plan.integer_weights
    assert [said(plan, False) for plan in bench.plans] == colours and sum(map(len, colours)) == 4
    bench.editor.edit(overrides=edits.reset(bench.plan, [node], of_weights=False))
    assert bench.total.integers == {"int4": 4} and not any(said(plan, False) for plan in bench.plans)
    bench.editor.edit(overrides=edits.reset(bench.plan, [node]))
    assert not any(plan.overrides for plan in bench.plans)


def test_the_layout_for_transformers_js_keeps_the_cpu_only_with_integer_weights():
    bench = opening.open_path(TINY / "bert")
    bench.editor.edit(target="cpu", weights="int4")
    bench.editor.lay_out("transformers.js")
    assert (bench.plan.target, exports.variant(bench), exports.file_name(bench)) == ("cpu", "q4", "bert.int4")
    bench.editor.edit(weights="low")
    assert exports.variant(bench) is None
    bench.editor.lay_out("transformers.js")
    bench.editor.edit(weights="int4")
    assert (bench.plan.target, exports.variant(bench)) == ("webgpu", "q4f16")
