"""From an open model to a downloaded export."""

import json
import re

import onnx
import pytest
from playwright.sync_api import expect

from tests import exports
from tests.app.driver import ROOT
from tests.browser.steps import open_path, weight_type

pytestmark = pytest.mark.browser


def the_loop(tab, node_id, untouched, folder):
    """Click a node, override it, run, download both files, and find the override in them."""
    tab.graph.locator("#zoom-out-button").click()
    tab.pick(node_id)
    expect(tab.side.locator(".inspector")).to_contain_text(re.compile(f"always.*fp16.*{re.escape(node_id)}"))
    place = tab.node(node_id).bounding_box()
    tab.click("set_never")
    expect(tab.node(node_id)).to_have_attribute("data-shade", "never")
    expect(tab.node(node_id)).to_have_class(re.compile("overridden"))
    assert tab.node(node_id).bounding_box() == pytest.approx(place, abs=12)  # The mark adds a little.

    tab.click("run")
    expect(tab.strip).to_contain_text("passes")
    expect(tab.key("side_error")).to_contain_text("bound")
    expect(tab.key("side_latency")).to_contain_text("ms a run, on")

    tab.visit("Export")
    model, plan = tab.download("download_model", folder), tab.download("download_plan", folder)
    assert json.loads(plan.read_text())["nodes"][node_id]["precision"] == "fp32"
    assert weight_type(model, node_id) == onnx.TensorProto.FLOAT
    assert weight_type(model, untouched) == onnx.TensorProto.FLOAT16


def test_override_run_and_download(tab, tmp_path):
    tab.open().click("sample_digits_cnn")
    tab.drawn()
    tab.idle()
    the_loop(tab, "/stage2/first/conv/Conv", "/stage2/second/conv/Conv", tmp_path)


@pytest.mark.hub
def test_the_same_loop_on_minilm_from_hugging_face(tab, tmp_path):
    tab.open("open").panel("Hugging Face")
    tab.fill("repo", "https://huggingface.co/Xenova/all-MiniLM-L6-v2")
    expect(tab.key("page_open")).to_contain_text("onnx/model.onnx 90.4 MB")
    tab.click("hub_file_0")
    tab.drawn()
    tab.idle()
    the_loop(tab, *(f"/encoder/layer.{layer}/intermediate/dense/MatMul" for layer in (0, 1)), tmp_path)

    tab.visit("Inputs")
    tab.key("typed_text").locator("textarea").fill("The cat sat.\nA kitten rests.\n**Stocks** fell <b>today</b>.")
    tab.click("use_text")
    expect(tab.key("preview")).to_contain_text("[CLS] the cat sat. [SEP]")
    tab.click("to_outputs")
    expect(tab.key("page_outputs")).to_contain_text("The same nearest neighbour for 3 of 3 texts.")
    tab.key("examples").get_by_role("button", name="**Stocks** fell <b>today</b>.").click()
    expect(tab.key("example")).to_contain_text("**Stocks** fell <b>today</b>.")
    tab.key("examples").get_by_role("button", name="The cat sat.").click()
    expect(tab.key("example")).to_contain_text("Its nearest neighbour is “A kitten rests.” in both.")
    expect(tab.strip).to_contain_text("Xenova/all-MiniLM-L6-v2")


def test_force_low_fail_one_button_and_every_heavy_node_is_low(tab, tmp_path):
    culprit = "/blocks.2/ffn/down/MatMul"
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    expect(tab.node(culprit)).to_have_attribute("data-scale", "1/32")
    expect(tab.side).to_contain_text("The residual stream reaches 317,775, so it runs at 1/32")
    tab.idle()
    tab.panel("Overrides")
    tab.click("force_low")
    expect(tab.graph.locator("[data-scale]")).to_have_count(0)
    tab.click("run")
    expect(tab.strip).to_contain_text("fails")

    tab.click("mend")
    expect(tab.strip).to_contain_text("passes")
    expect(tab.notice).to_contain_text("25 of 25 heavy nodes low")
    expect(tab.node(culprit)).to_have_attribute("data-scale", "1/32")
    tab.click("to_export")
    model = tab.download("download_model", tmp_path)
    assert weight_type(model, culprit) == onnx.TensorProto.FLOAT16


def test_tune_pick_a_point_and_export(tab, server, tmp_path):
    tab.open().click("sample_multi_head")
    tab.drawn()
    tab.idle()
    tab.visit("Tune")
    tab.fill("tune_bound", "3e-4")
    expect(tab.strip).to_contain_text("bound 3.0e-4")
    tab.click("tune")
    expect(tab.key("apply_best")).to_contain_text("Apply the best plan")
    points = tab.key("frontier").locator(".trace").first.locator(".point")
    expect(points.nth(1)).to_be_visible()
    tab.idle()
    last = points.count()
    points.last.hover(force=True)
    expect(tab.key("frontier").locator(".hovertext")).to_be_visible()
    points.last.click(force=True)
    expect(tab.key("point").locator("input").last).to_have_value(re.compile(f"Point {last} "))
    tab.click("apply_point")
    expect(tab.notice).to_contain_text(f"Point {last} is applied")
    expect(tab.strip).to_contain_text("passes")

    tab.visit("Export")
    exported = json.loads(tab.download("download_plan", tmp_path).read_text())["nodes"]
    saved = server.data / "work" / tab.page.url.partition("work=")[2] / "tuning.json"
    point = json.loads(json.loads(saved.read_text())["tuning"]["frontier"][-1]["plan_json"])["nodes"]
    assert {key: node["precision"] for key, node in exported.items()} == {
        key: node["precision"] for key, node in point.items()
    }


def test_a_plan_is_carried_to_an_export_whose_layers_are_in_its_metadata(tab, tmp_path):
    for name, in_front in (("old", []), ("new", ["Neg"] * 3)):
        onnx.save(exports.transformer(layers=12, in_front=in_front), tmp_path / f"{name}.onnx")
    open_path(tab, tmp_path / "old.onnx")
    expect(tab.graph.locator("#tree .name", has_text=re.compile(r"^layer\.\d+$"))).to_have_count(12)
    tab.fill("search", "node_MatMul_3")
    expect(tab.side.locator("code.scope")).to_have_text("encoder.layer.0.attention.k")
    tab.click("twins")
    expect(tab.side).to_contain_text("12 nodes selected")
    tab.click("set_never")
    expect(tab.graph.locator('[data-shade="never"]')).to_have_count(12)
    tab.visit("Export")
    expect(tab.key("download_model")).to_be_visible()
    plan = tab.download("download_plan", tmp_path)

    open_path(tab, tmp_path / "new.onnx")
    tab.visit("Inputs")
    tab.page.get_by_text("Start from an existing plan").click()
    tab.key("upload_plan").locator("input").set_input_files(plan)
    expect(tab.side).to_contain_text("12 overrides carried, 0 dropped")
    tab.click("carry")
    expect(tab.node("node_MatMul_6")).to_have_attribute("data-shade", "never")
    expect(tab.graph.locator('[data-shade="never"]')).to_have_count(12)


@pytest.mark.gpu
def test_the_whole_loop_on_webgpu(tab, webgpu, tmp_path):
    """A pool whose sum overflows on WebGPU alone: run, find the cause, change the target, profile, tune and export."""
    case = ROOT / "tests" / "webgpu" / "pool_over_large_map"
    pool = "trap/GlobalAveragePool_2"
    tab.open("open").panel("Path")
    tab.key("open_inputs").locator("input").fill(str(case / "inputs.npz"))
    tab.fill("open_model", str(case / "model.onnx"))
    tab.drawn()
    tab.idle()
    tab.click("settings")
    expect(tab.page.get_by_text("No tensorrt.").or_(tab.page.get_by_text("Look again")).first).to_be_visible()
    tab.key("device").locator("input").click()
    tab.page.get_by_role("option", name=f"webgpu: {webgpu.label}").click()
    expect(tab.page.get_by_text("These figures hold for WebGPU, and the plan is for CUDA")).to_be_visible()
    tab.page.keyboard.press("Escape")
    tab.idle()
    tab.click("run")
    expect(tab.side).to_contain_text(re.compile(f"Fails.*NaN or Inf.*measured on {re.escape(webgpu.label)}"))
    tab.click("find_cause")
    expect(tab.key("suspect_1")).to_contain_text(pool)
    tab.idle()

    tab.click("settings")
    tab.key("target").get_by_text("WebGPU").click()
    expect(tab.node(pool)).to_have_attribute("data-shade", "no figure")  # The ranking is of the plan before.
    expect(tab.strip).to_contain_text("stale")
    tab.page.keyboard.press("Escape")
    tab.idle()
    tab.click("run")
    expect(tab.strip).to_contain_text(re.compile(f"on {'software ' * webgpu.software}WebGPU.*passes"))
    expect(tab.key("side_error")).to_contain_text("emulated")  # Beside the measured error.
    tab.idle()

    tab.visit("Runs")
    expect(tab.key("per_output").locator(".point").first).to_be_visible()
    expect(tab.key("histogram").locator(".point").first).to_be_attached()
    tab.panel("Speed")
    if webgpu.software:
        expect(tab.page.get_by_text("It is software, which runs on the CPU")).to_be_visible()
        tab.click("profile")
    expect(tab.key("by_op")).to_contain_text(re.compile(f"Conv.*{re.escape(webgpu.label[:8])}"))
    expect(tab.key("latency").locator(".point").first).to_be_attached()
    tab.idle()
    tab.click("settings")
    expect(tab.key("timed")).to_be_visible()  # No widget of the popover shares its key with one of the page.
    tab.page.keyboard.press("Escape")
    tab.idle()

    tab.visit("Tune")
    tab.click("tune")
    expect(tab.key("page_tune")).to_contain_text("The bound is met")
    tab.idle()
    tab.visit("Export")
    plan = json.loads(tab.download("download_plan", tmp_path).read_text())
    assert (plan["target"], plan["nodes"][pool]["reason_code"]) == ("webgpu", "long_sum")
