"""Choose a model: a sample, recent work, a path, an upload or a Hugging Face file."""

import streamlit as st

from components import shell
from components.panels import sources, storage

with shell.frame("open"):
    sources.welcome()
    sources.samples()
    own, recent = st.columns([3, 2], gap="medium")
    with own:
        sources.own_model()
    with recent:
        sources.recent_work()
        storage.render()
