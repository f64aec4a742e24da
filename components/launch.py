"""Gives a tab its model: from a link, from the command line, or from the Open page."""

from pathlib import Path

import streamlit as st

import core
from core import internal

from . import state
from .work import input_setup, opening
from .work.bench import Bench
from .work.bench.queue import Outcome
from .work.files.access import access, launch_options, require_folder_in_root
from .work.jobs import mixed
from .work.saved import store
from .work.wording import in_app


def open_model(path: Path, *, for_tour: bool = False) -> Bench:
    with st.spinner("Reading the model…"):
        return opening.open_path(path, for_tour=for_tour)


def resume(key: str) -> Bench:
    """Open saved work, if this server may read its files."""
    bench = opening.find(key)
    work = bench.work if bench else opening.saved_work(key)
    if not access().allows(work.model):
        raise core.InputError("That work's model lies outside the folder that this server uses. Open another.")
    if bench and bench.folder:
        require_folder_in_root(bench.folder.path, bench.folder.files)
    bench = bench or open_model(Path(work.model), for_tour=store.Store(key).is_tour)
    if bench.store.key != key and not (bench.jobs.outcome and bench.jobs.outcome.kind == "open"):
        words = "Another model is at that work's path now. This is the work on the model that is there."
        bench.jobs.outcome = Outcome("open", "warn", words)
    return bench


def enter(bench: Bench, page: str = "graph") -> None:
    state.session().attach(bench)
    state.session().goto = page


@st.cache_resource(show_spinner=False)
def _apply_once(key: str, _bench: Bench, named: internal.LaunchOptions) -> None:
    """Once in a server's life, so that a reload does not undo what the user did since."""
    if _bench.folder and (named.transfer or named.mixed):
        raise core.InputError(
            "For a folder, the workbench takes neither --transfer nor --mixed. Name one of its files."
        )
    input_setup.start_from(_bench, None if named.transfer else named.plan, named.inputs)
    if named.plan and named.transfer:
        _bench.transfers.propose(named.plan, named.plan.name)
        _bench.transfers.accept()
    if named.mixed:
        mixed.attach(_bench, named.mixed)


def _named_bench() -> Bench | None:
    """The bench of the model on the command line. Bad inputs or a bad plan leave it open, with a message."""
    named = launch_options()
    if not named.model:
        return None
    with st.spinner("Reading the model…"):
        bench = opening.open_path(named.model)
        try:
            _apply_once(str(bench.store.folder), bench, named)
        except core.InputError as error:
            bench.jobs.outcome = Outcome("open", "bad", in_app(error))
    return bench


def find_bench(needs_model: bool) -> Bench | None:
    """The tab's own bench, else the link's, else the command line's, else the latest work if the page needs a model."""
    session = state.session()
    if key := session.bench.store.key if session.bench else st.query_params.get("work"):
        return resume(key)
    if bench := _named_bench():
        return bench
    latest = (found.key for found, work in store.recent() if access().allows(work.model) and Path(work.model).exists())
    return resume(key) if needs_model and (key := next(latest, None)) else None
