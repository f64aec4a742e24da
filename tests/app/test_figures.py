"""Each figure and colour belongs to the plan, the inputs and the bound that it stands beside."""

import re
import shutil

import numpy as np
import pytest

import core
from components import text
from components.graph.colouring import COLOURINGS
from components.palette import HEAT
from components.panels import node_table
from components.plots import tradeoff
from components.work import edits, input_setup, opening
from components.work.jobs import measuring, searching
from tests.app import results
from tests.app.driver import ROOT, wait_for
from tests.app.headless import App

pytestmark = pytest.mark.usefixtures("headless")
MATMUL, CULPRIT = "/net/layer.1/dense/MatMul", "/blocks.2/ffn/down/MatMul"


def opened(folder, page="graph"):
    app = App(page, folder / "model.onnx", "--inputs", folder / "inputs.npz").settle()
    app.bench.document.configure(latency=False)
    return app


@pytest.fixture
def four_outputs(tmp_path):
    return shutil.copytree(ROOT / "sample_models" / "multi_head", tmp_path / "four")


def test_a_search_says_nothing_of_the_plan_until_it_is_applied_and_then_it_is_timed(four_outputs):
    app = opened(four_outputs, "tune").type("tune_bound", "3e-4").click("tune").settle()
    assert "not run yet" in app.words and "stale" not in app.words and "apply the plan that the search" in app.words
    assert "not the current plan" in app.visit("runs").words
    app.bench.document.configure(latency=True)
    app.visit("tune").click("apply_best").settle()
    wait_for(lambda: not app.bench.jobs.timing)
    assert "✓ passes" in app.run().words and app.bench.runs.current().comparison.latency.mixed.median > 0


def test_a_search_is_stale_for_another_type_and_says_what_applying_it_undoes(four_outputs):
    app = opened(four_outputs, "tune").type("tune_bound", "3e-4").click("tune").settle()
    app.bench.editor.edit(dtype="bf16")
    assert "Stale. Changed since this search: low type fp16 → bf16" in app.run().words
    assert "bf16 → fp16" in app.test.button(key="apply_best").label
    assert "Changed: low type bf16 → fp16" in app.click("apply_best").words
    assert searching.changes_since(app.settle().bench, app.bench.results.tuning) == []


def test_with_a_bound_for_each_output_what_fails_is_above_the_line(four_outputs):
    app = opened(four_outputs, "tune")
    outputs = app.click("run").settle().bench.runs.current().comparison.outputs
    name, least = min(((name, one.error) for name, one in outputs.items() if one.error), key=lambda pair: pair[1])
    app.bench.document.configure(bounds=core.Bounds(default=0.5, outputs={name: float(f"{least / 2:.0e}")}))
    bound = core.format_bound(app.bench.work.bounds.bound(name))
    assert (
        f"Error of {name} · emulated{text.error(least)}> {bound}" in app.run().words and "bounds by output" in app.words
    )
    frontier = app.click("tune").settle().bench.results.tuning.tuning.frontier
    assert {point.passed for point in frontier} == {True, False}
    assert all(point.error < 0.5 and point.passed == (point.times_bound <= 1) for point in frontier)
    assert [point.times_bound for point in frontier] == sorted((point.times_bound for point in frontier), reverse=True)


def test_an_error_just_over_its_bound_does_not_read_as_equal(bench):
    bench.document.configure(bounds=core.Bounds(default=5e-4))
    bench.runs.keep(bench.plan, bench.inputs.key, results.comparison("y3", MATMUL, error=5.03e-4), "compare")
    words = App("graph").panel("Result").words
    assert "5.03e-4> 5.0e-4" in words and "is 5.03e-4, over the bound of 5.0e-4" in words


def test_a_pass_on_built_in_inputs_is_never_green(layered):
    app = App("export", layered).finish()
    assert "Passes on built-in inputs only" in app.words and "✓" not in app.words
    assert not any("note good" in element.proto.body for element in app.test.get("html"))


def test_inputs_that_were_deleted_are_not_shown_as_good(overflowing):
    app = opened(overflowing, "inputs")
    assert "Real inputs: " in app.words
    (overflowing / "inputs.npz").unlink()
    assert "The inputs cannot be used" in app.run().words and "Inputs missing" in app.words
    assert "Real inputs" not in app.words and app.bench.plan.is_calibrated


def test_blame_goes_to_the_culprit_colours_by_rank_and_lets_go_after_the_fix(overflowing):
    app = opened(overflowing).panel("Overrides").click("force_low")
    app.bench.editor.edit(overrides=(edits.FORCED, core.Override("scope:blocks.0", "never")))
    app.panel("Blame").click("first_blame").settle()
    causes, colouring = app.bench.results.blame.blame.nodes, COLOURINGS["Blame"](app.bench)
    assert app.session.view.reveal[0] == causes[0].id == CULPRIT and "The first fix is enough" in app.words
    heat = [HEAT.index(colouring.legend[colouring.shades[cause.id]].fill) for cause in causes]
    assert heat == sorted(heat) and heat[:3] == [0, 1, 2]
    assert {app.bench.plan.nodes[key].precision for key in colouring.shades} == {"fp16"}
    assert app.test.button(key="fix_1").label == f"Keep {len(causes[0].members)} nodes in fp32"
    before = app.bench.plan
    assert set(edits.moved(before, app.click("fix_1").bench.plan)) >= set(causes[0].members)
    assert COLOURINGS["Blame"](app.bench).shades == {}
    assert "✓ passes" in app.click("run").settle().words and app.session.view.colouring == "Intent"


def test_time_waits_for_blame_and_follows_each_run(layered):
    app = App("graph", layered)
    measuring.blame(app.bench)
    app.widget("segmented_control", "colouring").set_value("Time")
    app.run().settle()
    assert app.bench.results.blame and app.session.view.colouring == "Time" and COLOURINGS["Time"](app.bench).shades
    app.type("search", MATMUL).click("set_never")
    assert COLOURINGS["Time"](app.bench).shades == {}
    assert COLOURINGS["Time"](app.click("run").settle().bench).shades


def test_a_profile_that_cannot_be_had_says_why(layered):
    app = App("graph", layered)
    app.bench.editor.edit(dtype="bf16")
    app.bench.document.configure(device="cpu")
    app.widget("segmented_control", "colouring").set_value("Time")
    notice = app.run().settle().session.notice
    assert notice.tone == "warn" and "bf16" in notice.message and "--" not in notice.message
    assert COLOURINGS["Time"](app.bench).source == notice.message


def test_a_follower_shows_which_way_it_went(bench):
    def label():
        found = COLOURINGS["Intent"](bench)
        return found.legend[found.shades["/net/layer.1/Tanh"]].label

    assert label() == "follow → fp16"
    bench.editor.edit(overrides=(core.Override(MATMUL, "never"), core.Override("/net/layer.2/dense/MatMul", "never")))
    assert label() == "follow → fp32"


def test_the_table_shows_a_huge_peak_and_sorts_it_highest():
    case = ROOT / "tests" / "cases" / "mask_finfo_min"
    bench = opening.open_path(case / "model.onnx")
    input_setup.use_inputs(bench, core.InputSpec(path=str(case / "inputs.npz")))
    wait_for(lambda: not bench.jobs.busy)
    shown = node_table.for_display(node_table.in_order(node_table.frame(bench), ("Peak", False)), tall=True)
    peaks = shown["Peak"].dropna().tolist()
    assert peaks[0] == "3.4e38" and all(re.fullmatch(r"[\d,.]+(e-?\d+)?", peak) for peak in peaks)
    assert np.all(np.diff([float(peak.replace(",", "")) for peak in peaks]) <= 0)


@pytest.mark.parametrize("costs", [(0.4,), (0.01, 1.0), (0.5, 0.5, 0.501, 0.9)])
def test_cost_never_runs_below_zero_and_no_label_covers_a_point(costs):
    points = [tradeoff.Point(at, str(at), cost, 1e-3, 1 + at / 8, False) for at, cost in enumerate(costs)]
    plot = tradeoff.scatter(points, tradeoff.COST, marked=None)
    left, right = plot.layout.xaxis.range
    assert 0 <= left <= min(costs) and max(costs) < right
    labelled = [(side[0], label) for side, label in zip(plot.data[0].textposition, plot.data[0].text) if label]
    stacked = [("b", "0"), ("t", "2"), ("t", "3")]  # The point between two others has room on neither side.
    assert labelled == (stacked if len(costs) == 4 else [("t", point.label) for point in points])


def test_what_is_proved_shows_in_the_colouring_and_the_inspector():
    app = opened(ROOT / "sample_models" / "overflow_transformer")
    found = COLOURINGS["Headroom"](app.bench)
    assert found.legend[found.shades["/head/MatMul"]].label == "proved to fit"
    assert "no input can overflow" in app.run().words
    words = app.type("search", "/head/MatMul").words
    assert "No input takes its values past" in words and "on any input" in words


def test_a_saturated_sentinel_is_not_shown_as_an_overflow(tmp_path):
    case = shutil.copytree(ROOT / "tests" / "cases" / "mask_finfo_min", tmp_path / "case")
    np.savez(case / "inputs.npz", **{**np.load(case / "inputs.npz"), "keep": np.tri(4, dtype=np.float32)})
    app = opened(case)
    assert 0 not in COLOURINGS["Headroom"](app.bench).shades.values()
    assert "3.4e38 → 30,000" in app.type("search", "op:Softmax").words and "overflows" not in app.words
    app.bench.editor.edit(repair="off")
    assert 0 in COLOURINGS["Headroom"](app.bench).shades.values() and "3.4e38: overflows" in app.run().words
