"""Time the workbench in Chromium: python -m benchmarks.app_speed [MODEL.onnx ...]

A generated model of 50,000 nodes is always included. Each model gets a new server and a new browser profile.

- first graph: from pressing Open to the coloured drawing, less the time that reading the file takes
  (`open_model`, timed apart). It includes deciding the plan, and loading Netron.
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


def measure(path: Path, data: Path) -> str:
    core.open_model(path)  # Leaves the imports out of the next call.
    start = time.perf_counter()
    model = core.open_model(path)
    reading = time.perf_counter() - start
    with Server(data) as server, chromium() as browser:
        tab = Tab(browser, server.url).open("open")
        tab.key("open_model").locator("input").fill(str(path.resolve()))
        tab.page.wait_for_load_state("networkidle")
        start = time.perf_counter()
        tab.click("open_path")
        # Waiting on the frame's own clock: an assertion would look too seldom.
        inside = tab.page.locator(".st-key-viewer iframe").element_handle().content_frame()
        assert inside is not None
        inside.wait_for_function("() => document.documentElement.dataset.state === 'ready'")
        first = time.perf_counter() - start - reading
        drawn = tab.graph.locator("[data-node]").count()

        node = tab.node(tab.graph.locator('[data-shade="follow"]').first.get_attribute("data-id") or "")
        node.locator(".node-item-type").first.click()
        expect(tab.side.locator(".inspector")).to_be_visible()
        times = []
        for turn in range(OVERRIDES):
            tab.idle()
            times.append(node.evaluate(_TIMED_KEY, ["a", "always"] if turn % 2 else ["n", "never"]))
    nodes = len(core.resolve(model).graph_nodes)
    return (
        f"| {path.parent.name} | {nodes:,} | {drawn:,} | {reading:.2f} | {first:.2f} "
        f"| {statistics.median(times):.2f} | {max(times):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    paths = parser.parse_args().models
    print("| model | nodes | drawn | read, s | first graph, s | override: median, s | slowest, s |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        paths.append(models.layered(Path(folder) / "generated" / "model.onnx", 10_000))
        for at, path in enumerate(paths):
            print(measure(path, Path(folder) / f"data{at}"), flush=True)


if __name__ == "__main__":
    main()
