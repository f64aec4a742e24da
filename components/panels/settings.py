"""The low type, the device and the error bounds."""

from collections.abc import Callable

import streamlit as st
from onnx import defs

import core

from .. import actions, bound, state, text, typed_bounds
from ..text import tag
from ..work import jobs
from ..work.bench import Bench
from . import ports

OUTPUTS_LISTED = 100


def bounds(bench: Bench, place: str) -> None:
    """`place` keeps the widgets of the popover and of a page apart."""
    current = bench.work.bounds
    typed_bounds.field(
        "Error bound",
        f"{place}_bound",
        None,
        placeholder="none",
        help=(
            "Relative L2 error against fp32 on the worst sample: 0.01 is 1%. "
            "For an integer output, the share of elements that differ."
        ),
    )
    if len(bench.model.outputs) == 1 and not current.outputs:
        return
    with st.expander("A bound for each output", expanded=bool(current.outputs)):
        for at, port in enumerate(bench.model.outputs[:OUTPUTS_LISTED]):
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                text.show(tag("code", text.tail(port.name, 30), title=port.name))
                typed_bounds.field(
                    f"Bound of output {at + 1}",
                    f"{place}_bound_{at}",
                    port.name,
                    placeholder="number or ignore",
                    label_visibility="collapsed",
                    width=130,
                )


@st.fragment(run_every=0.5)
def _await_devices() -> None:
    if jobs.device_search().done():
        st.rerun()
    st.caption("Trying each device…")


def _devices(bench: Bench) -> None:
    search, problem = jobs.device_search(), None
    found: tuple[core.Device, ...] = ()
    try:
        found = search.result() if search.done() else ()
    except core.HalfwiseError as error:
        problem = str(error)
    labels = {"auto": "auto: CUDA where it works, else emulation" if bench.plan.computes_low else "auto: the CPU"}
    labels |= {device.name: f"{device.name}: {device.label}" for device in found if device.works}
    labels.setdefault(bench.work.device, bench.work.device + " (not available)" * search.done())
    bound.selectbox("Device", "device", labels, bench.work.device, lambda device: bench.configure(device=device))
    missing = [device for device in found if not device.works]
    if not search.done():
        _await_devices()
    elif missing or problem:
        text.show(
            problem and text.note("bad", problem),
            *(text.quiet(tag("b", f"No {device.name}. "), device.problem) for device in missing),
        )
        st.button("Look again", on_click=jobs.device_search.cache_clear, size="small")
    bound.toggle("Also time both models", "latency", bench.work.latency, lambda on: bench.configure(latency=on))


def _plan_options(bench: Bench) -> None:
    def editing(field: str, done: str) -> Callable[[object], None]:
        return lambda value: actions.edit(done, **{field: value})

    plan, source = bench.plan, bench.model.opset
    with st.container(horizontal=True):
        bound.segments("Low type", "dtype", ["fp16", "bf16"], plan.dtype, editing("dtype", "Low type changed."))
        bound.segments(
            "Inputs and outputs",
            "io",
            ["keep", "low"],
            plan.io,
            lambda io: actions.edit("Interface changed.", io=io, io_by_port=()),
            format_func={"keep": "keep fp32", "low": "low"}.get,
        )
    with st.container(horizontal=True):
        bound.segments(
            "Target",
            "target",
            ["cuda", "cpu"],
            plan.target,
            editing("target", "Target changed."),
            format_func=str.upper,
            help="Where the model will run. For a CPU, every node computes in fp32 and only the weights go low.",
        )
        bound.segments(
            "Weights of fp32 nodes",
            "weights",
            ["keep", "low"],
            plan.weights if plan.computes_low else "low",
            editing("weights", "Storage changed."),
            format_func={"keep": "keep fp32", "low": "low"}.get,
            disabled=not plan.computes_low,
        )
    bound.toggle(
        "Repairs",
        "repair",
        plan.repair == "auto",
        lambda on: actions.edit(f"Repairs turned {'on' if on else 'off'}.", repair="auto" if on else "off"),
        help="Rescales what would overflow, saturates a mask's huge sentinel, and respells norms so that they fuse.",
        disabled=not plan.computes_low,
    )
    if plan.freeze or any(getattr(warning, "code", "") == "weights_as_inputs" for warning in plan.warnings):
        about = "Makes constants of the weights that the model also lists as inputs."
        bound.toggle("Freeze weights", "freeze", plan.freeze, editing("freeze", "Interface changed."), help=about)
    newer = sorted({*range(source + 1, defs.onnx_opset_version() + 1), *filter(None, [plan.opset])})
    opsets = {None: f"{source}, as in the model", **{opset: str(opset) for opset in newer}}
    about = "Upgrades the model. bf16 needs opset 13 for MatMul, and 22 for Conv and pooling."
    bound.selectbox("Opset", "opset", opsets, plan.opset, editing("opset", "Opset changed."), help=about)


def popover(bench: Bench) -> None:
    work = bench.work
    limit = "no bound" if work.bounds.default is None else f"bound {work.bounds.default:g}"
    limit = "bound unreadable" if state.session().view.unread_bounds else limit
    text.show(tag("div.settled", tag("div", f"device {work.device}"), tag("div", limit)))
    # The label never changes, because that would close it.
    box = st.popover("Settings", icon=":material/settings:", key="settings", on_change="rerun")
    if box.open:
        with box, st.container(horizontal=True, width=680, gap="medium"):
            with st.container(width=290):
                _plan_options(bench)
                bounds(bench, "settings")
            with st.container():
                _devices(bench)
                ports.render(bench.plan)
