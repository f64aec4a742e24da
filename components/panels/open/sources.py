"""The ways to open a model or a folder: a sample, a path, an upload, or an original with its converted file."""

from pathlib import Path

import streamlit as st

import core

from ... import actions, state, text, widgets
from ...launch import enter, open_model
from ...state import slow_action
from ...text import quiet, tag
from ...work import input_setup, opening
from ...work.bench import Bench
from ...work.files import sources
from ...work.files.access import access
from ...work.files.hub import is_link, is_name
from ...work.jobs import mixed
from ...work.wording import in_app
from .. import tour
from ..side import mixed_file
from . import hub


@slow_action
def _open_sample(folder: Path) -> None:
    with st.spinner("Reading the model…"):
        enter(opening.open_sample(folder))


def _optional_path(key: str) -> Path | None:
    typed = st.session_state[key]
    return access().path(typed) if typed.strip() else None


def _optional_inputs(key: str) -> Path | None:
    inputs = _optional_path(key)
    access().require_inputs(core.InputSpec(path=str(inputs) if inputs else None))
    return inputs


def _model_path(key: str) -> Path:
    """What belongs in the Hugging Face tab is put there."""
    typed = st.session_state[key].strip()
    may_be_repository = is_name(typed) and not typed.lower().endswith(".onnx")
    if is_link(typed):
        cause = "That is a link, not a path. If it is to Hugging Face"
    elif may_be_repository and not access().path(typed).parent.exists():
        cause = f"There is no file or folder {typed}. If it is a repository"
    else:
        return access().path(typed)
    st.session_state["repo"] = typed
    raise core.InputError(f"{cause}, go to the Hugging Face tab, where it is filled in.")


@slow_action
def _open_path() -> None:
    inputs, plan = _optional_inputs("open_inputs"), _optional_path("open_plan")
    _start(open_model(_model_path("open_model")), plan, inputs, actions.REPLAYED if plan else "")


@slow_action
def _open_pair() -> None:
    inputs, converted = _optional_inputs("pair_inputs"), access().path(st.session_state["pair_mixed"])
    bench = open_model(_model_path("pair_model"))
    with st.spinner("Reading the converted file…"):
        mixed.attach(bench, converted)
    _start(bench, None, inputs, "")
    mixed_file.show_file()


def _start(bench: Bench, plan: Path | None, inputs: Path | None, done: str, *warnings: str) -> None:
    """Inputs that only lack a processor or a column wait on the Inputs page, where it can be named."""
    try:
        notes = input_setup.start_from(bench, plan, inputs)
    except core.InputError as error:
        if not error.lacks_setting:
            raise
        input_setup.start_from(bench, plan, None)
        enter(bench, "inputs")
        state.tell("warn", in_app(error))
    else:
        actions.tell_loaded("" if plan and bench.transfers.offer else done, (*notes, *warnings))
        enter(bench)


@slow_action
@sources.removed_if_refused()
def _open_upload(key: str) -> None:
    files = sources.by_name((file.name, file.getbuffer()) for file in st.session_state[key])
    widgets.renew("upload_model")  # A file that is refused would spoil the next try.
    keep = sources.keep_folder if sources.count_models(files) > 1 else sources.keep_model
    bench = open_model(keep(files))
    inputs, unused = sources.uploaded_beside(bench.model, files, bench.folder)
    left_out = [f"Not used: {', '.join(unused)}. The Inputs page takes JSON inputs and locked plans."] * bool(unused)
    _start(bench, None, inputs, "The uploaded inputs are in use." * bool(inputs), *left_out)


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
    for column, sample in zip(st.columns(len(found) or 1), found):
        with column.container(border=True, height="stretch"):
            text.show(tag("h4", sample.title), quiet(sample.description))
            st.space("stretch")
            with st.container(horizontal=True):
                if sample.folder == tour.SAMPLE:
                    st.button("Take the tour", "start_tour", None, tour.start, type="primary")
                st.button("Open this sample", f"sample_{sample.folder.name}", None, _open_sample, [sample.folder])


def own_model() -> None:
    text.show(tag("h4", "Your own model"))
    path, upload, from_hub, pair = st.tabs(["Path", "Upload", "Hugging Face", "Check a conversion"])
    with path, st.form("by_path", border=False):
        if root := access().root:
            text.show(quiet(f"Paths are confined to {root}."))
        hint = "models/encoder.onnx, or a folder such as models/whisper-tiny"
        st.text_input("Model or folder", key="open_model", placeholder=hint)
        with st.container(horizontal=True):
            st.text_input("Inputs (optional)", key="open_inputs", placeholder="text, photos, audio or tensors")
            st.text_input("Locked plan (optional)", key="open_plan", placeholder="plan.json")
        st.form_submit_button("Open", key="open_path", on_click=_open_path, type="primary")
    with upload:
        key = widgets.key_for("upload_model", lambda _: True)
        label = "The .onnx file, or all of a folder's, with any external data, configs, processor's files and inputs"
        files = st.file_uploader(label, accept_multiple_files=True, key=key)
        st.button("Open", "open_upload", None, _open_upload, [key], type="primary", disabled=not files)
    with from_hub:
        hub.render()
    with pair, st.form("by_pair", border=False):
        text.show(quiet("For an fp16 or bf16 file from another tool: see how it computes, and what is wrong with it."))
        with st.container(horizontal=True):
            st.text_input("The fp32 original", key="pair_model", placeholder="model.onnx")
            st.text_input("The converted file", key="pair_mixed", placeholder="model.fp16.onnx")
        st.text_input("Inputs (optional)", key="pair_inputs", placeholder="text, photos, audio or tensors")
        st.form_submit_button("Open both", key="open_pair", on_click=_open_pair, type="primary")
