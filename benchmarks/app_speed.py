"""Time the workbench in Chromium: python -m benchmarks.app_speed [MODEL.onnx ...]

A generated model of 50,000 nodes is always included. Each model gets a new server and a new browser profile.

- first graph: from pressing Open to the coloured drawing, less the time that reading the file takes (`open_model`,
  timed apart). It includes deciding the plan, and loading Netron.
- cold start: with the model on the command line, from asking a new server for its page to the drawing. It includes
  the server's imports, loading Streamlit in the browser, and reading the file.
- override: from a key press in the graph to the first frame in which the node has its new colour, on the page's
  own clock. The plan is resolved and saved in between.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import expect

import core
from tests.app import models
from tests.app.driver import Server, Tab, chromium

OVERRIDES = 15
TYPING_SECONDS = 4  # The time that a user takes to type a path. The server starts its worker meanwhile.
_DRAWN = "() => document.querySelector('iframe')?.contentDocument?.documentElement?.dataset.state === 'ready'"
_TIMED_KEY = """(node, [key, shade]) => new Promise((resolve) => {
  const start = performance.now();
  const watch = new MutationObserver(() => {
    if (node.dataset.shade !== shade) return;
    watch.disconnect();
    requestAnimationFrame(() => resolve((performance.now() - start) / 1000));
  });
  watch.observe(node, { attributes: true });
  dispatchEvent(new KeyboardEvent('keydown', { key }));
})"""


def cold_start(path: Path, data: Path) -> float:
    with Server(data, path.resolve()) as server, chromium() as browser:
        tab = Tab(browser, server)
        start = time.perf_counter()
        tab.open().page.wait_for_function(_DRAWN, polling=20)
        return time.perf_counter() - start


def session(path: Path, data: Path) -> tuple[float, int, list[float]]:
    """The seconds to the first graph, the nodes drawn, and the seconds of each override."""
    with Server(data) as server, chromium() as browser:
        tab = Tab(browser, server).open("open")
        tab.key("open_model").locator("input").fill(str(path.resolve()))
        tab.page.wait_for_timeout(TYPING_SECONDS * 1000)
        start = time.perf_counter()
        tab.click("open_path")
        tab.page.wait_for_function(_DRAWN, polling=20)
        first = time.perf_counter() - start

        node = tab.node(tab.graph.locator('[data-shade^="follow"]').first.get_attribute("data-id") or "")
        node.locator(".node-item-type").first.click()
        expect(tab.side.locator(".inspector")).to_be_visible()
        times = []
        for turn in range(OVERRIDES):
            tab.idle()
            times.append(node.evaluate(_TIMED_KEY, ["a", "always"] if turn % 2 else ["n", "never"]))
        return first, tab.graph.locator("[data-node]").count(), times


def measure(path: Path, data: Path) -> str:
    core.open_model(path)  # The server will find the file cached and the library imported, so the next call does too.
    start = time.perf_counter()
    model = core.open_model(path)
    reading = time.perf_counter() - start
    first, drawn, times = session(path, data / "session")
    seconds = (reading, first - reading, cold_start(path, data / "cold"), statistics.median(times), max(times))
    counts = f"{len(core.resolve(model).graph_nodes):,} | {drawn:,}"
    return f"| {path.parent.name} | {counts} | {' | '.join(f'{value:.2f}' for value in seconds)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    paths = parser.parse_args().models
    print("| model | nodes | drawn | read, s | first graph, s | cold start, s | override: median, s | slowest, s |")
    print("|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        paths.append(models.layered(Path(folder) / "generated" / "model.onnx", 10_000))
        for at, path in enumerate(paths):
            print(measure(path, Path(folder) / f"data{at}"), flush=True)


if __name__ == "__main__":
    main()
