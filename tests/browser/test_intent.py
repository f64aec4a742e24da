"""An edit reaches what the user meant, and nothing else."""

import re

import pytest
from playwright.sync_api import expect

from tests.app import models
from tests.browser.steps import MATMUL, double_click, open_path, open_with_inputs, run
from tests.helpers import normal

pytestmark = pytest.mark.browser


def test_a_word_that_is_typed_after_a_search_goes_to_the_search_box(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 2))
    box = tab.key("search").locator("input")
    for _ in range(2):  # The second time, the box does not change, so it sends nothing by itself.
        tab.pick(MATMUL)
        expect(tab.side).to_contain_text("1 node selected")
        tab.fill("search", "sofmax")
        expect(tab.notice).to_contain_text("No node matches 'sofmax'")
        expect(tab.graph.locator(".picked")).to_have_count(0)
        expect(box).to_be_focused()
    tab.page.keyboard.type("tanh\n")
    expect(tab.side).to_contain_text("2 nodes selected op:Tanh")
    expect(tab.page.locator("iframe")).to_be_focused()
    tab.page.keyboard.type("reshape\n")  # It has an A, which is a shortcut of the graph.
    expect(tab.side).to_contain_text("2 nodes selected op:Reshape")
    expect(box).to_have_value("reshape")
    expect(tab.graph.locator(".overridden")).to_have_count(0)


def test_both_pages_search_by_whole_parts_of_a_name(tab, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 12))
    amounts = {"layer.1": 5, "layer.*.dense": 12, "LAYER_11/tanh": 1, "layer.1*": 15, "resh": 12}
    for query, amount in amounts.items():
        tab.fill("search", query)
        expect(tab.side).to_contain_text(re.compile(rf"(?<!\d){amount} nodes? selected"))
    tab.visit("Nodes")
    for query, amount in amounts.items():
        tab.fill("filter", query)
        expect(tab.key("select_listed")).to_have_text(f"Select {amount}")


def test_a_bulk_edit_leaves_the_rows_that_a_filter_hides(tab, tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) { [gelu] a = Erf(x)
        [norm] q = Mul(a, a) m = ReduceMean<axes=[-1]>(q) v = Add(m, small) r = Sqrt(v) n = Div(a, r)
        [dense] y = MatMul(n, w) }"""
    open_with_inputs(tab, *models.with_inputs(tmp_path, text, {"x": normal(4, 8)}, w=normal(8, 8), small=1e-3))
    tab.visit("Nodes")
    tab.fill("filter", "overflow")  # No name has it, but a norm's reason does.
    expect(tab.key("grid").get_by_test_id("glide-cell-1-0")).to_contain_text("norm")
    tab.fill("filter", "")
    expect(tab.key("select_listed")).to_have_text("Select 7")
    tab.click("select_listed")
    expect(tab.side).to_contain_text("7 nodes selected")
    tab.idle()
    with tab.stalled():
        tab.fill("filter", "Erf")
        tab.click("set_never")
    expect(tab.notice).to_contain_text("1 node set to never")
    expect(tab.side).to_contain_text("1 node selected · the filters hide 6 more")
    expect(tab.key("grid").get_by_test_id("glide-cell-1-0")).to_contain_text("◆ gelu")


@pytest.mark.parametrize("link", ["fast", "slow"])
def test_a_double_click_turns_off_one_repair_which_stays_in_view(link, tab, tmp_path):
    branch = "[up{0}] h{0} = MatMul(x, up{0}) [act{0}] r{0} = Relu(h{0}) [down{0}] y{0} = MatMul(r{0}, down{0})"
    text = f"g (float[4,8] x) => (float[4,8] y0, float[4,8] y1) {{ {branch.format(0)} {branch.format(1)} }}"
    weights = {
        f"{name}{at}": normal(8, 8, scale=scale, seed=at + 2 * (link == "slow"))
        for at in (0, 1)
        for name, scale in (("up", 2e3), ("down", 1e-3))
    }
    open_with_inputs(tab, *models.with_inputs(tmp_path, text, {"x": normal(4, 8, scale=50)}, **weights))
    turn_off, turn_on = (tab.side.get_by_role("button", name=name) for name in ("Turn off", "Turn on"))
    expect(turn_off).to_have_count(2)
    reason = tab.side.locator(".context").first.inner_text().removeprefix("Rescaled. ")
    double_click(tab, turn_off.first, link, lambda: expect(turn_on).to_have_count(1))
    run(tab)
    for panel, still_on in (("Node", 1), ("Overrides", 0)):
        tab.panel(panel)
        expect(tab.side.get_by_role("tabpanel")).to_contain_text(f"off With this repair: {reason}")
        expect(turn_off).to_have_count(still_on)
    turn_on.click()
    expect(tab.notice).to_contain_text("The repair is on again")
