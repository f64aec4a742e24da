"""What the workbench says is so."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import core
from tests import exports, toys
from tests.app import models
from tests.browser.steps import SLOW_LINK, choose, open_path, open_with_inputs, override, run, settings
from tests.helpers import chain, normal

pytestmark = pytest.mark.browser

FIGURE = r"\d\.\d+e-\d"


def layers(folder, count):
    """A model whose error the search can trade against its cost."""
    folder.mkdir(exist_ok=True)
    onnx.save(chain(count), folder / "model.onnx")
    np.savez(folder / "data.npz", v0=normal(24, 4, 32))
    return folder / "model.onnx", folder / "data.npz"


def test_the_tour_speaks_of_dark_red_only_over_a_graph_that_has_it(tab):
    tab.open().click("start_tour")
    expect(tab.key("tour")).to_contain_text("127 operations")
    tab.click("tour_next")
    expect(tab.key("tour")).to_contain_text("'logits' has NaN or Inf")
    tab.idle()
    tab.lag(SLOW_LINK)
    tab.click("tour_next")
    expect(tab.key("tour")).to_contain_text("in dark red")
    expect(tab.node("/blocks.2/ffn/down/MatMul")).to_have_attribute("data-shade", "breaks the output")
    tab.key("colouring").get_by_text("Intent").click()
    expect(tab.key("tour")).to_contain_text("traces the failure to one MatMul. ")


def test_a_cast_that_can_only_move_is_not_called_gone(tab, tmp_path):
    text = "g (float[4,8] x) => (float[4,8] y) { [a] h = MatMul(x, w) [b] m = MatMul(h, w) [c] y = MatMul(m, w) }"
    open_with_inputs(tab, *models.with_inputs(tmp_path, text, {"x": normal(4, 8)}, w=normal(8, 8)))
    tab.key("converted").locator("label").first.click()
    casts = tab.graph.locator(".added")
    expect(casts).to_have_count(2)
    tab.drawn()
    tab.pick(casts.first.get_attribute("data-id"))
    expect(tab.side.locator(".inspector")).to_contain_text("With never on 'a', it only moves.")
    tab.side.get_by_role("button", name="Move this Cast").click()
    expect(tab.notice).to_contain_text("The Cast has moved.")
    expect(tab.strip).to_contain_text("Casts2")


def test_fix_it_quotes_the_output_that_failed(tab, tmp_path):
    text = """g (float[4,32] x) => (float[4,32] tight, float[4,32] loose) {
        [a] tight = MatMul(x, u) [b] h = MatMul(x, v) [c] loose = MatMul(h, v) }"""
    inputs = {"x": normal(24, 4, 32)}
    open_with_inputs(tab, *models.with_inputs(tmp_path, text, inputs, u=normal(32, 32), v=normal(32, 32, seed=1)))
    with settings(tab):
        tab.page.get_by_text("A bound for each output").click()
        tab.fill("settings_bound_0", "1e-5")
        expect(tab.strip).to_contain_text("bounds by output")
    run(tab, "fails")
    tab.click("mend")
    expect(tab.strip).to_contain_text(re.compile("of loose.*passes"))
    expect(tab.notice).to_contain_text(
        re.compile(f"Before: The error of 'tight' is {FIGURE}.*the error of 'tight' is 0")
    )


def test_a_plan_that_is_applied_during_a_run_is_run_too(tab, server, tmp_path):
    open_with_inputs(tab, *layers(tmp_path, 6))
    tab.visit("Tune")
    tab.fill("tune_bound", "5e-4")
    expect(tab.strip).to_contain_text("bound 5.0e-4")
    tab.click("tune")
    expect(tab.key("apply_best")).to_be_visible()
    tab.idle()
    with server.jobs_held():
        tab.click("run")
        expect(tab.strip).to_contain_text("Running")
        tab.click("apply_best")
        expect(tab.notice).to_contain_text("plan is applied")
    tab.visit("Runs")
    tab.panel("History")
    own_run = tab.key("page_runs").locator(".hw", has_text=re.compile(r"^Run 3✓ passes"))
    expect(own_run).to_have_count(1)
    expect(own_run).not_to_contain_text("from a search")


def test_an_emulated_pass_is_not_passed_off_as_the_devices(tab, webgpu, tmp_path):
    open_with_inputs(tab, *layers(tmp_path, 2))
    run(tab)
    expect(tab.key("next_step")).to_contain_text("this plan passes, so export it")
    with settings(tab):
        expect(tab.page.get_by_text("Look again")).to_be_visible()
        choose(tab, "device", f"webgpu: {webgpu.label}")
        expect(tab.strip).to_contain_text("next run: webgpu")
    expect(tab.key("next_step")).to_contain_text("only by emulation so far. Press Run, to measure it on WebGPU")


def test_the_next_step_does_not_oversell_a_pass(tab, tmp_path):
    open_with_inputs(tab, *layers(tmp_path, 24))
    with settings(tab):
        tab.key("target").get_by_text("TensorRT").click()
        expect(tab.strip).to_contain_text("for TensorRT")
    run(tab, "passes so far")
    expect(tab.key("next_step")).to_contain_text("only by emulation, so check the export on TensorRT")
    override(tab, "*", "never")
    tab.fill("search", "op:MatMul")
    expect(tab.side).to_contain_text("24 nodes selected")
    override(tab, tab.side.locator("code.id").inner_text(), "always")
    run(tab)
    expect(tab.key("next_step")).to_contain_text(re.compile(r"it passes, but gains little: 4(\.\d)?% of its compute"))


def test_the_next_step_offers_nothing_that_has_just_failed(tab, tmp_path):
    open_with_inputs(tab, *layers(tmp_path, 3))
    override(tab, "op:MatMul", "always")
    with settings(tab):
        tab.fill("settings_bound", "1e-6")
        expect(tab.strip).to_contain_text("bound 1.0e-6")
    run(tab, "fails")
    tab.click("next")
    step = tab.key("next_step")
    expect(step).to_contain_text("Fix it could not help. Remove your overrides that keep nodes low")
    expect(tab.page.get_by_role("button", name="Fix it")).to_have_count(0)
    tab.visit("Tune")
    expect(step).to_contain_text("start the search")
    tab.click("tune")
    expect(step).to_contain_text("the search found no plan within the bound")
    tab.idle()
    tab.click("untie")
    expect(tab.notice).to_contain_text("Overrides removed")
    tab.visit("Graph")
    run(tab, "fails")
    expect(step.get_by_role("button", name="Fix it")).to_be_visible()


def offer(tab, plan):
    tab.visit("Inputs")
    tab.page.get_by_text("Start from an existing plan").click()
    tab.key("upload_plan").locator("input").set_input_files(plan)
    expect(tab.key("carry")).to_be_visible()


def test_the_preview_of_a_transfer_lists_what_will_change(tab, tmp_path):
    """Both plans keep the same node in fp32, but only because of its measured range."""
    text = "g (float[4,8] x) => (float[4,8] y) { [a] h = MatMul(x, u) [b] y = MatMul(h, v) }"
    old, new = (
        models.with_inputs(
            tmp_path / name, text, {"x": normal(4, 8, scale=1e5)}, u=normal(8, 8, seed=at), v=normal(8, 8)
        )
        for at, name in enumerate(("old", "new"), 1)
    )
    model = core.open_model(old[0])
    plan = core.resolve(model, ranges=core.measure_ranges(model, core.load_inputs(model, old[1])), repair="off")
    assert plan.nodes["a"].precision == "fp32" != plan.edit(ranges=None).nodes["a"].precision
    plan.save(tmp_path / "plan.json")
    open_with_inputs(tab, *new)
    offer(tab, tmp_path / "plan.json")
    expect(tab.side).to_contain_text("Every node has the precision it had")
    tab.click("carry")
    expect(tab.side).to_contain_text(re.compile("Carried over: .*Every node has the precision it had"))


def test_a_doubtful_override_is_dropped_and_named(tab, tmp_path):
    """One of two twin branches has lost its Neg, and the other has gained one. So they seem to have changed places."""
    for name, with_neg, in_front in (("old", "a", "Abs"), ("new", "b", "Tanh")):
        net = exports.Net("bare")
        value, ends = net.op("", in_front, "x"), []
        for side in "ab":
            end = net.linear(side, value)
            ends.append(net.op(side, "Neg", end) if side == with_neg else end)
        onnx.save(net.model(net.linear("head", net.op("", "Add", *ends), columns=3), 3), tmp_path / f"{name}.onnx")
    old = core.resolve(core.open_model(tmp_path / "old.onnx"), overrides=[core.Override("node_MatMul_1", "never")])
    old.save(tmp_path / "plan.json")
    open_path(tab, tmp_path / "new.onnx")
    offer(tab, tmp_path / "plan.json")
    expect(tab.side).to_contain_text("0 overrides carried, 1 dropped")
    expect(tab.side).to_contain_text("`never` on 'node_MatMul_1' is dropped as ambiguous: it may be 'node_MatMul_")


def test_work_on_a_model_that_was_retrained_is_marked_and_does_not_resume(tab, tmp_path):
    path = tmp_path / "weekly" / "model.onnx"
    open_path(tab, models.layered(path, 4))
    earlier = tab.page.url
    open_path(tab, models.layered(path, 5))
    tab.visit("Open")
    rows = (
        tab.key("page_open")
        .get_by_test_id("stHorizontalBlock")
        .filter(has=tab.page.locator("> * > * > .hw b", has_text="weekly"))
    )
    expect(rows).to_have_count(2)
    expect(rows.first.get_by_role("button", name="Resume")).to_be_enabled()
    expect(rows.last).to_contain_text("earlier version")
    expect(rows.last.get_by_role("button", name="Resume")).to_be_disabled()
    tab.page.goto(earlier)
    expect(tab.notice).to_contain_text("Another model is at that work's path now")


def test_a_broken_embedding_has_no_cosine_to_quote(tab, tmp_path):
    text = "g (float[4,8] x) => (float[4,8] embedding) { [dense] embedding = MatMul(x, w) }"
    model, inputs = models.with_inputs(tmp_path, text, {"x": normal(4, 8, scale=1e6)}, w=normal(8, 8))
    open_with_inputs(tab, model, inputs)
    tab.panel("Overrides")
    tab.click("force_low")
    expect(tab.notice).to_contain_text("Every node")
    run(tab, "fails")
    tab.visit("Outputs")
    expect(tab.key("page_outputs")).to_contain_text("NaN, Inf or another shape on 4 of 4 examples")
    expect(tab.key("page_outputs")).not_to_contain_text("0.000000")


def test_the_uploader_lists_only_what_can_be_read(tab, tmp_path):
    for model, listed in ((toys.colour_classifier(tmp_path / "a"), ".png"), (toys.amplifier(tmp_path / "b"), ".flac")):
        open_path(tab, model.path)
        tab.visit("Inputs")
        field = tab.key("upload_inputs").locator("input")
        expect(field).to_have_attribute("accept", re.compile(listed))
        expect(field).not_to_have_attribute("accept", re.compile("hei[cf]|m4a|aac"))
