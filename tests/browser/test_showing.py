"""The workbench and its report are fit to show: on small screens, and in words rather than numbers."""

import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.app import models
from tests.browser.steps import open_with_inputs, run
from tests.helpers import normal

pytestmark = pytest.mark.browser

# The search box with this key is wide enough to type in, and the page's left part is within the window.
FITS = """(key) => {
  const box = document.querySelector(`[class*="st-key-${key}"] input`), stage = document.querySelector('.st-key-stage');
  const isInside = stage?.scrollWidth <= stage?.clientWidth && stage.getBoundingClientRect().bottom <= innerHeight;
  return box?.offsetWidth >= 140 && isInside;
}"""


@pytest.fixture
def resize(tab):
    """The next journey takes this window over."""
    before = tab.page.viewport_size
    yield lambda width: tab.page.set_viewport_size({"width": width, "height": 768})
    tab.page.set_viewport_size(before)


def test_the_transformer_sample_writes_english_and_fits_small_screens(tab, resize, tmp_path):
    tab.open().click("sample_overflow_transformer")
    tab.drawn()
    run(tab)
    resize(1280)
    tab.visit("Nodes")
    # The grid lists only the columns in view. So Reason is whole if another follows it.
    expect(tab.key("grid").locator("th")).to_contain_text(["Reason", "Scale"])

    resize(1024)
    for page, key in (("Graph", "search"), ("Nodes", "filter")):
        tab.visit(page)
        tab.page.wait_for_function(FITS, arg=key)

    tab.visit("Outputs")
    expect(tab.key("example").locator(".view")).to_have_count(1)
    expect(tab.key("example").locator(".view code")).to_have_text("generated text")
    expect(tab.key("example").locator(".fp32 .words")).to_have_text(re.compile(r"\b(the|and|is|of) [a-z]+", re.I))

    tab.visit("Export")
    report = tab.download("download_report", tmp_path).read_text(encoding="utf-8")
    phone = tab.page.context.new_page()
    phone.set_viewport_size({"width": 360, "height": 740})
    phone.set_content(report.replace("<details", "<details open"))
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    phone.close()


def test_a_detectors_labels_get_their_names_by_the_hint(tab, tmp_path):
    text = """g (float[1,6,8] x) => (float[1,3] scores, int64[1,3] labels) {
        all = MatMul(x, w)  best = ReduceMax<axes=[2], keepdims=0>(all)  classes = ArgMax<axis=2, keepdims=0>(all)
        scores, rows = TopK(best, three)  labels = GatherElements<axis=1>(classes, rows) }"""
    x = normal(1, 6, 8, scale=0.01)
    x[0, :3, :3] += np.diag([9, 7, 8])
    open_with_inputs(
        tab, *models.with_inputs(tmp_path, text, {"x": x}, w=np.eye(8, 3, dtype=np.float32), three=np.array([3]))
    )
    run(tab)
    tab.visit("Outputs")
    labels = tab.key("example").locator(".view", has_text="labels").locator(".mixed .words")
    expect(labels).to_have_text("0, 2, 1")
    expect(tab.key("example")).to_contain_text("put a config.json with id2label")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "person", 1: "bicycle", 2: "car"}}))
    tab.click("run")
    expect(labels).to_have_text("person, car, bicycle")
    expect(tab.key("example")).not_to_contain_text("config.json")
