"""The Open page's list of saved work."""

from pathlib import Path

import streamlit as st

from ... import launch, state, text, widgets
from ...paging import paged
from ...text import count, quiet, tag
from ...work import opening, storage
from ...work.files.access import access
from ...work.files.sources import as_named, is_upload
from ...work.saved import store
from ...work.saved.records import SavedWork
from ...work.saved.store import Store
from . import storage as stored

A_PAGE = 4


def _rename(saved: Store, key: str) -> None:
    name = " ".join(st.session_state[key].split())
    opening.rename(saved, name)
    st.session_state[f"more_{saved.key}"] = False
    state.tell("good", f"It is now called {name}." if name else "It goes by its model's name again.")


def _delete(saved: Store, work: SavedWork) -> None:
    stored.delete(storage.of_work(saved, work))


def _menu(saved: Store, work: SavedWork) -> None:
    key = f"name_{saved.key}"
    with st.form(f"renaming_{saved.key}", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Name", work.name, 80, key, placeholder=work.title, width=220)
        widgets.submit("Rename", f"rename_{saved.key}", _rename, saved, key)
    widgets.button("Delete this work", f"forget_{saved.key}", _delete, saved, work, size="medium")
    text.show(quiet("Its overrides, runs and plans go for good. The model's file stays."))


def _row(saved: Store, work: SavedWork, *, is_replaced: bool) -> None:
    """With `is_replaced`, another model has since been opened at its path."""
    missing = not Path(work.model).exists()
    kind = "folder" if work.choice.components else "file"
    place = text.tail(as_named(work.model), 44)
    if is_upload(work.model):
        place = f"uploaded {', '.join(work.choice.components) or as_named(work.model)}"
    overrides, runs = sum(len(part.options.overrides) for part in work.choice.parts), len(saved.run_numbers())
    done = count(overrides, "override"), count(runs, "run"), text.ago(work.time)
    away = missing and f" · the {kind} has moved: open it at its new path to go on"
    away = away or (is_replaced and f" · the {kind} at this path is another now: open a copy of this version to go on")
    text.show(
        tag("b", work.label),
        is_replaced and tag("span", " ", tag("span.chip.plain", "earlier version")),
        tag("span.dim", f" {work.about}"),
        tag("code.id", place, title=as_named(work.model)),
        quiet(" · ".join(done), away),
    )
    resume = state.slow_action(lambda: launch.enter(launch.resume(saved.key)))
    st.button("Resume", f"resume_{saved.key}", None, resume, disabled=bool(away), size="medium")
    key, about = f"more_{saved.key}", "Rename or delete"
    with st.popover("", icon=":material/edit:", help=about, key=key, on_change="rerun", size="medium"):
        _menu(saved, work)


def render() -> None:
    found = [(saved, work) for saved, work in store.recent() if access().allows(work.model)]
    hint = not found and quiet("Overrides and runs are saved as you go, and will be listed here.")
    text.show(tag("h4", "Recent work"), hint)
    latest = {work.model: saved for saved, work in reversed(found)}
    for _, (saved, work), rows in paged(found, "recent_page", A_PAGE):
        with rows, widgets.row(gap="xsmall"):
            _row(saved, work, is_replaced=latest[work.model] is not saved)
