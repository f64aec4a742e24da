"""The data that the model is measured on, and a locked plan or a converted file to start from."""

import streamlit as st

import core
from components import shell
from components.panels import inputs, mixed_file

with shell.page("inputs") as bench:
    needs = core.input_needs(bench.model)
    left, right = st.columns([3, 2], gap="medium")
    with left:
        inputs.choose(bench, needs)
    with right:
        inputs.preview(bench)
        inputs.interface(bench)
        inputs.holdout(bench, needs)
        inputs.locked_plan()
        mixed_file.chooser()
