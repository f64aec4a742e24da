"""Opens the files that the server was started with."""

import streamlit as st

import core
from core import internal

from .work import input_setup, opening
from .work.bench import Bench
from .work.bench.queue import Outcome
from .work.files.access import launch_options
from .work.jobs import mixed
from .work.wording import in_app


@st.cache_resource(show_spinner=False)
def _apply_once(key: str, _bench: Bench, named: internal.LaunchOptions) -> None:
    """Once in a server's life, so that a reload does not undo what the user did since."""
    input_setup.start_from(_bench, None if named.transfer else named.plan, named.inputs)
    if named.plan and named.transfer:
        _bench.transfers.propose(named.plan, named.plan.name)
        _bench.transfers.accept()
    if named.mixed:
        mixed.attach(_bench, named.mixed)


def named_bench() -> Bench | None:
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
