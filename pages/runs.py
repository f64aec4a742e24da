"""Every run in depth: its error, its speed, and how it stands against the others."""

import streamlit as st

from components import shell
from components.panels import accuracy, history, result, speed

with shell.page("runs") as bench:
    if run := history.choose_run(bench):
        tabs = st.tabs(["Error", "Speed", "History"], key="runs_tab", on_change="rerun")
        for tab, panel in zip(tabs, (accuracy, speed, history)):
            if tab.open:
                with tab:
                    panel.render(bench, run)
    else:
        result.invitation(bench)
