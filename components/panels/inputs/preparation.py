"""How the user's files become tensors, and the labels that their outputs are scored against."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import streamlit as st

import core
from core import internal

from ... import text, widgets
from ...text import quiet, tag
from ...work.bench import Bench
from ...work.files import hub
from ...work.files.access import access
from ...work.saved.store import short_hash
from . import input_choice

_LAYOUTS = {None: "from the model", "nchw": "NCHW", "nhwc": "NHWC"}
_TABLES = (".csv", ".tsv", ".jsonl")
_LABEL_FILES = (".txt", ".csv", ".tsv", ".json", ".npz", ".npy")


def _folder(typed: str) -> str | None:
    """A repository is fetched here, so that the library is only ever given a folder that this server may read."""
    rules = access()
    is_local = (rules.root or not rules.is_shared) and os.path.isdir(Path(rules.root or "", typed))
    if hub.is_link(typed) or (hub.is_name(typed) and not is_local):
        with st.spinner("Fetching the processor…"):
            return str(hub.download_processor(hub.parse(typed)))
    return str(rules.path(typed)) if typed else None


def _apply(keys: dict[str, str]) -> None:
    typed = {name: st.session_state.get(key) for name, key in keys.items()}
    settings = internal.Preprocessing.parse(*(typed[name] for name in internal.Preprocessing.model_fields))
    input_choice.change(processor=_folder(st.session_state[keys["processor"]].strip()), preprocessing=settings)


def one_more_step(bench: Bench, needs: core.Needs) -> None:
    """For inputs that cannot be used yet: which setting they lack, and the form for it."""
    wanted = "a tokenizer" if needs.noun == "text" else "a processor, or the settings below"
    wanted = "a choice of columns" if bench.work.unchosen_columns else wanted
    with widgets.row():
        text.show(text.note("warn", tag("b", "One more step. "), f"Your inputs are kept, and need {wanted}."))
        widgets.button("Drop them", "drop_waiting", partial(bench.document.configure, waiting=None), size="small")
    if bench.work.unchosen_columns:
        columns(bench, needs)
    else:
        processor(bench, needs)


def _use_columns(keys: list[str]) -> None:
    *texts, label = (st.session_state.get(key) for key in keys)
    input_choice.change(columns=tuple(filter(None, texts)), label_column=label)


def columns(bench: Bench, needs: core.Needs) -> None:
    spec, offered = bench.work.edited_inputs, bench.work.unchosen_columns
    if not any((path or "").lower().endswith(_TABLES) for path in (spec.path, spec.labels)) and not offered:
        return
    first, second, *_ = *spec.columns, None, None
    fields = {"Text": first, "Second text of a pair": second} if needs.noun == "text" else {}
    fields["Label"] = spec.label_column
    keys = [f"column_{at}--{short_hash(repr((spec, offered)))}" for at in range(len(fields))]
    title = "Columns: " + (", ".join(map(text.escaped, filter(None, fields.values()))) or "by their names")
    form = st.expander("Columns" if offered else title, expanded=bool(offered)).form("columns", border=False)
    with form.container(horizontal=True, vertical_alignment="bottom"):
        for key, (label, chosen) in zip(keys, fields.items()):
            options = list(dict.fromkeys(filter(None, (*offered, chosen))))
            hint = "choose" if offered and key == keys[0] else "optional"
            at = options.index(chosen) if chosen else None
            st.selectbox(label, options, at, key=key, placeholder=hint, accept_new_options=True)
        widgets.submit("Apply", "use_columns", _use_columns, keys, primary=bool(offered))


def processor(bench: Bench, needs: core.Needs) -> None:
    spec, waiting = bench.work.edited_inputs, bench.work.waiting and not bench.work.unchosen_columns
    chosen = spec.preprocessing
    keys = {name: f"{name}--{bench.store.key}" for name in ("processor", *internal.Preprocessing.model_fields)}
    found = "the one named" if spec.processor else "the model's own" if needs.has_processor else "none found"
    with st.expander(f"Processor: {found}", expanded=bool(waiting)), st.form("preparation", border=False):
        st.text_input(
            "Processor: a folder, or a Hugging Face repository. Its code is never run.",
            hub.name_of(spec.processor) or spec.processor or "",
            key=keys["processor"],
            placeholder="owner/name",
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            if needs.noun != "text":
                for name, label, joint, hint, width in (
                    ("size", "Size", "x", "224x224", 100),
                    ("mean", "Mean", ",", "0.485,0.456,0.406", 150),
                    ("std", "Deviation", ",", "0.229,0.224,0.225", 150),
                ):
                    shown = joint.join(f"{value:g}" for value in getattr(chosen, name) or ())
                    st.text_input(label, shown, key=keys[name], placeholder=hint, width=width)
                at = list(_LAYOUTS).index(chosen.layout)
                st.selectbox("Layout", _LAYOUTS, at, _LAYOUTS.__getitem__, keys["layout"], width=150)
            if needs.noun != "image" and not needs.can_generate:
                about = "Of audio that the model takes or gives."
                st.number_input(
                    "Sample rate", 1, 768_000, chosen.sample_rate, key=keys["sample_rate"], help=about, width=150
                )
            widgets.submit("Apply", "use_preparation", _apply, keys)
        if needs.noun == "image":
            about = "Mean and deviation are of pixels from 0 to 1. What you give here overrides the processor."
            text.show(quiet(about))


def _use_labels(path: Path | None) -> None:
    input_choice.change(labels=path and str(path), label_column=None)


def labels(bench: Bench) -> None:
    path = bench.work.inputs.labels
    with st.expander("Labels, for accuracy" + " (set)" * bool(path)):
        text.show(
            quiet("One for each example, by class name or number: in their order, or in a CSV of file and label."),
            quiet("A column named label beside the texts needs no file."),
            path and tag("code", Path(path).name),
        )
        if path:
            widgets.button("Remove", "remove_labels", _use_labels, None, size="small")
        input_choice.uploader("Upload the labels", "upload_labels", _LABEL_FILES, _use_labels)
        input_choice.path_form("Or their path", "labels", _use_labels)


def tokens_to_generate(bench: Bench, spec: core.InputSpec, change: Callable[[int], object]) -> None:
    """It is drawn only for a model or a folder that writes text."""
    about = "Both models continue each prompt greedily, and their texts are compared. With 0, neither does."
    tokens, least = spec.generate, 0
    if bench.folder and bench.folder.generates:
        about = "The most that fp32 and the mixed folder write for each input. Their texts are compared."
        tokens, least = spec.generate or internal.DEFAULT_TOKENS, 1
    elif not core.input_needs(bench.inputs.model).can_generate:
        return
    label = "Tokens to generate"
    widgets.number_input(
        label, "generate", tokens, change, min_value=least, max_value=10_000, step=10, width=170, help=about
    )
