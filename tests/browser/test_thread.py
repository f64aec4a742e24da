"""The workbench keeps the user's place, and its remedies lead somewhere."""

import re

import onnx
import pytest
from playwright.sync_api import expect

from tests.app import models
from tests.browser.steps import MATMUL, choose, open_path, open_with_inputs, override, run, settings, shown
from tests.helpers import normal

pytestmark = pytest.mark.browser


def points(tab):
    return tab.key("by_cost").locator(".scatterlayer .trace").first.locator(".point")


def test_reading_an_output_another_way_keeps_the_runs_and_the_example(tab, tmp_path):
    text = "g (float[n,8] x) => (float[n,8] logits) { [a] h = MatMul(x, w) [b] logits = MatMul(h, w) }"
    open_with_inputs(tab, *models.with_inputs(tmp_path, text, {"x": normal(20, 8)}, w=normal(8, 8, scale=0.3)))
    run(tab)
    tab.visit("Outputs")
    title = tab.key("example").locator(".given b")
    tab.key("examples").get_by_test_id("stPagination").get_by_text("3").click()  # The page of those that no run keeps.
    last = tab.key("example_19").locator("button")
    name = last.inner_text()
    last.click()
    expect(title).to_have_text(name)
    tab.idle()
    choose(tab, "kind_0", "plain numbers")
    expect(tab.key("example").locator(".view.values")).to_be_visible()
    expect(title).to_have_text(name)
    tab.idle()
    choose(tab, "kind_0", "a label")
    expect(tab.key("example").locator(".view.label")).to_be_visible()
    expect(title).to_have_text(name)
    tab.visit("Runs")
    tab.panel("History")
    expect(points(tab)).to_have_count(2)
    expect(shown(tab, "shown_run")).to_have_value(re.compile("Run 1 .* the current plan"))


def test_history_tells_targets_and_devices_apart_and_times_a_run_on_webgpu(tab, webgpu, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 2))
    run(tab)
    with settings(tab):
        expect(tab.page.get_by_text("Look again")).to_be_visible()
        tab.key("target").get_by_text("WebGPU").click()
        expect(tab.strip).to_contain_text("for WebGPU")
        choose(tab, "device", f"webgpu: {webgpu.label}")
        expect(tab.strip).to_contain_text("next run: webgpu")
    run(tab, f"on {'software ' * webgpu.software}WebGPU")
    expect(tab.key("side_latency")).to_contain_text(webgpu.label[:8])
    tab.visit("Runs")
    tab.panel("History")
    settings_of_runs = ["for CUDA, by emulation", f"for WebGPU, on {'software ' * webgpu.software}WebGPU"]
    expect(tab.key("by_cost").locator(".legendtext")).to_have_text(settings_of_runs)
    assert len({re.sub(r"[^A-Z]", "", point.get_attribute("d")) for point in points(tab).all()}) == 2  # Two shapes.
    for words in settings_of_runs:
        expect(tab.key("page_runs").locator(".quiet b", has_text=words)).to_have_count(1)


def test_a_diff_outlasts_restore(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 3))
    run(tab)
    for query in (MATMUL, "op:MatMul"):
        override(tab, query, "never")
        expect(tab.strip).to_contain_text("stale")
        run(tab)
    tab.visit("Runs")
    tab.panel("History")
    choose(tab, "diff_from", "Run 1")
    expect(tab.key("page_runs")).to_contain_text("They differ in 15 nodes")
    tab.click("restore_1")
    expect(tab.notice).to_contain_text("run 1 is restored")
    expect(shown(tab, "diff_from")).to_have_value("Run 1")
    expect(shown(tab, "diff_to")).to_have_value("Run 3")
    expect(tab.key("page_runs")).to_contain_text("They differ in 15 nodes")


def test_an_export_is_named_after_its_folder_and_the_remedies_for_a_path_work(tab, server, tmp_path):
    model = models.layered(tmp_path / "sentiment-v2" / "onnx" / "model.onnx", 4)
    (tmp_path / "inputs.npz").touch()
    open_path(tab, model)
    tab.visit("Export")
    expect(tab.key("download_model")).to_be_visible()
    for key, ending in (("model", "onnx"), ("plan", "plan.json"), ("report", "report.html")):
        assert tab.download(f"download_{key}", tmp_path / "got").name == f"sentiment-v2.fp16.{ending}"
    tab.idle()
    tab.fill("export_path", str(tmp_path / "inputs.npz"))
    expect(tab.notice).to_contain_text(f"such as {tmp_path / 'sentiment-v2.fp16.onnx'}.")
    example = tab.key("export_path").locator("input").get_attribute("placeholder")
    tab.fill("export_path", example)
    expect(tab.notice).to_contain_text("Saved")
    onnx.checker.check_model(server.data / example)


def test_an_upload_without_its_data_is_told_to_upload_that_too(tab, tmp_path):
    proto = onnx.load(models.layered(tmp_path / "model.onnx", 5))
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    tab.open("open").panel("Upload")
    tab.key("upload_model").locator("input").set_input_files(tmp_path / "model.onnx")
    tab.click("open_upload")
    expect(tab.notice).to_have_text(
        "The model's external data file model.data is missing. Upload it together with model.onnx."
    )


def test_a_repository_in_the_path_tab_is_handed_to_the_hugging_face_tab(tab):
    tab.open("open").fill("open_model", "Xenova/all-MiniLM-L6-v2")
    expect(tab.notice).to_contain_text("If it is a repository, go to the Hugging Face tab")
    tab.panel("Hugging Face")
    expect(tab.key("repo").locator("input")).to_have_value("Xenova/all-MiniLM-L6-v2")
