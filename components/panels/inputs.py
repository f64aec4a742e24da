"""The Inputs page's parts."""

import re
from collections.abc import Callable
from pathlib import Path

import streamlit as st

import core

from .. import actions, bound, launch, state, text
from ..state import action
from ..text import count, quiet, tag
from ..work import opening
from ..work.bench import Bench
from ..work.sources import keep_inputs
from .sources import replay

PORTS_LISTED = 100


def _use(spec: core.InputSpec) -> None:
    inputs = opening.use_inputs(state.bench(), spec)
    kind = "synthetic sample" if inputs.synthetic else "sample"
    state.tell("good", " ".join((f"Now using {count(len(inputs), kind)}.", *inputs.notes)))


def _uploader(label: str, name: str, use: Callable[[Path], None]) -> None:
    """It empties after each upload, so that a file that was refused does not spoil the next."""
    key = bound.key_for(name, lambda files: not files)

    @action
    def take() -> None:
        if files := {file.name: file.getbuffer() for file in st.session_state[key]}:
            use(keep_inputs(files))

    st.file_uploader(label, ["npz", "npy", "pb", "json"], True, key, on_change=take)


@action
def _use_path() -> None:
    _use(core.InputSpec(path=str(launch.access().path(st.session_state["inputs_path"]))))


@action
def _use_synthetic(fields: dict[str, dict[str, str]]) -> None:
    """`fields` has, for shapes and for ranges, each input's widget key."""
    typed = {kind: {name: st.session_state[key].strip() for name, key in keys.items()} for kind, keys in fields.items()}
    shapes, ranges = (
        ",".join(
            f"{name}:[{','.join(re.split(separator, value.strip('[]() ')))}]"
            for name, value in typed[kind].items()
            if value
        )
        for kind, separator in (("shape", r"\s*[x×,\s]\s*"), ("range", r"\s*(?:\.\.|,|to)\s*"))
    )
    _use(
        core.InputSpec(shapes=shapes, ranges=ranges, seed=st.session_state["seed"], samples=st.session_state["samples"])
    )


@action
def _set_holdout(remove: bool = False) -> None:
    opening.use_holdout(state.bench(), None if remove else launch.access().path(st.session_state["holdout_path"]))


@action
def _load_plan() -> None:
    if file := st.session_state["upload_plan"]:
        replay(state.bench(), core.parse_plan(state.bench().model, file.getvalue()))


def _given(listed: str, name: str, joint: str) -> str:
    found = re.search(rf"(?:^|,){re.escape(name)}:\[([^\]]*)\]", listed)
    return found[1].replace(",", joint) if found else ""


@st.cache_data(max_entries=8, show_spinner=False)
def _default_shapes(key: str, _model: core.Model) -> dict[str, str]:
    try:
        return {
            name: "x".join(map(str, getattr(array, "shape", ()))) for name, array in core.load_inputs(_model)[0].items()
        }
    except core.InputError:
        return {}


def _synthetic(bench: Bench) -> None:
    spec, defaults = bench.work.inputs, _default_shapes(bench.store.key, bench.model)
    fields: dict[str, dict[str, str]] = {"shape": {}, "range": {}}
    with st.form("synthetic", border=False):
        text.show(
            quiet(
                "Seeded and valid: token ids inside the embedding table, masks of ones. "
                "An empty field keeps its default."
            )
        )
        for at, port in enumerate(bench.model.inputs[:PORTS_LISTED]):
            with st.container(horizontal=True, vertical_alignment="bottom", wrap=False):
                text.show(tag("code", port.name), quiet(f"{port.dtype} · {text.shape(port.shape)}"))
                for kind, listed, joint, hint in (
                    ("shape", spec.shapes, "x", defaults.get(port.name, "1x3x224x224")),
                    ("range", spec.ranges, "..", "such as 0..255"),
                ):
                    key = fields[kind][port.name] = f"{kind}_{at}_{bench.store.key}"
                    st.text_input(
                        kind.title(),
                        _given(listed, port.name, joint),
                        key=key,
                        placeholder=hint,
                        width=160,
                        label_visibility="collapsed" if at else "visible",
                    )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.number_input("Samples", 1, 1000, spec.samples, key="samples", width=140)
            st.number_input("Seed", 0, None, spec.seed, key="seed", width=140)
            st.form_submit_button("Use synthetic inputs", key="use_synthetic", on_click=_use_synthetic, args=[fields])


def _files(bench: Bench) -> None:
    beside = Path(bench.work.model).with_name("inputs.npz")
    if bench.synthetic and beside.is_file() and launch.access().allows(str(beside)):
        st.button(
            "Use the inputs.npz beside the model",
            "use_beside",
            None,
            action(_use),
            [core.InputSpec(path=str(beside))],
            type="primary",
        )
    text.show(
        quiet(
            "An .npz keyed by input name holds one sample or a stack of them, and a folder holds many. "
            "One .npy, ONNX test_data_set folders and Polygraphy's JSON work too."
        )
    )
    with st.form("inputs_by_path", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Path of a file or a folder", key="inputs_path", placeholder="data/calibration")
        st.form_submit_button("Use", key="use_path", on_click=_use_path)
    _uploader(
        "Or upload one file, or several at once", "upload_inputs", lambda path: _use(core.InputSpec(path=str(path)))
    )


def choose(bench: Bench) -> None:
    if bench.synthetic:
        now = text.note(
            "warn",
            tag("b", "Synthetic inputs. "),
            "They show rounding error, but seldom the overflow that real data causes, "
            "so their ranges do not inform the plan.",
            bench.plan.has_evidence and " It keeps the guards that real inputs gave it.",
        )
    else:
        effect = "Their activation ranges inform the plan."
        if bench.plan.replayed:
            effect = "The plan is a replay, so their ranges do not change it."
        elif bench.ranges is None:
            effect = "Their activation ranges are not measured yet."
        now = text.note(
            "good", tag("b", "Real inputs: "), tag("code", text.tail(bench.work.inputs.path or "", 60)), f". {effect}"
        )
    text.show(tag("h4", "Inputs"), now)
    files, synthetic = st.tabs(["From files", "Synthetic"])
    with files:
        _files(bench)
    with synthetic:
        _synthetic(bench)
    st.button("Back to the graph", "back", None, actions.go, ["graph"], icon=":material/arrow_back:", type="tertiary")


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
    text.show(tag("h4", "The model's interface"), tag("div.scrolls", table))


def holdout(bench: Bench) -> None:
    spec = bench.work.holdout
    with st.expander("Holdout for auto-tune" + " (set)" * bool(spec)):
        text.show(
            quiet("Samples that the search does not see, on which its result must hold too."),
            spec and tag("code", text.tail(spec.path or "", 60)),
        )
        if spec:
            st.button("Remove", "remove_holdout", None, _set_holdout, [True], size="small")
        with st.form("holdout_by_path", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
            st.text_input("Path of the holdout", key="holdout_path")
            st.form_submit_button("Use", key="use_holdout", on_click=_set_holdout)
        _uploader("Or upload a holdout", "upload_holdout", lambda path: opening.use_holdout(bench, path))


def locked_plan() -> None:
    text.show(tag("h4", "An existing plan"))
    st.file_uploader(
        "A locked plan of this model. Undo brings the current one back.",
        ["json"],
        key="upload_plan",
        on_change=_load_plan,
    )
