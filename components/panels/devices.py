"""The choice of a device, and the offer of WebGPU where the target's own device does not work."""

import streamlit as st

import core
from core import internal

from .. import actions, bound, state, text
from ..text import tag
from ..work import jobs, resources
from ..work.bench import Bench

_SOFTWARE = "It computes real fp16 on the CPU, slowly, and gives no GPU latency."


@st.fragment(run_every=0.5)
def rerun_when_found() -> None:
    if jobs.device_search().done():
        st.rerun()


def _found() -> tuple[tuple[core.Device, ...], str | None]:
    """The devices, or why they could not be listed. It does not start the search, which would slow a first drawing."""
    if not jobs.device_search.cache_info().currsize or not jobs.device_search().done():
        return (), None
    try:
        return jobs.device_search().result(), None
    except core.HalfwiseError as error:
        return (), state.explain(error)


def chooser(bench: Bench) -> None:
    (found, problem), plan, chosen = _found(), bench.plan, bench.work.device
    own = f"{internal.TARGET_LABELS[plan.target]} where it works, else emulation" if plan.computes_low else "the CPU"
    labels = {"auto": f"auto: {own}"} | {
        device.name: f"{device.name}: {device.label}" for device in found if device.works
    }
    labels.setdefault(chosen, chosen + " (not available)" * bool(found))
    bound.selectbox("Device", "device", labels, chosen, lambda device: bench.configure(device=device))
    is_software = any(device.software and device.name == chosen for device in found)
    if about := " ".join(filter(None, (_SOFTWARE * is_software, core.device_caveat(chosen, plan.target)))):
        text.show(text.note("info", about))
    if not found and not problem:
        st.caption("Trying each device…")
    elif problem or not all(device.works for device in found):
        text.show(
            problem and text.note("bad", problem),
            *(text.quiet(tag("b", f"No {device.name}. "), device.problem) for device in found if not device.works),
        )
        st.button("Look again", on_click=jobs.device_search.cache_clear, size="small")
    bound.toggle("Also time both models", "timed", bench.work.latency, lambda on: bench.configure(latency=on))


@state.action
def _run_on_webgpu() -> None:
    state.bench().configure(device="webgpu")
    actions.run()


def offer_webgpu(bench: Bench) -> None:
    """Where a run would be emulated, though it need not be. Software is worth its time only for its own target."""
    plan, working = bench.plan, {device.name: device for device in _found()[0] if device.works}
    webgpu = working.get("webgpu")
    if not webgpu or bench.work.device != "auto" or not plan.computes_low or "bf16" in plan.low_types:
        return
    where = "The cluster" if resources.current().cluster else "This machine"
    if plan.target == "webgpu" and webgpu.software:
        lead, about = f"{where} has a software adapter for WebGPU. ", _SOFTWARE
    elif plan.target not in working and not webgpu.software:
        lead = f"{where} can run it for real, on {webgpu.label}. "
        about = core.device_caveat("webgpu", plan.target) or ""
    else:
        return
    text.show(text.note("info", tag("b", lead), about))
    st.button("Run on WebGPU", "run_on_webgpu", None, _run_on_webgpu, disabled=bool(bench.activity), size="medium")
