"""Steps and names that several journeys share."""

import contextlib
import re

import onnx
from playwright.sync_api import expect

from components.panels.strip import POLL_SECONDS

MATMUL = "/net/layer.1/dense/MatMul"
PICKED = re.compile("picked")
SLOW_LINK = 1.5 * POLL_SECONDS  # So that a poll is always on its way.


def open_path(tab, model):
    tab.open("open").fill("open_model", str(model))
    tab.drawn()
    tab.idle()


def weight_type(path, node_id):
    graph = onnx.load(path).graph
    (node,) = (node for node in graph.node if node.name == node_id)
    return next(tensor.data_type for tensor in graph.initializer if tensor.name == node.input[1])


def open_with_inputs(tab, model, inputs):
    tab.open("open").key("open_inputs").locator("input").fill(str(inputs))
    tab.fill("open_model", str(model))
    tab.drawn()
    tab.idle()


def run(tab, verdict="passes"):
    tab.idle()
    tab.click("run")
    expect(tab.strip).to_contain_text(verdict)
    tab.idle()


def choose(tab, key, option):
    tab.idle()  # Until a run of the page ends, a widget that has moved is also still in its old place.
    expect(tab.key(key)).to_have_count(1)
    tab.key(key).locator("input").click()
    tab.page.get_by_role("option", name=option).first.click()


def shown(tab, key):
    """A selectbox's field, whose value is its label."""
    return tab.key(key).locator("input").last


@contextlib.contextmanager
def settings(tab):
    tab.idle()
    tab.click("settings")
    yield
    tab.idle()
    tab.page.keyboard.press("Escape")


def override(tab, query, colour):
    tab.fill("search", query)
    tab.page.keyboard.press(colour[0])
    expect(tab.notice).to_contain_text(f"set to {colour}")


def double_click(tab, button, link, has_moved):
    """On a fast link, the second click comes once `has_moved()` has seen the page change under the pointer."""
    button.hover()
    tab.idle()
    if link == "slow":
        tab.lag(SLOW_LINK)
    for clicks in (1, 2):
        tab.page.mouse.down(click_count=clicks)
        tab.page.mouse.up(click_count=clicks)
        if link == "fast":
            has_moved()
            tab.idle()
