"""The Open page's Hugging Face tab: a repository's ONNX files, and the download of one or of all."""

from typing import Any

import streamlit as st

from ... import launch, state, text, widgets
from ...paging import paged
from ...text import quiet, tag
from ...work.files import hub
from ..strip import POLL_SECONDS


def _download(place: hub.HubPath | hub.HubFolder) -> None:
    session = state.session()
    session.fetch, session.awaits_fetch = hub.Fetch(place), True


@state.slow_action
def _take(fetch: hub.Fetch) -> None:
    state.session().fetch = None
    launch.enter(launch.open_model(fetch.path.result()))


@state.slow_action
def _look_up() -> None:
    """A link to one file downloads it. Anything else lists what there is."""
    session = state.session()
    session.hub_files, session.hub_folder = {}, None
    if not st.session_state["repo"].strip():
        state.tell("info", "Type a repository's name, or paste a link to it, first.")
    elif (place := hub.parse(st.session_state["repo"])).is_model:
        _download(place)
    else:
        with st.spinner("Asking Hugging Face…"):
            session.hub_files, session.hub_folder = hub.look_up(place)


def _cancel() -> None:
    session = state.session()
    if fetch := session.fetch:
        fetch.cancel()
        session.fetch = None
        state.tell("info", "The download was cancelled.")


@st.fragment(run_every=POLL_SECONDS)
def _progress() -> None:
    session = state.session()
    fetch, session.awaits_fetch = session.fetch, True
    if fetch is None or fetch.path.done():
        st.rerun()
    with widgets.row():
        st.html(text.progress(f"Downloading {fetch.message}", fetch.fraction))
        widgets.button("Cancel", "cancel_download", _cancel)


def _folder(folder: hub.HubFolder) -> None:
    whole = tag("code", folder.place.path) if folder.place.path else "repository"
    size = text.size(sum(folder.files.values()))
    about = (
        f"{text.count(len(folder.models), 'fp32 model')} with the configs and the processor. It exports as a folder."
    )
    with widgets.row():
        text.show(tag("b", "The whole ", whole), tag("span.dim", f" {size}"), quiet(about))
        widgets.button("Download and open", "hub_folder", _download, folder, primary=folder.has_config, size="medium")
    text.show(tag("h5", "Or one file"))


def _files(files: dict[hub.HubPath, int], folder: hub.HubFolder | None) -> None:
    if folder:
        _folder(folder)
    for at, (place, size), rows in paged(list(files.items()), "hub_page"):
        with rows, widgets.row():
            caution = place.looks_converted and " · by its name, already converted or quantised"
            text.show(tag("code", place.path), tag("span.dim", f" {text.size(size)}", caution))
            is_best = at == 0 and not caution and not (folder and folder.has_config)
            widgets.button("Download and open", f"hub_file_{at}", _download, place, primary=is_best, size="medium")


def render() -> None:
    session = state.session()
    fetch = session.fetch
    if fetch and fetch.path.done() and session.awaits_fetch:
        _take(fetch)
        if session.goto:
            st.rerun()
    with st.form("by_hub", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        label = "Repository, or a link to it or to one of its files"
        st.text_input(label, key="repo", placeholder="Xenova/all-MiniLM-L6-v2")
        kind: Any = "secondary" if session.hub_files else "primary"
        is_fetching = bool(session.fetch and not session.fetch.path.done())
        st.form_submit_button("Look it up", key="open_hub", on_click=_look_up, type=kind, disabled=is_fetching)
    if session.fetch and session.fetch.path.done():  # It ended while the user was on another page.
        text.show(quiet("The download of ", tag("code", session.fetch.name), " has ended."))
        st.button("Open it", "open_download", None, _take, [session.fetch], type="primary")
    elif session.fetch:
        _progress()
    elif session.hub_files:
        _files(session.hub_files, session.hub_folder)
    else:
        text.show(quiet("Its tokenizer or image processor comes along, so that you can give it text or photos."))
