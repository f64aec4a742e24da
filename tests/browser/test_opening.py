"""Getting models and inputs into the workbench, hostile ones too, and the tour."""

import re

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests import toys
from tests.app import models
from tests.app.driver import Server
from tests.browser.steps import open_path
from tests.helpers import normal

pytestmark = pytest.mark.browser


def test_uploaded_photos_wait_for_their_settings_and_get_labels_side_by_side(tab, tmp_path):
    open_path(tab, toys.colour_classifier(tmp_path / "model", processor=False).path)
    tab.visit("Inputs")
    tab.key("upload_inputs").locator("input").set_input_files(sorted(toys.photos(tmp_path / "photos").iterdir()))
    expect(tab.key("page_inputs")).to_contain_text("One more step")
    tab.fill("mean", "0.5")
    expect(tab.key("preview").locator("img")).to_have_count(3)
    tab.click("to_outputs")
    tab.key("examples").get_by_role("button", name="green.JPG").click()
    for side in ("fp32", "mixed"):
        expect(tab.key("example").locator(f".{side} .odds").first).to_contain_text("green")
    expect(tab.key("example").locator("img")).to_have_js_property("naturalWidth", 16)


def test_both_models_audio_plays(tab, tmp_path):
    open_path(tab, toys.amplifier(tmp_path / "model").path)
    tab.visit("Inputs")
    tab.key("upload_inputs").locator("input").set_input_files(toys.clip(tmp_path / "a.wav", 44_100, 2))
    expect(tab.key("page_inputs")).to_contain_text("One more step")
    tab.fill("sample_rate", "16000")
    tab.click("to_outputs")
    for side in ("fp32", "mixed"):
        player = tab.key("example").locator(f".{side} audio")
        assert (
            player.evaluate("async (audio) => { audio.muted = true; await audio.play(); return audio.duration }") == 0.5
        )


def test_uploads_settings_and_the_table(tab, tmp_path):
    model = models.layered(tmp_path / "model.onnx", 6)
    np.savez(tmp_path / "wrong.npz", x=np.ones((2, 3), np.float32))
    np.savez(tmp_path / "right.npz", x=np.ones((2, models.WIDTH), np.float32))
    tab.open("open").panel("Upload")
    tab.key("upload_model").locator("input").set_input_files(model)
    tab.click("open_upload")
    tab.drawn()

    tab.click("settings")
    tab.key("dtype").get_by_text("bf16").click()
    expect(tab.strip).to_contain_text("Compute in bf16")
    expect(tab.key("device")).to_be_visible()
    tab.pick("/net/layer.0/dense/MatMul")
    expect(tab.key("device")).to_be_hidden()
    expect(tab.side.locator("code.id")).to_have_text("/net/layer.0/dense/MatMul")

    tab.visit("Inputs")
    tab.key("upload_inputs").locator("input").set_input_files(tmp_path / "wrong.npz")
    expect(tab.key("notice_bad")).to_contain_text("wrong.npz")
    tab.key("upload_inputs").locator("input").set_input_files(tmp_path / "right.npz")
    expect(tab.strip).to_contain_text("Real inputs")

    tab.visit("Nodes")
    tab.idle()
    tab.key("grid").locator(".dvn-scroller").click(position={"x": 16, "y": 128})  # The second row's box.
    expect(tab.side).to_contain_text("2 nodes selected")


def test_a_refused_upload_leaves_its_box(tab, tmp_path):
    (tmp_path / "broken.onnx").write_text("no model")
    tab.open("open").panel("Upload")
    tab.key("upload_model").locator("input").set_input_files(tmp_path / "broken.onnx")
    tab.click("open_upload")
    expect(tab.notice).to_contain_text(re.compile(r"^broken\.onnx|[ ']broken\.onnx"))
    expect(tab.key("upload_model")).not_to_contain_text("broken.onnx")


def test_inputs_that_are_uploaded_with_the_model_are_used(tab, tmp_path):
    model = models.layered(tmp_path / "model.onnx", 12)
    np.savez(tmp_path / "inputs.npz", x=normal(3, 2, models.WIDTH))
    tab.open("open").panel("Upload")
    tab.key("upload_model").locator("input").set_input_files([model, tmp_path / "inputs.npz"])
    expect(tab.key("upload_model")).to_contain_text("inputs.npz")
    expect(tab.key("upload_model").get_by_role("progressbar")).to_have_count(0)
    tab.click("open_upload")
    expect(tab.strip).to_contain_text("Real inputs")
    tab.idle()
    tab.click("run")
    expect(tab.side).to_contain_text("6 real examples")


def test_hostile_names_stay_text(tab, tmp_path):
    def inert():
        tab.idle()
        assert "owned" not in tab.page.title()
        expect(tab.page.locator('img[src="x"], a[href*="127.0.0.1:1/"], .katex, strong:text-is("x")')).to_have_count(0)
        expect(tab.graph.locator("img") if tab.key("viewer").count() else tab.page.locator("iframe")).to_have_count(0)

    open_path(tab, models.hostile(tmp_path / "**x** <img src=x>.onnx"))
    expect(tab.strip).to_contain_text("**x** <img src=x>.onnx")
    for name in models.HOSTILE:
        tab.pick(name)
        expect(tab.side.locator("code.id")).to_have_text(name)
        inert()
    tab.graph.get_by_role("button", name="Scopes").click()
    tab.click("run")
    expect(tab.key("side_error")).to_contain_text("**x** out")
    tab.panel("Blame")
    tab.click("first_blame")
    expect(tab.key("suspect_1")).to_be_visible()
    inert()
    for page, shown in (("Runs", "per_output"), ("Inputs", "back"), ("Export", "download_plan"), ("Nodes", "csv")):
        tab.visit(page)
        expect(tab.key(shown)).to_be_visible()
        inert()
    assert "\n'=1+1," in tab.download("csv", tmp_path).read_text(encoding="utf-8")


def test_the_tour_breaks_and_fixes_the_sample_and_leaves_the_users_work_on_it_alone(tab):
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    tab.idle()
    tab.fill("search", "/head/MatMul")
    tab.click("set_never")
    expect(tab.notice).to_contain_text("1 node set to never")
    tab.visit("Open")
    tab.click("start_tour")
    expect(tab.key("tour")).to_contain_text("127 operations")
    for page, words in (
        ("outputs", "'logits' has NaN or Inf"),
        ("graph", "/blocks.2/ffn/down/MatMul"),
        ("graph", "25 of the 25 matrix multiplications stay in fp16"),
        ("outputs", "The same text on"),
        ("export", "down from 696 kB"),
    ):
        tab.click("tour_next")
        expect(tab.key("tour")).to_contain_text(words)
        expect(tab.key(f"page_{page}")).to_be_attached()
        tab.idle()
    tab.click("tour_end")
    expect(tab.key("page_open")).to_contain_text("1 override · 0 runs")


def test_a_root_confines_what_a_visitor_opens_reads_and_writes(new_tab, tmp_path):
    root = tmp_path / "root"
    models.layered(root / "model.onnx", 2)
    for folder in ("inputs", "real"):
        (root / folder).mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(normal(1, models.WIDTH)), tmp_path / "secret.pb")
    (root / "inputs" / "test_data_set_0").symlink_to(root / "real")
    (root / "real" / "input_0.pb").symlink_to(tmp_path / "secret.pb")
    with Server(tmp_path / "server", "--root", root) as own:
        tab = new_tab(own).open("open")
        tab.fill("open_model", str(models.layered(tmp_path / "outside.onnx", 3)))
        expect(tab.notice).to_contain_text("only")
        tab.fill("open_model", "model.onnx")
        tab.drawn()
        for page, key, path in (("Inputs", "inputs_path", "inputs"), ("Export", "export_path", "../out.onnx")):
            tab.visit(page)
            expect(tab.key("back" if page == "Inputs" else "download_model")).to_be_visible()
            tab.idle()
            tab.fill(key, path)
            expect(tab.notice).to_contain_text(f"files under {root} only")
        expect(tab.strip).to_contain_text("Built-in inputs")
        tab.fill("export_path", "out.onnx")
        expect(tab.notice).to_contain_text("Saved")
    assert (root / "out.onnx").exists() and not (tmp_path / "out.onnx").exists()
