"""The settings for large models and long searches: a cluster or local workers, memory, and blame's time."""

import streamlit as st

from ... import state, text, widgets
from ...text import quiet
from ...work.bench import Bench
from ...work.jobs import resources, worker


def place() -> str:
    """Where jobs run, worded to follow a device's name."""
    chosen = resources.current()
    return " on a cluster" if chosen.cluster else f", {chosen.jobs} workers" if chosen.jobs > 1 else ""


def _apply() -> None:
    typed = st.session_state
    resources.choose(typed["resources_jobs"], typed["resources_cluster"], typed["resources_memory"])
    worker.device_search.cache_clear()
    state.tell("info", "Saved, for all models. Settings shows under Device what can be reached.")


def settings(bench: Bench) -> None:
    chosen, is_fixed = resources.current(), resources.are_fixed()
    with st.expander("Large models and long searches"):
        with st.form("resources", border=False):
            st.text_input(
                "Dask cluster",
                chosen.cluster,
                key="resources_cluster",
                placeholder="tcp://HOST:8786",
                help="Its workers get the model and the inputs, and it can run code here. Use only one that you trust.",
                disabled=is_fixed,
            )
            with st.container(horizontal=True, wrap=False):
                about = "Processes on this machine, one to a GPU where there are several."
                st.number_input(
                    "Local workers", 1, 256, chosen.jobs, key="resources_jobs", help=about, disabled=is_fixed
                )
                st.text_input(
                    "Memory limit",
                    chosen.memory,
                    key="resources_memory",
                    placeholder="such as 8GB",
                    help="A larger model is emulated a segment at a time. By default it is half of what is free.",
                    disabled=is_fixed,
                )
            widgets.submit("Apply", "apply_resources", _apply, disabled=is_fixed)
        if is_fixed:
            text.show(quiet("This server takes these from halfwise ui's --cluster, --jobs and --memory."))
        widgets.number_input(
            "Seconds for finding the cause",
            "blame_budget",
            int(bench.work.blame_budget or 0),
            lambda seconds: bench.document.configure(blame_budget=seconds or None),
            min_value=0,
            step=30,
            help="After that the ranking stays as coarse as it is. 0 is no limit.",
        )
