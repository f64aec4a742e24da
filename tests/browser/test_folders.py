"""From a model folder, through an override in one of its decoders, to the two texts and the exported folder."""

import shutil
import zipfile

import onnx
import pytest
from playwright.sync_api import expect

from tests.app.driver import ROOT
from tests.browser.steps import open_path, weight_type

pytestmark = pytest.mark.browser

HEAD = "/lm_head/MatMul"


def test_open_a_folder_override_a_decoder_read_the_texts_and_download(tab, tmp_path):
    source = ROOT / "tests" / "tiny_folders" / "t5"
    open_path(tab, shutil.copytree(source, tmp_path / "t5", ignore=shutil.ignore_patterns("*merged*")))
    tab.key("component").get_by_text("decoder_with_past_model").click()
    expect(tab.node(HEAD)).to_be_attached()
    tab.fill("search", HEAD)
    expect(tab.side).to_contain_text("1 node selected")
    tab.click("set_never")
    expect(tab.notice).to_contain_text("in decoder_model")
    expect(tab.key("component")).to_contain_text("decoder_model ◆")

    tab.visit("Inputs")
    tab.key("typed_text").locator("textarea").fill("the cat sat")
    tab.click("use_text")
    expect(tab.notice).to_contain_text("Now using 1 text")
    tab.click("to_outputs")
    expect(tab.key("example")).to_contain_text("The texts are the same")
    expect(tab.strip).to_contain_text("end to end")

    tab.visit("Export")
    zipfile.ZipFile(tab.download("download_model", tmp_path)).extractall(tmp_path)
    for name in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        assert weight_type(tmp_path / "t5.fp16" / name, HEAD) == onnx.TensorProto.FLOAT
    assert (tmp_path / "t5.fp16" / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()
