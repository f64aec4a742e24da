"""From the choice of int4 weights for a CPU, through an override, to a quantised export."""

import onnx
import pytest
from playwright.sync_api import expect

from tests.app import models
from tests.browser.steps import open_path
from tests.integers.models import bits_by_node

pytestmark = pytest.mark.browser


def test_quantise_for_a_cpu_override_one_layer_and_download(tab, tmp_path):
    open_path(tab, models.uneven(tmp_path / "uneven.onnx"))
    tab.click("settings")
    tab.key("target").get_by_text("CPU", exact=True).click()
    expect(tab.page.get_by_text("int8 or int4 can also make it faster")).to_be_visible()
    tab.key("weights").get_by_text("int4").click()
    expect(tab.notice).to_contain_text("The weights of 3 nodes changed type")
    tab.page.keyboard.press("Escape")
    expect(tab.node("loud")).to_have_attribute("data-shade", "int4 weights")

    tab.pick("loud")
    tab.key("node_weights").get_by_text("int8").click()
    expect(tab.strip).to_contain_text("2 int4, 1 int8")
    tab.key("converted").locator("label").first.click()
    expect(tab.node("loud")).to_contain_text("MatMulNBits")
    expect(tab.node("loud")).to_have_attribute("data-shade", "int8 weights")
    expect(tab.node("soft")).to_have_attribute("data-shade", "int4 weights")

    tab.visit("Export")
    path = tab.download("download_model", tmp_path)
    assert (path.name, bits_by_node(onnx.load(path))) == ("uneven.int4.onnx", {"loud": 8, "soft": 4, "faint": 4})
