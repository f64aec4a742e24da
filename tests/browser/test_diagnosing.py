"""Finding out why a plan fails its bound, or why it has a Cast or an extra kernel."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.app import models
from tests.browser.steps import PICKED, open_path, weight_type
from tests.helpers import minilm, normal, parse, sentences

pytestmark = pytest.mark.browser


@pytest.mark.hub
def test_minilm_with_an_override_leaves_the_workbench_with_fewer_kernels_than_fp32(tab, census, tmp_path):
    query, inputs = "/encoder/layer.0/attention/self/query/MatMul", tmp_path / "inputs.npz"
    np.savez(inputs, **sentences(8, 128))
    tab.open("open").panel("Path")
    tab.key("open_inputs").locator("input").fill(str(inputs))
    tab.fill("open_model", minilm())
    tab.drawn()
    expect(tab.side).to_contain_text("among them all 48 heavy nodes. Measured only")
    tab.idle()
    expect(tab.side).to_contain_text("is saturated from 3.4e38")
    expect(tab.strip.locator(".kernels")).to_contain_text(re.compile(r"Kernels, est\.\s*12\d\s*vs 15\d"))
    expect(tab.strip.locator(".traffic")).to_contain_text("41%")

    tab.fill("search", "/embeddings/LayerNorm/Pow")
    expect(tab.side).to_contain_text("Region: LayerNorm. CUDA runs its 9 nodes as one kernel.")
    tab.click("set_always")
    expect(tab.notice).to_contain_text("An override breaks the fusion")
    tab.click("undo")
    expect(tab.notice).to_contain_text("Undone")

    tab.fill("search", query)
    expect(tab.side.locator(".inspector")).to_contain_text(query)
    tab.click("set_never")
    expect(tab.node(query)).to_have_attribute("data-shade", "never")
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")
    tab.visit("Export")
    found = census(tab.download("download_model", tmp_path), (8, 128))
    assert weight_type(next(tmp_path.glob("*.onnx")), query) == onnx.TensorProto.FLOAT
    assert found["kernels"] <= 130 and found["megabytes"] <= 360, found


def test_a_click_on_an_added_cast_says_why_it_is_there_and_removes_it(tab, tmp_path):
    text = "g (float[4,8] x) => (float[4,8] y) { [a] h = MatMul(x, w) [b] m = MatMul(h, w) [c] y = MatMul(m, w) }"
    onnx.save(parse(text, w=normal(8, 8)), tmp_path / "casts.onnx")
    open_path(tab, tmp_path / "casts.onnx")
    tab.pick("b")
    expect(tab.side.locator("code.id")).to_have_text("b")
    tab.click("set_never")
    expect(tab.node("b")).to_have_attribute("data-shade", "never")
    tab.key("converted").locator("label").first.click()
    expect(tab.node("h_fp32_cast")).to_be_attached()
    tab.drawn()
    tab.pick("h_fp32_cast")
    expect(tab.node("h_fp32_cast")).to_have_class(PICKED)
    expect(tab.side.locator(".inspector")).to_contain_text("is needed in fp32 by 'b'")
    expect(tab.side.locator(".inspector")).to_contain_text("To remove it: always on 'b'")
    tab.click("remove_cast")
    expect(tab.node("h_fp32_cast")).to_have_count(0)
    expect(tab.node("b")).to_have_attribute("data-shade", "always")


def test_overflow_is_blamed_fixed_and_exported(tab, tmp_path):
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    tab.idle()
    tab.panel("Overrides")
    tab.click("force_low")
    expect(tab.notice).to_contain_text("Every node set to always")
    tab.click("run")
    expect(tab.side).to_contain_text(re.compile("Fails.*NaN or Inf"))

    tab.click("find_cause")
    culprit = tab.key("suspect_1").locator("code.id").inner_text()
    expect(tab.node(culprit)).to_have_attribute("data-shade", "breaks the output")
    expect(tab.node(culprit)).to_have_class(PICKED)
    expect(tab.node(culprit)).to_be_in_viewport()
    tab.click("apply_all" if tab.key("apply_all").count() else "fix_1")
    expect(tab.strip).to_contain_text("stale")
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")

    tab.click("to_export")
    onnx.checker.check_model(tab.download("download_model", tmp_path))
    report = tab.download("download_report", tmp_path).read_text(encoding="utf-8")
    assert "<b>Passes</b>" in report and culprit in report


def test_a_bound_that_is_typed_and_not_entered_holds_for_the_run(tab, tmp_path):
    def type_and_run(bound):
        tab.idle()
        tab.click("settings")
        tab.key("settings_bound").locator("input").fill(bound)
        tab.click("run")

    open_path(tab, models.layered(tmp_path / "model.onnx", 11))
    type_and_run("tiny")
    expect(tab.notice).to_contain_text("Nothing was run")
    expect(tab.strip).to_contain_text("not run yet")
    type_and_run("0,00001")
    expect(tab.strip).to_contain_text("fails")
    expect(tab.strip).to_contain_text("bound 1.0e-5")
