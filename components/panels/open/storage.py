"""The Open page's list of what is kept on disk."""

import streamlit as st

from ... import state, text, widgets
from ...paging import paged
from ...text import count, quiet, tag
from ...work import storage
from ...work.files.access import access
from ...work.files.sources import as_named
from ...work.saved.store import Store, short_hash
from ...work.storage import Stored

_KINDS = {"work": "saved work", "upload": "upload", "download": "from Hugging Face", "cache": "cache"}


def delete(item: Stored) -> None:
    session = state.session()
    storage.delete(item)
    if session.bench and (session.bench.store.folder == item.folder or not session.bench.model.path.exists()):
        session.close()
    state.tell("good", f"Deleted: {item.title}. That freed {text.size(item.size)}.")


def _delete_old_runs(item: Stored) -> None:
    state.tell("good", f"Deleted {count(storage.delete_old_runs(item), 'old run')} of {item.title}.")


def _loss(item: Stored) -> str:
    if item.kind == "work":
        return "Its overrides, runs and plans go for good. The model's file stays."
    if item.used_by:
        return f"The work on {item.used_by[0].label} needs it, and cannot go on until you bring it again."
    return "It is made again when it is needed." if item.kind == "cache" else "No saved work needs it."


def _row(item: Stored) -> None:
    key = short_hash(str(item.folder))
    runs = len(Store(item.folder.name).run_numbers()) if item.kind == "work" else 0
    details = [_KINDS[item.kind], text.size(item.size)]
    if item.kind == "work":
        details += [count(runs, "run"), text.ago(item.used_by[0].time)]
    elif item.used_by:
        details.append(f"used by {', '.join(work.label for work in item.used_by[:3])}")
    model = as_named(item.used_by[0].model) if item.used_by else ""
    text.show(tag("b", item.title, title=model), quiet(" · ".join(details)))
    with st.popover("Delete…", key=f"deleting_{key}_{runs}"):
        if runs > 1:
            widgets.button("Delete its old runs", f"delete_runs_{key}", _delete_old_runs, item, size="medium")
            text.show(quiet("The plan and the latest run stay."))
        label = "Delete all of it" if runs > 1 else "Delete it"
        widgets.button(label, f"delete_{key}", delete, item, size="medium")
        text.show(quiet(_loss(item)))


def render() -> None:
    box = st.expander("Stored on this machine", key="stored", on_change="rerun")
    if not box.open:  # Adding up the sizes takes a while.
        return
    with box:
        items = [item for item in storage.listed() if all(access().allows(work.model) for work in item.used_by)]
        total = text.size(sum(item.size for item in items))
        text.show(quiet(f"{total} in all. Caches keep to a size limit; the rest stays until you delete it."))
        for _, item, rows in paged(items, "stored_page"):
            with rows, widgets.row():
                _row(item)
