"""The sections of the Inputs page."""

import os
from pathlib import Path

import streamlit as st

import core

from ... import actions, state, text, widgets
from ...text import quiet, tag
from ...work import input_setup
from ...work.bench import Bench
from ...work.files.access import access
from ...work.files.sources import as_named, is_upload, keep_inputs, removed_if_refused
from ...work.wording import short_names
from . import input_choice, preparation, synthetic
from .synthetic import PORTS_LISTED

TYPED = "typed.txt"
_FILES = {
    "text": "A .txt has one text a line. In a .csv or a .jsonl, name the column text, or give messages for a chat. ",
    "image": "Photos of any size and in any common format, or a folder of them. ",
    "clip": "WAV, FLAC, OGG or MP3 at any sample rate, or a folder of them. ",
    None: "",
}


@removed_if_refused()
def _use_text(key: str) -> None:
    if not st.session_state[key].strip():
        raise core.InputError("Type a text first, one to a line.")
    input_choice.use_samples(keep_inputs({TYPED: st.session_state[key].encode(errors="replace")}))


def _use_holdout(path: Path | None) -> None:
    access().require_inputs(core.InputSpec(path=str(path) if path else None))
    input_setup.use_holdout(state.bench(), path)


@state.action
def _load_plan(key: str) -> None:
    if file := st.session_state[key]:
        if plan := state.bench().transfers.replay_or_offer(file.getvalue(), file.name):
            actions.replay(plan)
        else:
            actions.go("graph")


def _suffixes(needs: core.Needs) -> tuple[str, ...]:
    return (*needs.suffixes, *input_choice.TENSOR_FILES)


def _typed(bench: Bench) -> None:
    path = Path(bench.work.edited_inputs.path or "")
    is_typed = path.name == TYPED and is_upload(str(path)) and path.is_file()
    key = f"typed_text--{bench.store.key}"
    with st.form("typed", border=False):
        shown = path.read_text(encoding="utf-8") if is_typed else ""
        st.text_area("One text a line, like those that the model will get", shown, key=key, height=130)
        widgets.submit("Use these texts", "use_text", _use_text, key, primary=not is_typed)


def _files(bench: Bench, needs: core.Needs) -> None:
    if bench.inputs.synthetic and (beside := input_choice.beside_model(bench)):
        label = "Use the inputs.npz beside the model"
        widgets.button(label, "use_beside", input_choice.use_samples, beside, primary=True)
    tensors = "Tensors come as an .npz keyed by input name, an .npy, ONNX test_data_set folders or Polygraphy's JSON."
    code = not access().is_shared and " For anything else, name a FILE.py:FUNCTION that yields samples."
    text.show(quiet(_FILES[needs.noun], tensors, code))
    label = "Upload one file, or several at once"
    input_choice.uploader(label, "upload_inputs", _suffixes(needs), input_choice.use_samples)
    label = "Or the path of a file or a folder"
    input_choice.path_form(label, "inputs", input_choice.use_samples, key="use_path", placeholder="data/calibration")


def _status(bench: Bench) -> text.Html:
    try:
        with st.spinner("Reading the inputs…"):
            shown = bench.inputs.load_preview()
    except core.InputError as error:
        return text.note("bad", tag("b", "The inputs cannot be used. "), state.explain(error))
    extent = input_choice.extent(shown)
    if bench.inputs.synthetic:
        names = "; ".join(name for name, _ in shown.items if name) if shown.noun == "input" else ""
        return text.note(
            "warn",
            tag("b", f"{extent}{':' if names else '.'} "),
            names and f"{names}. ",
            "Halfwise made them up. They can show an overflow, but not the error that your data will get.",
            bench.plan.is_calibrated and " The plan keeps the guards that earlier inputs gave it.",
        )
    effect = "Their activation ranges inform the plan."
    if bench.plan.replayed:
        effect = "The plan is a replay, so their ranges do not change it."
    elif bench.inputs.ranges is None:
        effect = "Their activation ranges are not measured yet."
    path = bench.work.inputs.path or ""
    source = [] if is_upload(path) else [" from ", tag("code", text.tail(path, 60))]
    return text.note("good", tag("b", "Real inputs: "), extent, *source, f". {effect}")


def choose(bench: Bench, needs: core.Needs) -> None:
    if not bench.inputs.are_taken:
        text.show(tag("h4", "Inputs"), text.note("info", input_setup.NOT_CHAINED))
        return
    with st.container():  # What is in here comes and goes, and the tabs stay as they are.
        text.show(tag("h4", "Inputs"), not bench.work.waiting and _status(bench))
        if bench.work.waiting:
            preparation.one_more_step(bench, needs)
    names = [*["Type text"] * (needs.noun == "text"), "From files", "Built-in or synthetic"]
    *typed, files, generated = st.tabs(names, default=names[0] if needs.has_processor else "From files")
    for tab in typed:
        with tab:
            _typed(bench)
    with files:
        _files(bench, needs)
    with generated:
        synthetic.form(bench.first)
    preparation.tokens_to_generate(bench, bench.work.edited_inputs, lambda to: input_choice.change(generate=to))
    if not bench.work.waiting or bench.work.unchosen_columns:
        preparation.processor(bench, needs)
    if not bench.work.unchosen_columns:
        preparation.columns(bench, needs)
    if not (bench.folder and bench.folder.generates):
        preparation.labels(bench)
    widgets.button("Back to the graph", "back", actions.go, "graph", icon=":material/arrow_back:", type="tertiary")


def preview(bench: Bench) -> None:
    if (shown := bench.inputs.preview) is None:
        return
    if bench.inputs.synthetic and not any(given.png or given.wav or given.text for _, given in shown.items):
        return
    shapes = " · ".join(f"{name} {shape}" for name, shape in list(shown.shapes.items())[:6])
    first = f"The first {len(shown.items)} of {shown.count:,}. " * (len(shown.items) < shown.count)
    with st.container(key="preview", gap="xsmall"):
        text.show(tag("h4", "What the model is fed"), quiet(first, "The first sample: ", tag("code", shapes)))
        text.show(*map(quiet, shown.notes))
        st.html(core.render_preview(shown))
        widgets.button("Run, and see the outputs", "to_outputs", actions.see_outputs, primary=True)


def interface(bench: Bench) -> None:
    rows: list[list[object]] = []
    for role, listed in (("in", bench.model.inputs), ("out", bench.model.outputs)):
        ports = {port.name: port for port in listed}
        for label, names in core.fold_names(ports).items():
            kinds = {(ports[name].dtype, text.shape(ports[name].shape)) for name in names}
            if len(kinds) == 1:
                rows.append([role, tag("code", label), *kinds.pop()])
            else:
                rows += [[role, tag("code", name), ports[name].dtype, text.shape(ports[name].shape)] for name in names]
    table = text.table(["", "name", "type", "shape"], rows[:PORTS_LISTED])
    title = (
        f"The interface of {short_names(bench.components)[bench.name]}"
        if bench.has_siblings
        else "The model's interface"
    )
    text.show(tag("h4", title), tag("div.scrolls", table))


def holdout(bench: Bench, needs: core.Needs) -> None:
    spec = bench.work.holdout
    with st.expander("Holdout for the search" + " (set)" * bool(spec)):
        is_gone = spec and not os.path.exists(spec.file or "")
        text.show(
            quiet("Samples that the search does not see, on which its result must hold too."),
            spec and tag("code", text.tail(as_named(spec.path or ""), 60)),
            is_gone and text.note("bad", "It is gone. Remove it, or choose another."),
        )
        if spec:
            widgets.button("Remove", "remove_holdout", _use_holdout, None, size="small")
        input_choice.path_form("Path of the holdout", "holdout", _use_holdout)
        input_choice.uploader("Or upload a holdout", "upload_holdout", _suffixes(needs), _use_holdout)


def locked_plan(bench: Bench) -> None:
    key = widgets.key_for("upload_plan", lambda file: not file)  # It empties after each upload.
    whose = "this folder" if bench.folder else "this model, or of an earlier export of it"
    label = f"A locked plan of {whose}. Undo brings the current one back."
    st.expander("Start from an existing plan").file_uploader(label, ["json"], key=key, on_change=_load_plan, args=[key])
