"""Choose a model: a sample, recent work, a path, an upload or a Hugging Face file."""

import streamlit as st

from components import shell
from components.panels.open import recent, sources, storage

with shell.frame("open"):
    sources.welcome()
    sources.samples()
    own, saved = st.columns([3, 2], gap="medium")
    with own:
        sources.own_model()
    with saved:
        recent.render()
        storage.render()
