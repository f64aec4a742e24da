"""Moving around the graph and the table, selecting nodes and overriding them."""

import pytest
from playwright.sync_api import expect

from components.graph.scopes import PART
from tests.app import models
from tests.app.driver import ROOT, wait_for
from tests.browser.steps import MATMUL, PICKED, double_click, open_path

pytestmark = pytest.mark.browser


def test_keys_that_arrive_together_take_effect_in_order(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 7))
    for key, colour in (("n", "never"), ("f", "follow"), ("a", "always")):
        tab.idle()
        with tab.stalled():
            tab.pick(MATMUL)
            for pressed in ("l", key):
                tab.page.keyboard.press(pressed)
            tab.panel("Overrides" if key == "f" else "Result")
        expect(tab.graph.locator(f'.picked.overridden[data-shade^="{colour}"]')).to_have_count(7)


def test_selecting_keys_and_the_converted_graph(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 2))
    tab.pick(MATMUL)
    tab.pick("/net/layer.1/Tanh", shift=True)
    for key in ("l", "n"):  # Pressed without waiting: no event may be lost.
        tab.page.keyboard.press(key)
    expect(tab.graph.locator('.picked.overridden[data-shade="never"]')).to_have_count(4)
    tab.page.keyboard.press("Control+z")
    expect(tab.graph.locator(".overridden")).to_have_count(0)

    tab.key("converted").locator("label").first.click()
    expect(tab.graph.locator(".added").first).to_be_attached()
    expect(tab.strip).to_contain_text(f"Casts{tab.graph.locator('.added').count()}")
    tab.key("shapes").locator("label").first.click()
    expect(tab.node("/net/layer.0/Shape")).to_be_attached()
    tab.key("colouring").get_by_text("Precision").click()
    expect(tab.node(MATMUL)).to_have_attribute("data-shade", "fp16")
    tab.page.keyboard.press("Control+Shift+z")  # With the focus outside the graph.
    expect(tab.node(MATMUL)).to_have_attribute("data-shade", "fp32")


def test_a_big_graph_is_entered_through_its_scopes(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 500))
    expect(tab.graph.locator("[data-node]")).to_have_count(PART)
    tab.graph.locator("#tree .name", has_text="layer.300 … layer.329").click()
    tab.graph.locator("#tree").get_by_text("layer.301", exact=True).click()
    expect(tab.graph.locator("[data-node]")).to_have_count(4)
    expect(tab.graph.locator(".scope.chosen")).to_contain_text("layer.301")
    tab.page.keyboard.press("n")
    expect(tab.graph.locator('[data-shade="never"]')).to_have_count(4)
    tab.fill("search", "/net/layer.499/Tanh")
    expect(tab.node("/net/layer.499/Tanh")).to_be_in_viewport()


def test_an_override_goes_to_the_scope_that_is_highlighted_and_a_reload_keeps_the_view(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 13))
    tab.graph.locator("#tree .scope", has_text="layer.3").locator(".mix").click()
    expect(tab.graph.locator(".scope.chosen")).to_contain_text("layer.3")
    tab.graph.locator("#tree").get_by_text("layer.5", exact=True).click()
    expect(tab.graph.locator(".scope.chosen")).to_contain_text("layer.5")
    tab.click("set_never")
    expect(tab.notice).to_contain_text("scope:net.layer.5: 5 nodes set to never")
    top = tab.notice.bounding_box()["y"]
    wait_for(lambda: (frame := tab.page.locator("iframe").bounding_box())["y"] + frame["height"] <= top)
    tab.key("colouring").get_by_text("Precision").click()
    expect(tab.graph.locator('[data-shade="fp32"]')).to_have_count(4)
    tab.idle()
    tab.page.reload()
    expect(tab.graph.locator('[data-shade="fp32"]')).to_have_count(4)
    expect(tab.graph.locator("[data-node]")).to_have_count(4)


def test_a_key_straight_after_a_search_overrides_what_was_found(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 14))
    tab.pick("/net/layer.0/Tanh")
    expect(tab.side.locator("code.id")).to_have_text("/net/layer.0/Tanh")
    tab.idle()
    with tab.stalled():
        tab.fill("search", "/dense/")
        tab.page.keyboard.press("n")
    expect(tab.notice).to_contain_text("*/dense/*: 14 nodes set to never")
    expect(tab.key("search").locator("input")).to_have_value("/dense/")
    tab.panel("Overrides")
    tab.click("edit_0")
    tab.key("selector_0").locator("input").fill("op:Tanh")
    tab.click("remove_0")
    expect(tab.side).to_contain_text("No overrides yet")


def test_the_tables_order_outlasts_an_edit(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 15))
    tab.visit("Nodes")
    grid = tab.key("grid").locator(".dvn-scroller")
    first_op = tab.key("grid").get_by_test_id("glide-cell-2-0")
    expect(first_op).to_have_text("MatMul")
    tab.idle()
    grid.click(position={"x": 280, "y": 16})  # The heading of Op.
    expect(first_op).to_have_text("Add")
    tab.click("select_listed")
    tab.click("set_never")
    expect(tab.notice).to_contain_text("75 nodes set to never")
    expect(tab.key("grid").get_by_test_id("glide-cell-1-0")).to_contain_text("◆ /net/layer.0/Add")


def test_a_subgraph_is_entered_and_edited(tab):
    open_path(tab, ROOT / "tests" / "cases" / "if_outer_capture" / "model.onnx")
    tab.fill("search", "op:If")
    tab.click("enter")
    expect(tab.key("leave")).to_be_visible()
    inner = tab.node(tab.side.locator("code.id").inner_text())
    expect(inner).to_have_class(PICKED)
    tab.click("set_never")
    expect(inner).to_have_attribute("data-shade", "never")


def test_a_slow_layout_shows_progress_and_then_the_graph(tab, tmp_path):
    held = []
    tab.page.route("**/worker.js", lambda route: held.append(route))
    tab.open("open").fill("open_model", str(models.layered(tmp_path / "model.onnx", 8)))
    expect(tab.graph.locator("#wait")).to_contain_text("Still laying out")
    expect(tab.graph.locator("#wait")).to_be_visible()
    expect(tab.graph.locator("html")).to_have_attribute("data-state", "loading")
    held.pop().continue_()
    tab.drawn()
    expect(tab.node("/net/layer.0/dense/MatMul")).to_be_in_viewport()
    expect(tab.graph.locator("#wait")).to_be_hidden()
    tab.pick("/net/layer.0/Tanh")
    expect(tab.side.locator("code.id")).to_have_text("/net/layer.0/Tanh")


@pytest.mark.parametrize("link", ["fast", "slow"])
def test_a_double_click_on_a_bin_removes_one_override(link, tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 9 + (link == "slow")))
    tab.pick(MATMUL)
    for node in ("/net/layer.0/dense/MatMul", "/net/layer.0/Tanh"):
        tab.pick(node, shift=True)
    tab.page.keyboard.press("n")
    overridden, count = tab.graph.locator(".overridden"), 3
    expect(overridden).to_have_count(count)
    tab.panel("Overrides")
    first_bin = tab.key("remove_0").locator("button:visible").first
    double_click(tab, first_bin, link, lambda: expect(overridden).to_have_count(count - 1))
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")
    expect(overridden).to_have_count(count - 1)
