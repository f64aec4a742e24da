"""The graph, with all that is needed to override, run and see the result beside it."""

import streamlit as st

from components import shell
from components.graph import toolbar, viewer
from components.panels.side import side_panel

with shell.page("graph") as bench, st.container(horizontal=True, wrap=False, key="split"):
    viewer.catch_up()  # Events whose own run a newer click ended.
    with st.container(key="stage"):
        toolbar.render(bench)
        viewer.render(bench)
    with st.container(key="side"):
        extra = ["Transfer"] * bool(bench.transfers.offer) + ["File"] * bool(bench.work.mixed)
        side_panel.render(bench, ("Node", "Result", "Blame", "Overrides", "Fusion", *extra))
