"""The pages, and the links between them."""

from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import streamlit as st

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("open", "inputs", "graph", "nodes", "outputs", "runs", "tune", "export")
# Streamlit loads a link's code on demand, so the link may come after the script.
_FOLLOW = """(function follow() {
  const box = document.querySelector('.st-key-leaving'), link = box?.querySelector('a');
  if (link) link.click(); else if (box) setTimeout(follow, 10);
})();"""


class _Leaving(BaseException):
    """Ends a page as a finished run. `st.stop` would keep its fragments, for a late poll to draw into nothing."""


def script(page: str) -> Path:
    return ROOT / "pages" / f"{page}.py"


def _route() -> st.Page:
    """Declare the pages, and return the one that the address names."""
    st.session_state["routed"] = True
    # No icons: Streamlit would fetch a page's icon from Google, for the browser's tab.
    pages = [st.Page(script(name), title=name.title()) for name in PAGES]
    start = st.Page(script("start"), title="Halfwise", default=True, visibility="hidden")
    return st.navigation([start, *pages], position="top")


def run() -> None:
    st.logo(str(ROOT / "components" / "logo.svg"), size="large")  # If pages set it, it vanishes between them.
    with suppress(_Leaving):
        _route().run()


def switch(page: str, work: str | None, *, polled: bool) -> NoReturn:
    """Leave this page. If the tab may be polling it, the browser must be the one to leave.

    Streamlit stops a tab's polls only when a link is followed. After `st.switch_page`, a poll that is on its way
    still names the old page, and the answer to it blanks the new one.
    """
    query = {"work": work} if work else None
    if not polled:
        st.switch_page(script(page), query_params=query)
    with st.container(key="leaving"):
        st.page_link(script(page), label=f"Go to {page.title()}", query_params=query)
        st.html(f"<script>{_FOLLOW}</script>", unsafe_allow_javascript=True)
    raise _Leaving


def ensure_routed() -> None:
    """After a restart, Streamlit runs a deep-linked file of pages/ without app.py. This sends it through app.py."""
    if "routed" not in st.session_state:
        _route()
        st.rerun()
