"""What the server was started with: the files to open, and those that visitors may use."""

from pathlib import Path

import streamlit as st

import core

from .work import carrying, mixed, opening
from .work.access import access, launch_options
from .work.activity import Outcome
from .work.bench import Bench
from .work.wording import in_app


def permits(path: str) -> bool:
    return access().allows(path)


@st.cache_resource(show_spinner=False)
def _apply_once(
    key: str, _bench: Bench, plan: Path | None, inputs: Path | None, transfer: bool, file: Path | None
) -> None:
    """Once a server, so that a reload does not undo what the user did since."""
    opening.start_from(_bench, None if transfer else plan, inputs)
    if plan and transfer:
        carrying.offer(_bench, plan, plan.name)
        carrying.accept(_bench)
    if file:
        mixed.attach(_bench, file)


def named_bench() -> Bench | None:
    """The bench of the model on the command line. Bad inputs or a bad plan leave it open, with a message."""
    named = launch_options()
    if not named.model:
        return None
    bench = opening.open_path(named.model)
    try:
        _apply_once(str(bench.store.folder), bench, named.plan, named.inputs, named.transfer, named.mixed)
    except core.InputError as error:
        bench.outcome = Outcome("open", "bad", in_app(error))
    return bench


def has_model() -> bool:
    return bool(launch_options().model)
