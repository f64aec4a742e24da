"""The journeys run in Chromium against a real server. Each file has one of each, so files can run side by side.

A server keeps its saved work by the model's content. So within a file, no two journeys may change the same model.
"""

import pytest

from tests.app.driver import Server, Tab, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium(economical=True) as started:
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as started:
        yield started


@pytest.fixture
def new_tab(browser, server):
    """No tab may ask another host for anything or raise a script error, and the server may log no traceback.

    A journey's first tab takes over the window of the one before, whose process has compiled the scripts already.
    """
    tabs, logged = [], len(server.log.read_text())

    def make(on=server):
        tabs.append(Tab(browser, on, page=None if tabs else next(iter(browser.pages), None)))
        return tabs[-1]

    yield make
    for tab in tabs[1:]:
        tab.page.close()
    if tabs:
        tabs[0].release(server)
    assert [(tab.outside, tab.errors) for tab in tabs] == [([], [])] * len(tabs)
    assert "Traceback" not in server.log.read_text()[logged:]


@pytest.fixture
def tab(new_tab):
    return new_tab()
