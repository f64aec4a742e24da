"""A real server and a real Chromium, for the browser tests, the timings and the screenshot."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import BrowserContext, Error, Locator, Page, Request, expect, sync_playwright

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 90  # Seconds. Only a failure waits this long.
_BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")  # The lightest first.
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-gpu"]
# Netron replaces `eval`, which Playwright needs.
_KEEP_EVAL = "{ const kept = eval; Object.defineProperty(window, 'eval', { get: () => kept, set() {} }); }"
_LAG = """(delay) => {
  const send = WebSocket.prototype.send;
  WebSocket.prototype.send = function (data) {
    const copy = data.slice();
    setTimeout(() => send.call(this, copy), delay);
  };
}"""
_STALL = """() => {
  const send = WebSocket.prototype.send, held = [];
  WebSocket.prototype.send = function (data) { held.push([this, data.slice()]); };
  return {
    held,
    async end() {
      // Streamlit sends a click from a timer, so let the pending ones fire.
      await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
      WebSocket.prototype.send = send;
      held.forEach(([socket, data]) => socket.send(data));
    },
  };
}"""


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The condition never held.")
        time.sleep(0.02)


def health(url: str) -> bytes | None:
    """Streamlit's answer once it is ready for a browser, and None until then."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/_stcore/health") as answer:
            return answer.read()
    except OSError:
        return None


class Server:
    """`streamlit run app.py`, from another working directory, with its saved work in `data`.

    `link` is the one that it printed, with its token.
    """

    def __init__(self, data: Path, *arguments: str | Path) -> None:
        self.data, self.arguments = data, arguments
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = data / "server.log"

    def start(self, *command: str | Path, environment: Mapping[str, str] = os.environ) -> "Server":
        """`command` is another way to start it, on `port`."""
        self.data.mkdir(parents=True, exist_ok=True)
        streamlit = sys.executable, "-m", "streamlit", "run", ROOT / "app.py", "--server.headless=true"
        with self.log.open("ab") as log:
            earlier = log.tell()
            self.process = subprocess.Popen(
                [*(command or (*streamlit, f"--server.port={self.port}", "--")), *self.arguments],
                cwd=self.data,
                env={**environment, "HALFWISE_DATA_DIR": str(self.data)},
                stdout=log,
                stderr=log,
            )
        wait_for(self._answers)
        (self.link,) = re.findall(r"http://\S+", self.log.read_bytes()[earlier:].decode())
        return self

    def _answers(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"The server stopped:\n{self.log.read_text()}")
        return health(self.url) is not None

    def children(self) -> list[int]:
        listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True).stdout
        return [int(pid) for pid, parent in map(str.split, listed.splitlines()) if int(parent) == self.process.pid]

    @contextmanager
    def jobs_held(self) -> Iterator[None]:
        """The worker stands still meanwhile, so a job that starts stays under way."""

        def send(number: int) -> None:
            for pid in self.children():
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def kill(self) -> None:
        """With no chance to tidy up. The worker ends when its pipe closes."""
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> "Server":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


@contextmanager
def chromium(size: tuple[int, int] = (1366, 768), *, economical: bool = False) -> Iterator[BrowserContext]:
    """The one that HALFWISE_CHROMIUM names, else one on PATH, else Playwright's own.

    `economical` paints the same layout with a quarter of the pixels, so it is wrong for a timing or a screenshot.
    """
    found = (os.environ.get("HALFWISE_CHROMIUM"), *map(shutil.which, _BROWSERS))
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=next(filter(None, found), None), args=_QUIET)
        try:
            context = browser.new_context(
                viewport={"width": size[0], "height": size[1]},
                device_scale_factor=0.5 if economical else 1,
                reduced_motion="reduce" if economical else None,
            )
            context.set_default_timeout(PATIENCE * 1000)
            context.add_init_script(_KEEP_EVAL)
            yield context
        finally:
            browser.close()


class Tab:
    """One browser tab on the workbench. It records requests that leave the server, and script errors."""

    def __init__(
        self, browser: BrowserContext, server: Server, *, signed_in: bool = True, page: Page | None = None
    ) -> None:
        self.url = server.url
        if signed_in:
            browser.request.get(server.link)
        self.page: Page = page or browser.new_page()
        self.outside: list[str] = []
        self.errors: list[str] = []
        self.page.on("request", self._note_request)
        self.page.on("pageerror", self._note_error)
        self.graph = self.page.frame_locator(".st-key-viewer iframe")
        self.strip = self.key("strip")
        self.side = self.key("side")
        self.notice = self.page.locator(".hw.notice")

    def _note_request(self, request: Request) -> None:
        if not request.url.startswith((self.url, f"blob:{self.url}", "data:")):
            self.outside.append(request.url)

    def _note_error(self, error: Error) -> None:
        self.errors.append(error.message)

    def release(self, running: Server) -> None:
        """Leave the workbench, and keep the page for another `Tab`. On the same site, it keeps its process too."""
        self.page.remove_listener("request", self._note_request)
        self.page.remove_listener("pageerror", self._note_error)
        self.page.unroute_all()
        self.page.goto(f"{running.url}/_stcore/health")
        self.page.evaluate("() => { sessionStorage.clear(); localStorage.clear(); }")

    def open(self, path: str = "") -> "Tab":
        self.page.goto(f"{self.url}/{path}")
        return self

    def lag(self, seconds: float) -> None:
        """From now on, what the tab says reaches the server late, as through a distant tunnel."""
        self.page.evaluate(_LAG, seconds * 1000)

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """What the tab says meanwhile reaches the server all at once, at the end."""
        stall = self.page.evaluate_handle(_STALL)
        yield
        self.page.wait_for_function("(stall) => stall.held.length", arg=stall)
        stall.evaluate("(stall) => stall.end()")

    def key(self, key: str) -> Locator:
        return self.page.locator(f'.st-key-{key}, [class*="st-key-{key}--"]')

    def click(self, key: str) -> None:
        self.key(key).locator("button:visible").first.click()

    def fill(self, key: str, value: str) -> None:
        field = self.key(key).locator("input").last
        field.fill(value)
        field.press("Enter")

    def visit(self, page: str) -> None:
        self.page.get_by_test_id("stHeader").get_by_role("link", name=page).click()
        self.key(f"page_{page.lower()}").wait_for(state="attached")

    def panel(self, name: str) -> None:
        self.page.get_by_role("tab", name=name, exact=True).last.click()

    def drawn(self) -> None:
        # Not `expect`: after each failed try, it takes an accessibility snapshot of the whole graph.
        self.graph.locator('html[data-state="ready"]').wait_for(state="attached")

    def idle(self) -> None:
        """Wait until no job is running."""
        self.key("run").wait_for()
        self.page.locator('[data-testid="stApp"][data-test-script-state="notRunning"]').wait_for(state="attached")

    def node(self, node_id: str) -> Locator:
        quoted = node_id.replace("\\", "\\\\").replace('"', '\\"')
        return self.graph.locator(f'[data-id="{quoted}"]')

    def pick(self, node_id: str, *, shift: bool = False) -> None:
        self.node(node_id).locator(".node-item-type").first.click(modifiers=["Shift"] if shift else None)

    def download(self, key: str, folder: Path) -> Path:
        with self.page.expect_download() as started:
            self.click(key)
        path = folder / started.value.suggested_filename
        started.value.save_as(path)
        return path
