"""The pages, and the links between them."""

from pathlib import Path

import streamlit as st

ROOT = Path(__file__).resolve().parents[1]
PAGES = ("open", "inputs", "graph", "nodes", "runs", "tune", "export")


def script(page: str) -> Path:
    return ROOT / "pages" / f"{page}.py"


def route() -> st.Page:
    """Declare the pages, and return the one that the address names."""
    st.session_state["routed"] = True
    # No icons: Streamlit would fetch a page's icon from Google, for the browser's tab.
    pages = [st.Page(script(name), title=name.title()) for name in PAGES]
    start = st.Page(script("start"), title="Halfwise", default=True, visibility="hidden")
    return st.navigation([start, *pages], position="top")


def ensure_routed() -> None:
    """After a restart, Streamlit runs a deep-linked file of pages/ without app.py. This sends it through app.py."""
    if "routed" not in st.session_state:
        route()
        st.rerun()
