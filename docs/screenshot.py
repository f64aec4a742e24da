"""Make the README's screenshot from the running app: python -m docs.screenshot"""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.app.driver import Server, Tab, chromium

IMAGE = Path(__file__).parent / "images" / "workbench.png"
TEXTS = Path(__file__).parents[1] / "benchmarks" / "texts" / "unseen.txt"


def main() -> None:
    """MiniLM from Hugging Face, after a run on a few model-written texts."""
    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, chromium((1440, 860)) as browser:
        tab = Tab(browser, server).open("open")
        tab.panel("Hugging Face")
        tab.fill("repo", "Xenova/all-MiniLM-L6-v2")
        tab.click("hub_file_0")
        tab.drawn()
        tab.visit("Inputs")
        tab.key("typed_text").locator("textarea").fill(TEXTS.read_text(encoding="utf-8"))
        tab.click("use_text")
        expect(tab.strip).to_contain_text("Real inputs")
        tab.visit("Graph")
        tab.drawn()
        tab.idle()
        tab.click("run")
        expect(tab.key("side_latency")).to_contain_text("ms a run")
        tab.idle()
        tab.page.mouse.move(0, 0)
        IMAGE.parent.mkdir(exist_ok=True)
        tab.page.screenshot(path=IMAGE, animations="disabled")


if __name__ == "__main__":
    main()
