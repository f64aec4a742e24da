"""The low type, the device and the error bounds."""

import math

import streamlit as st
from onnx import defs

import core

from .. import actions, state, text
from ..state import action, showing
from ..text import tag
from ..work import jobs
from ..work.bench import Bench

OUTPUTS_LISTED = 100


@action
def _configure(field: str) -> None:
    state.bench().configure(**{field: st.session_state[field]})


def _edit_plan(field: str, done: str) -> None:
    actions.edit(done, **{field: st.session_state[field]})


def _parsed(typed: str) -> float:
    try:
        bound = float(typed.removesuffix("%")) / (100 if typed.endswith("%") else 1)
    except ValueError:
        bound = math.nan
    if not 0 <= bound < math.inf:
        raise core.InputError(f"'{typed}' is not an error bound. Write a number of 0 or more, such as 1e-3 or 0.1%.")
    return bound


@action
def _set_bound(key: str, output: str | None) -> None:
    bench = state.bench()
    bounds, typed = bench.work.bounds, st.session_state[key].strip()
    default, outputs = bounds.default, dict(bounds.outputs)
    if output is None:
        default = _parsed(typed) if typed else None
    elif not typed:
        outputs.pop(output, None)
    else:
        outputs[output] = None if typed.lower() == "ignore" else _parsed(typed)
    if all(outputs.get(port.name, 0) is None for port in bench.model.outputs):
        raise core.InputError("That would ignore every output. Leave at least one to be measured.")
    bench.configure(bounds=core.Bounds(default=default, outputs=outputs))


def _typed(bound: float | None) -> str:
    return "" if bound is None else f"{bound:g}"


def bounds(bench: Bench, place: str) -> None:
    """`place` keeps the widgets of the popover and of a page apart."""
    current, key = bench.work.bounds, f"{place}_bound"
    st.text_input(
        "Error bound",
        key=showing(key, _typed(current.default)),
        placeholder="none",
        on_change=_set_bound,
        args=[key, None],
        help=(
            "Relative L2 error against fp32 on the worst sample: 0.01 is 1%. "
            "For an integer output, the share of elements that differ."
        ),
    )
    if len(bench.model.outputs) == 1 and not current.outputs:
        return
    with st.expander("A bound for each output", expanded=bool(current.outputs)):
        for at, port in enumerate(bench.model.outputs[:OUTPUTS_LISTED]):
            key = f"{place}_bound_{at}"
            own = "ignore" if current.ignores(port.name) else _typed(current.outputs.get(port.name))
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                text.show(tag("code", text.tail(port.name, 30), title=port.name))
                st.text_input(
                    f"Bound of output {at + 1}",
                    key=showing(key, own),
                    placeholder="number or ignore",
                    on_change=_set_bound,
                    args=[key, port.name],
                    label_visibility="collapsed",
                    width=130,
                )


@st.fragment(run_every=0.5)
def _await_devices() -> None:
    if jobs.device_search().done():
        st.rerun()
    st.caption("Trying each device…")


def _devices(bench: Bench) -> None:
    search, found, problem = jobs.device_search(), (), None
    try:
        found = search.result() if search.done() else ()
    except core.HalfwiseError as error:
        problem = str(error)
    labels = {"auto": "auto: CUDA where it works, else emulation"}
    labels |= {device.name: f"{device.name}: {device.label}" for device in found if device.works}
    labels.setdefault(bench.work.device, bench.work.device + " (not available)" * search.done())
    st.selectbox(
        "Device",
        labels,
        format_func=labels.__getitem__,
        key=showing("device", bench.work.device),
        on_change=_configure,
        args=["device"],
    )
    missing = [device for device in found if not device.works]
    if not search.done():
        _await_devices()
    elif missing or problem:
        text.show(
            problem and text.note("bad", problem),
            *(text.quiet(tag("b", f"No {device.name}. "), device.problem) for device in missing),
        )
        st.button("Look again", on_click=jobs.device_search.cache_clear, size="small")
    st.toggle(
        "Also time both models", key=showing("latency", bench.work.latency), on_change=_configure, args=["latency"]
    )


def _plan_options(bench: Bench) -> None:
    plan, source = bench.plan, bench.model.opset
    with st.container(horizontal=True):
        st.segmented_control(
            "Low type",
            ["fp16", "bf16"],
            required=True,
            key=showing("dtype", plan.dtype),
            on_change=_edit_plan,
            args=["dtype", "Low type changed."],
        )
        st.segmented_control(
            "Inputs and outputs",
            ["keep", "low"],
            required=True,
            format_func={"keep": "keep fp32", "low": "low"}.__getitem__,
            key=showing("io", plan.io),
            on_change=_edit_plan,
            args=["io", "Interface changed."],
        )
    newer = sorted({*range(source + 1, defs.onnx_opset_version() + 1), *filter(None, [plan.opset])})
    st.selectbox(
        "Opset",
        newer,
        None,
        key=showing("opset", plan.opset),
        placeholder=f"{source}, as in the model",
        on_change=_edit_plan,
        args=["opset", "Opset changed."],
        help="Upgrades the model. bf16 needs opset 13 for MatMul, and 22 for Conv and pooling.",
    )


def popover(bench: Bench) -> None:
    work = bench.work
    bound = "no bound" if work.bounds.default is None else f"bound {work.bounds.default:g}"
    label = f"{bench.plan.dtype} · {work.device.replace(':', ' ')} · {bound}"
    box = st.popover(label, icon=":material/settings:", key="settings", on_change="rerun")
    if box.open:
        with box, st.container(horizontal=True, width=680, gap="medium"):
            with st.container(width=290):
                _plan_options(bench)
                bounds(bench, "settings")
            with st.container():
                _devices(bench)
