"""The workbench outlives a reload, a restart, a killed worker and a slow link."""

import os
import re
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.app import models
from tests.app.driver import Server
from tests.browser.steps import MATMUL, SLOW_LINK, open_path

pytestmark = pytest.mark.browser


@contextmanager
def run_under_way(tab, server, then=signal.SIGCONT):
    """After one whole run, a second that cannot end, because the worker is paused."""
    tab.click("run")
    expect(tab.key("side_latency")).to_be_visible()
    (worker,) = server.children()
    os.kill(worker, signal.SIGSTOP)
    try:
        tab.click("run")
        expect(tab.key("cancel")).to_be_visible()
        yield
    finally:
        os.kill(worker, then)


def test_work_survives_a_reload_a_second_tab_and_a_restart(new_tab, tmp_path):
    with Server(tmp_path / "server", models.layered(tmp_path / "model.onnx", 4)) as own:
        tab, other = new_tab(own).open(), new_tab(own).open()
        tab.pick(MATMUL)
        tab.page.keyboard.press("n")
        expect(tab.node(MATMUL)).to_have_attribute("data-shade", "never")
        other.pick("/net/layer.0/Tanh")
        other.page.keyboard.press("a")
        expect(other.node(MATMUL)).to_have_attribute("data-shade", "never")
        other.click("run")
        expect(other.strip).to_contain_text("passes")
        other.page.close()

        tab.page.reload()
        expect(tab.graph.locator(".overridden")).to_have_count(2)
        link = tab.page.url.partition("?")[2]
        tab.page.goto("about:blank")
    own.arguments = ()
    with own:
        tab.open(f"runs?{link}")  # The new server's first request is a deep link.
        expect(tab.key("page_runs")).to_contain_text("Passes")
        tab.visit("Graph")
        expect(tab.graph.locator(".overridden")).to_have_count(2)
    assert "Traceback" not in own.log.read_text()


def test_a_killed_worker_costs_one_run(tab, server, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 3))
    with run_under_way(tab, server, then=signal.SIGKILL):
        tab.pick(MATMUL)  # The page stays live.
        tab.click("set_never")
        expect(tab.node(MATMUL)).to_have_attribute("data-shade", "never")
    expect(tab.notice).to_contain_text(re.compile("failed.*worker", re.IGNORECASE))
    tab.click("run")
    expect(tab.strip).to_contain_text("passes")


def test_a_button_leaves_a_polling_page_over_a_slow_link(tab, server, tmp_path):
    open_path(tab, models.layered(tmp_path / "model.onnx", 4))
    tab.lag(SLOW_LINK)
    with run_under_way(tab, server):
        tab.click("to_runs")
        expect(tab.key("page_runs")).to_be_attached()
    tab.idle()
    expect(tab.key("per_output")).to_be_visible()
    assert "/runs?work=" in tab.page.url


def test_a_polling_page_whose_model_is_gone_leads_to_the_open_page(tab, server, tmp_path):
    model = models.layered(tmp_path / "gone.onnx", 5)
    open_path(tab, model)
    tab.lag(SLOW_LINK)
    with run_under_way(tab, server):
        model.unlink()
        tab.panel("Overrides")
        expect(tab.key("page_open")).to_be_attached()
    tab.click("sample_digits_cnn")
    tab.drawn()
