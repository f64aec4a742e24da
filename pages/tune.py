"""Search for the plan that keeps the least in fp32 within the bounds."""

import streamlit as st

from components import shell
from components.panels import tuning

with shell.page("tune") as bench:
    left, right = st.columns([1, 2.4], gap="medium")
    with left:
        tuning.controls(bench)
    with right:
        tuning.result(bench)
