"""fp32 beside mixed, example by example, in the user's own terms."""

import streamlit as st

from components import shell
from components.panels import outputs, result

with shell.page("outputs") as bench:
    if run := bench.runs.shown():
        left, right = st.columns([1, 2], gap="medium")
        with left:
            outputs.overview(bench, run)
        with right:
            outputs.example(bench, run)
    else:
        result.invitation(bench)
