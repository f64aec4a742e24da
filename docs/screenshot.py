"""Make the README's screenshot from the running app: python -m docs.screenshot"""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.app.driver import Server, Tab, chromium

IMAGE = Path(__file__).parent / "images" / "workbench.png"


def main() -> None:
    """The overflowing sample, forced low, run and blamed."""
    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, chromium() as browser:
        tab = Tab(browser, server).open()
        tab.click("sample_overflow_transformer")
        tab.drawn()
        tab.idle()
        tab.panel("Overrides")
        tab.click("force_low")
        expect(tab.notice).to_contain_text("Every node")
        tab.click("run")
        tab.click("find_cause")
        tab.click("show_1")
        expect(tab.graph.locator(".picked").first).to_be_in_viewport()
        tab.idle()
        tab.page.mouse.move(0, 0)
        IMAGE.parent.mkdir(exist_ok=True)
        tab.page.screenshot(path=IMAGE, animations="disabled")


if __name__ == "__main__":
    main()
