"""Inputs that Halfwise makes up: the built-in ones, and the form for synthetic ones."""

import re

import streamlit as st

import core

from ... import state, text, widgets
from ...text import quiet, tag
from ...work import input_setup
from ...work.bench import Bench
from . import input_choice

PORTS_LISTED = 100


def _use_synthetic(fields: dict[str, dict[str, str]]) -> None:
    """`fields` has, for shapes and for ranges, each input's widget key."""
    typed = {kind: {name: st.session_state[key].strip() for name, key in keys.items()} for kind, keys in fields.items()}
    shapes, ranges = (
        ",".join(
            f"{name}:[{','.join(re.split(separator, value.removeprefix(name + ':').strip('[]() ')))}]"
            for name, value in typed[kind].items()
            if value
        )
        for kind, separator in (("shape", r"\s*[x×,\s]\s*"), ("range", r"\s*(?:\.\.|,|to)\s*"))
    )
    chosen = {"shapes": shapes, "ranges": ranges} | {name: st.session_state[name] for name in ("seed", "samples")}
    input_choice.use(input_setup.spec_for(state.bench(), None).model_copy(update=chosen))


def _given(listed: str, name: str, joint: str) -> str:
    found = re.search(rf"(?:^|,){re.escape(name)}:\[([^\]]*)\]", listed)
    return found[1].replace(",", joint) if found else ""


@st.cache_data(max_entries=8, show_spinner=False)
def _default_shapes(key: str, _model: core.Model) -> dict[str, str]:
    try:
        shapes = core.preview_inputs(_model, seed=1).shapes  # With a seed, they are random, not built-in.
    except core.InputError:
        return {}
    groups = core.fold_names(port.name for port in _model.inputs)
    return {name: shape for label, shape in shapes.items() for name in groups.get(label, [label])}


def form(bench: Bench) -> None:
    spec, defaults = bench.work.inputs, _default_shapes(bench.store.key, bench.model)
    fields: dict[str, dict[str, str]] = {"shape": {}, "range": {}}
    with widgets.row():
        built_in, use = input_setup.spec_for(bench, None), input_choice.use
        widgets.button("Use the built-in inputs", "use_built_in", use, built_in, disabled=spec.is_built_in)
        text.show(quiet("They are chosen to provoke an overflow, and every plan is checked on them too."))
    with st.form("synthetic", border=False):
        text.show(
            quiet(
                "Or set a shape, a range, a count or a seed for random ones, such as to time a batch. "
                "An empty shape keeps its default, or else takes a size that the model accepts."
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
            widgets.submit("Use synthetic inputs", "use_synthetic", _use_synthetic, fields)
