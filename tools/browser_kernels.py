"""Prints `core/targets/browser_kernels.json`, given the folder of the onnxruntime-web package. Run `make kernels`.

This loads the one-node models of `webgpu_kernels` in each build, in headless Chromium, and lists those that fare worse
there than on the native plugin. No shader runs, so Chromium's software adapter will do, though it has no fp16.
"""

import base64
import contextlib
import functools
import json
import re
import shutil
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path
from typing import Any, get_args

from playwright.sync_api import Browser, sync_playwright

from core.runtime.devices.plugins import WEBGPU
from core.targets.browsers import BUILDS, Lack
from core.targets.kernels import Placement
from tests import software_vulkan
from tools.cuda_kernels import DOMAINS, merged
from tools.webgpu_kernels import all_schemas, bindings, one_node, open_on_gpu

BEST_FIRST = get_args(Placement)
NO_KERNEL = re.compile(
    "Provider type for .* is not set|Could not find an implementation|No Op registered|is not a registered function"
)
CHROMIUM = ["--enable-unsafe-webgpu", "--disable-background-networking", "--disable-component-update"]
# Each model's error, or "" if it loads.
LOAD = """async ([bundle, models]) => {
  const ort = await import(bundle);
  ort.env.logLevel = 'fatal';
  const errors = [];
  for (const model of models) {
    try {
      const session = await ort.InferenceSession.create(Uint8Array.from(atob(model), (c) => c.charCodeAt(0)), {
        executionProviders: ['webgpu'],
        graphOptimizationLevel: 'disabled',
        logSeverityLevel: 4,
        extra: { session: { disable_cpu_ep_fallback: '1' } },
      });
      // The first is kept, or the provider would ask for a new device each time.
      if (errors.includes('')) await session.release();
      errors.push('');
    } catch (error) {
      errors.push(String(error));
    }
  }
  return errors;
}"""


def placement(error: str) -> Placement:
    """Any other error is about the model's made-up attributes, and says nothing against the provider."""
    return "nowhere" if NO_KERNEL.search(error) else "cpu" if "fallback to CPU EP" in error else "gpu"


@functools.cache
def on_plugin(model: bytes) -> Placement:
    try:
        open_on_gpu(model)
    except Exception as error:  # The runtime's errors share no base class.
        return placement(str(error))
    return "gpu"


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextlib.contextmanager
def served(folder: Path) -> Iterator[str]:
    """WebGPU needs a secure context, which loopback is."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def in_browser(browser: Browser, address: str, bundle: str, models: list[bytes]) -> list[Placement]:
    with browser.new_page() as page:
        page.goto(address)
        errors = page.evaluate(LOAD, [bundle, [base64.b64encode(model).decode() for model in models]])
    if "" not in errors:
        raise SystemExit(f"{bundle} loaded no model on WebGPU: {errors[0]}")
    return list(map(placement, errors))


def rows(by_version: dict[int, list[dict[str, str]]]) -> Iterator[list[Any]]:
    """An op's first version, last version and types. Consecutive versions with the same types share a row."""
    open_rows: dict[str, list[Any]] = {}
    for version, bounds in by_version.items():
        before, open_rows = open_rows, {}
        for kernel in merged(merged([{name: frozenset([one]) for name, one in bound.items()} for bound in bounds])):
            types = {name: " ".join(sorted(kernel[name])) for name in sorted(kernel)}
            row = open_rows[str(types)] = before.get(str(types), [version, version, types])
            row[1] = version
            if row[0] == version:
                yield row


def lacks(cases: list[tuple[Any, dict[str, str], bytes]], placements: list[Placement], lack: Lack) -> str:
    """As JSON, the cases that have this placement in the browser, and a better one on the plugin."""
    found: dict[str, dict[int, list[dict[str, str]]]] = defaultdict(dict)
    for (schema, bound, model), place in zip(cases, placements):
        bounds = found[DOMAINS[schema.domain] + schema.name].setdefault(schema.since_version, [])
        if place == lack and BEST_FIRST.index(on_plugin(model)) < BEST_FIRST.index(lack):
            bounds.append(bound)
    table = {op: list(rows(by_version)) for op, by_version in found.items()}
    lines = ",".join(f"\n   {json.dumps(op)}: {json.dumps(listed)}" for op, listed in table.items() if listed)
    return f'  "{lack}": {{{lines}\n  }}'


def main(folder: Path) -> None:
    package = json.loads((folder / "package.json").read_text(encoding="utf-8"))
    cases = [(schema, bound, one_node(schema, bound)) for schema in all_schemas() for bound in bindings(schema)]
    executable = next(filter(None, map(shutil.which, ("chromium-headless-shell", "chromium"))), None)
    with served(folder) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM)
        bundles = {build: package["exports"][build.replace(package["name"], ".")]["import"] for build in BUILDS}
        models = [model for *_, model in cases]
        found = {build: in_browser(browser, address, bundles[build]["default"], models) for build in BUILDS}
    software_vulkan.activate()
    blocks = [f' "version": "{package["version"]}"', f' "{WEBGPU.package}": "{metadata.version(WEBGPU.package)}"']
    for build, placements in found.items():
        tables = ",\n".join(lacks(cases, placements, lack) for lack in get_args(Lack))
        blocks.append(f' "{build}": {{\n{tables}\n }}')
    print("{\n" + ",\n".join(blocks) + "\n}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
