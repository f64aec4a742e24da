"""The plan as a table. It shares the graph's selection."""

import streamlit as st

from components import shell
from components.panels import node_table
from components.panels.side import side_panel

with shell.page("nodes") as bench, st.container(horizontal=True, wrap=False, key="split"):
    with st.container(key="stage"):
        node_table.render(bench)
    with st.container(key="side"):
        side_panel.render(bench, ("Node", "Overrides", "Fusion"))
