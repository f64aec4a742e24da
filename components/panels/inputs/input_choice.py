"""Taking new inputs, from whichever form they come."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import streamlit as st

import core

from ... import state, widgets
from ...text import count
from ...work import input_setup
from ...work.bench import Bench
from ...work.files.access import access
from ...work.files.sources import Files, by_name, keep_inputs, removed_if_refused

TENSOR_FILES = (".npz", ".npy", ".pb", ".json")


def extent(preview: core.Preview) -> str:
    return count(preview.count, f"{preview.provenance} " * (preview.provenance != "real") + preview.noun)


def use(spec: core.InputSpec) -> None:
    access().require_inputs(spec)
    try:
        with st.spinner("Reading the inputs…"):
            preview = input_setup.use_inputs(state.bench(), spec)
    except core.InputError as error:
        if not error.lacks_setting:
            raise
        state.tell("warn", state.explain(error))
        return
    state.tell("good", " ".join((f"Now using {extent(preview)}.", *preview.notes)))


def use_samples(path: Path) -> None:
    use(input_setup.spec_for(state.bench(), path))


def change(**fields: Any) -> None:
    use(state.bench().work.edited_inputs.model_copy(update=fields))


def beside_model(bench: Bench) -> Path | None:
    beside = Path(bench.work.model).with_name("inputs.npz")
    return beside if not bench.folder and beside.is_file() and access().allows(str(beside)) else None


def path_form(
    label: str, name: str, take: Callable[[Path], None], button: str = "Use", key: str = "", **options: Any
) -> None:
    """A field for a path, which `take` gets if this server allows it. `key` is the button's."""
    with st.form(f"{name}_by_path", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input(label, key=f"{name}_path", **options)
        widgets.submit(button, key or f"use_{name}", lambda: take(access().path(st.session_state[f"{name}_path"])))


def uploader(
    label: str,
    name: str,
    suffixes: Sequence[str] | None,
    take: Callable[[Path], None],
    store: Callable[[Files], Path] = keep_inputs,
    **options: Any,
) -> None:
    """It empties after each upload, so that a file that was refused does not spoil the next."""
    key = widgets.key_for(name, lambda files: not files)

    @state.action
    @removed_if_refused()
    def keep() -> None:
        if files := by_name((file.name, file.getbuffer()) for file in st.session_state[key]):
            take(store(files))

    st.file_uploader(label, suffixes, True, key, on_change=keep, **options)
