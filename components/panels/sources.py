"""The Open page's parts."""

from collections.abc import Sequence
from pathlib import Path

import streamlit as st

import core

from .. import launch, shell, state, text
from ..state import slow_action
from ..text import count, quiet, tag
from ..wording import in_app
from ..work import mixed, opening, sources, store
from ..work.bench import Bench
from . import mixed_file

RECENT_LISTED = 6
_REPLAYED = "The locked plan is replayed as recorded, until you edit it."


def _enter(bench: Bench) -> None:
    session = state.session()
    session.take(bench)
    session.goto = "graph"


def _open(path: Path) -> Bench:
    with st.spinner("Reading the model…"):
        return opening.open_path(path)


@slow_action
def _open_sample(folder: Path) -> None:
    bench = _open(folder / "model.onnx")
    if bench.synthetic:
        opening.use_inputs(bench, opening.spec_for(bench, folder / "inputs.npz"))
        opening.use_holdout(bench, folder / "inputs_holdout.npz")
    _enter(bench)


def _optional_path(key: str) -> Path | None:
    typed = st.session_state[key]
    return launch.access().path(typed) if typed.strip() else None


def _optional_inputs(key: str) -> Path | None:
    inputs = _optional_path(key)
    launch.access().require_inputs(core.InputSpec(path=str(inputs) if inputs else None))
    return inputs


@slow_action
def _open_path() -> None:
    access, typed = launch.access(), st.session_state
    inputs, plan = _optional_inputs("open_inputs"), _optional_path("open_plan")
    _start(_open(access.path(typed["open_model"])), plan, inputs, _REPLAYED if plan else "")


@slow_action
def _open_pair() -> None:
    access, typed = launch.access(), st.session_state
    inputs, converted = _optional_inputs("pair_inputs"), access.path(typed["pair_mixed"])
    bench = _open(access.path(typed["pair_model"]))
    with st.spinner("Reading the converted file…"):
        mixed.attach(bench, converted)
    _start(bench, None, inputs, "")
    mixed_file.show_file()


def _start(bench: Bench, plan: Path | None, inputs: Path | None, done: str, *warnings: str) -> None:
    """Inputs that only lack a processor wait on the Inputs page, where one can be named."""
    try:
        notes = opening.start_from(bench, plan, inputs)
    except core.InputError as error:
        if not opening.lacks_processor(error):
            raise
        opening.start_from(bench, plan, None)
        _enter(bench)
        state.session().goto = "inputs"
        state.tell("warn", in_app(error))
    else:
        _tell("" if plan and bench.carrying else done, (*notes, *warnings))
        _enter(bench)


def replay(bench: Bench, plan: core.Plan) -> None:
    """Take a plan from a file, and pass on what reading it warned of."""
    bench.replay(plan.to_json())
    _tell(_REPLAYED, plan.warnings[:2])


def _tell(done: str, warnings: Sequence[str]) -> None:
    if done or warnings:
        state.tell("warn" if warnings else "good", " ".join((done, *map(in_app, warnings))).strip())


@slow_action
@sources.removed_if_refused()
def _open_upload() -> None:
    files = {file.name: file.getbuffer() for file in st.session_state["upload_model"]}
    bench = _open(sources.keep_model(files))
    inputs, unused = sources.uploaded_beside(bench.model, files)
    left_out = [f"Not used: {', '.join(unused)}. The Inputs page takes JSON inputs and locked plans."] * bool(unused)
    _start(bench, None, inputs, "The uploaded inputs are in use." * bool(inputs), *left_out)


@slow_action
def _open_hub() -> None:
    with st.spinner("Downloading…"):
        path = sources.download(st.session_state["repo"], st.session_state["repo_file"])
    _enter(_open(path))


@slow_action
def _resume(key: str) -> None:
    _enter(shell.resume(key))


def welcome() -> None:
    text.show(
        tag("h2", "Mixed precision for ONNX models, with a reason for every node"),
        quiet(
            "See which nodes are safe in fp16 or bf16, find the ones that break the model, "
            "and export one that you have measured."
        ),
    )


def samples() -> None:
    found = sources.samples()
    for at, (column, sample) in enumerate(zip(st.columns(len(found) or 1), found)):
        with column.container(border=True, height="stretch"):
            text.show(tag("h4", sample.title), quiet(sample.description))
            st.space("stretch")
            st.button(
                "Open this sample",
                f"sample_{sample.folder.name}",
                None,
                _open_sample,
                [sample.folder],
                type="secondary" if at else "primary",
            )


def own_model() -> None:
    text.show(tag("h4", "Your own model"))
    path, upload, hub, pair = st.tabs(["Path", "Upload", "Hugging Face", "Check a conversion"])
    with path, st.form("by_path", border=False):
        root = launch.access().root
        if root:
            text.show(quiet(f"Paths are confined to {root}."))
        st.text_input("Model", key="open_model", placeholder="models/encoder.onnx")
        with st.container(horizontal=True):
            st.text_input("Inputs (optional)", key="open_inputs", placeholder="text, photos, audio or tensors")
            st.text_input("Locked plan (optional)", key="open_plan", placeholder="plan.json")
        st.form_submit_button("Open", key="open_path", on_click=_open_path, type="primary")
    with upload:
        files = st.file_uploader(
            "The .onnx file, with its external data, its processor's files and inputs if it has any",
            accept_multiple_files=True,
            key="upload_model",
        )
        st.button("Open", "open_upload", None, _open_upload, type="primary", disabled=not files)
    with hub, st.form("by_hub", border=False):
        with st.container(horizontal=True):
            st.text_input("Repository", key="repo", placeholder="Xenova/all-MiniLM-L6-v2")
            st.text_input("File", "onnx/model.onnx", key="repo_file")
        st.form_submit_button("Download and open", key="open_hub", on_click=_open_hub, type="primary")
    with pair, st.form("by_pair", border=False):
        text.show(quiet("For an fp16 or bf16 file from another tool: see how it computes, and what is wrong with it."))
        with st.container(horizontal=True):
            st.text_input("The fp32 original", key="pair_model", placeholder="model.onnx")
            st.text_input("The converted file", key="pair_mixed", placeholder="model.fp16.onnx")
        st.text_input("Inputs (optional)", key="pair_inputs", placeholder="text, photos, audio or tensors")
        st.form_submit_button("Open both", key="open_pair", on_click=_open_pair, type="primary")


def recent_work() -> None:
    found = [(saved, work) for saved, work in store.recent() if launch.permits(work.model)][:RECENT_LISTED]
    text.show(
        tag("h4", "Recent work"),
        not found and quiet("Overrides and runs are saved as you go, and will be listed here."),
    )
    for saved, work in found:
        missing = not Path(work.model).is_file()
        details = (
            f"{count(len(work.choice.overrides), 'override')} · "
            f"{count(len(saved.run_numbers()), 'run')} · {text.ago(work.time)}"
        )
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            text.show(
                tag("b", work.title, title=work.model),
                quiet(details, missing and " · the file has moved: open it at its new path to go on"),
            )
            st.button("Resume", f"resume_{saved.key}", None, _resume, [saved.key], disabled=missing, size="medium")
