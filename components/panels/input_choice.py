"""Taking new inputs, from whichever form they come."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import streamlit as st

import core

from .. import bound, launch, state
from ..state import action
from ..text import count
from ..work import opening
from ..work.sources import Files, by_name, keep_inputs, removed_if_refused

TENSOR_FILES = (".npz", ".npy", ".pb", ".json")


def extent(preview: core.Preview) -> str:
    return count(preview.count, f"{preview.provenance} " * (preview.provenance != "real") + preview.noun)


def use(spec: core.InputSpec) -> None:
    launch.access().require_inputs(spec)
    try:
        with st.spinner("Reading the inputs…"):
            preview = opening.use_inputs(state.bench(), spec)
    except core.InputError as error:
        if not error.lacks_setting:
            raise
        state.tell("warn", state.explain(error))
        return
    state.tell("good", " ".join((f"Now using {extent(preview)}.", *preview.notes)))


def use_samples(path: Path) -> None:
    use(opening.spec_for(state.bench(), path))


def change(**fields: Any) -> None:
    use(state.bench().offered.model_copy(update=fields))


def uploader(
    label: str,
    name: str,
    suffixes: Sequence[str] | None,
    take: Callable[[Path], None],
    store: Callable[[Files], Path] = keep_inputs,
    **options: Any,
) -> None:
    """It empties after each upload, so that a file that was refused does not spoil the next."""
    key = bound.key_for(name, lambda files: not files)

    @action
    @removed_if_refused()
    def keep() -> None:
        if files := by_name((file.name, file.getbuffer()) for file in st.session_state[key]):
            take(store(files))

    st.file_uploader(label, suffixes, True, key, on_change=keep, **options)
