"""The workbench under Streamlit's AppTest, with the real library and worker. Use it with the fixture `headless`."""

import html
import re
import sys

from streamlit.testing.v1 import AppTest

from tests.app.driver import PATIENCE, ROOT, wait_for


class App:
    def __init__(self, page, *arguments):
        sys.argv[1:] = map(str, arguments)
        self.test = AppTest.from_file(ROOT / "app.py", default_timeout=PATIENCE)
        self.visit(page)
        # Opening a bare model starts measuring its ranges. That may have ended just after the page was drawn as busy.
        if self.bench and self.bench.inputs.synthetic and self.bench.jobs.ranges_requested:
            wait_for(lambda: not self.bench.jobs.awaits("ranges"))
            self.run()

    def visit(self, page):
        self.test.switch_page(f"pages/{page}.py")
        return self.run()

    def run(self):
        self.test.run()
        assert not self.test.exception and "unexpected" not in self.words
        return self.visit(self.session.goto) if self.session.goto else self  # A browser follows the link by itself.

    def widget(self, kind, name):
        (found,) = (widget for widget in getattr(self.test, kind) if (widget.key or "").partition("--")[0] == name)
        return found

    def click(self, key):
        (self.test.button(key=key) if "--" in key else self.widget("button", key)).click()
        return self.run()

    def type(self, key, value):
        self.widget("text_input", key).set_value(str(value))
        return self.run()

    def submit(self, button, key, value):
        self.widget("text_input", key).set_value(str(value))
        return self.click(button)

    def settle(self):
        wait_for(lambda: not self.bench.jobs.busy)
        return self.run()

    def finish(self):
        """Waits also for the jobs that a page starts when one has ended, as Export converts after its check."""
        while self.settle().bench.jobs.busy:
            pass
        return self.run()

    def panel(self, name):
        self.session.view.panel = name
        return self.run()

    @property
    def session(self):
        return self.test.session_state["halfwise"]

    @property
    def bench(self):
        return self.session.bench

    @property
    def words(self):
        bodies = [
            element.proto.body
            for element in self.test.get("html")
            if not element.proto.body.startswith(("<style", "<script"))
        ]
        return html.unescape(re.sub(r"<[^>]+>", "", " ".join(bodies)))
