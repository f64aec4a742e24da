"""From the offer to fuse, through the fused graph, to a fused export."""

import onnx
import pytest
from playwright.sync_api import expect

from tests.browser.steps import PICKED

pytestmark = pytest.mark.browser

ATTENTION, OTHER = "/blocks.0/attn/Softmax", "/blocks.1/attn/Softmax"


def test_fuse_look_inside_unfuse_one_and_download(tab, tmp_path):
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    tab.idle()
    tab.click("run")
    expect(tab.key("next_step")).to_contain_text("Or fuse it first: an estimated")
    tab.click("next_fuse")
    expect(tab.strip).to_contain_text("fused")
    expect(tab.key("next_step")).to_contain_text("this plan passes")
    tab.idle()

    tab.key("colouring").get_by_text("Fusion").click()
    expect(tab.side).to_contain_text("Fused: attention ×3")
    expect(tab.node(ATTENTION)).to_have_attribute("data-shade", "attention")
    tab.key("fused_kind_0").locator("summary").click()
    tab.click("fused_0_1")
    expect(tab.node(OTHER)).to_have_class(PICKED)

    tab.key("converted").locator("label").first.click()
    expect(tab.node(OTHER)).to_contain_text("Attention")
    tab.drawn()
    expect(tab.node(OTHER)).to_be_in_viewport()
    expect(tab.graph.locator(".picked")).to_have_count(1)
    tab.pick(f"{ATTENTION}/Reshape")
    expect(tab.side).to_contain_text(f"Fusing adds it for the Attention at '{ATTENTION}'")
    tab.pick(ATTENTION)
    expect(tab.side).to_contain_text("16 nodes selected")

    tab.fill("search", ATTENTION)
    expect(tab.side).to_contain_text("1 node selected")
    tab.click("set_never")
    expect(tab.side).to_contain_text("An override unfuses the attention")
    expect(tab.node(ATTENTION)).to_contain_text("Softmax")
    expect(tab.node(ATTENTION)).to_have_attribute("data-shade", "not fused")

    tab.visit("Export")
    ops = {node.name: node.op_type for node in onnx.load(tab.download("download_model", tmp_path)).graph.node}
    assert (ops[ATTENTION], ops[OTHER]) == ("Softmax", "Attention")
