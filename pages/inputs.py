"""The data that the model is measured on, and a locked plan or a converted file to start from."""

import streamlit as st

import core
from components import shell
from components.panels.inputs import input_page
from components.panels.side import mixed_file

with shell.page("inputs") as bench:
    needs = core.input_needs(bench.inputs.model)
    left, right = st.columns([3, 2], gap="medium")
    with left:
        input_page.choose(bench, needs)
    with right:
        input_page.preview(bench)
        input_page.interface(bench)
        if bench.inputs.are_taken:
            input_page.holdout(bench, needs)
        input_page.locked_plan(bench)
        if not bench.folder:
            mixed_file.chooser()
