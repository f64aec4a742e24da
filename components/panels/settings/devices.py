"""The choice of a device, and the offer of WebGPU where the target's own device does not work."""

from collections.abc import Sequence

import streamlit as st

import core
from core import internal

from ... import actions, state, text, widgets
from ...text import tag
from ...work.bench import Bench
from ...work.jobs import placing, resources, worker
from .. import buttons

_SOFTWARE = "It computes real fp16 on the CPU, slowly, and gives no GPU latency."


@st.fragment(run_every=0.5)
def rerun_when_found() -> None:
    if worker.device_search().done():
        st.rerun()


def _found() -> tuple[tuple[core.Device, ...], str | None]:
    """The devices, or why they could not be listed. It does not start the search, which would slow a first drawing."""
    if not worker.device_search.cache_info().currsize or not worker.device_search().done():
        return (), None
    try:
        return worker.device_search().result(), None
    except core.HalfwiseError as error:
        return (), state.explain(error)


def chooser(bench: Bench) -> None:
    (found, problem), plan, chosen = _found(), bench.plan, bench.work.device
    configure = bench.document.configure
    own = f"{internal.TARGET_LABELS[plan.target]} where it works, else emulation" if plan.computes_low else "the CPU"
    working = {device.name: f"{device.name}: {device.label}" for device in found if device.works}
    labels = {"auto": f"auto: {own}", **working}
    labels.setdefault(chosen, chosen + " (not available)" * bool(found))
    widgets.selectbox("Device", "device", labels, chosen, lambda device: configure(device=device))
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
        st.button("Look again", on_click=worker.device_search.cache_clear, size="small")
    widgets.toggle("Also time both models", "timed", bench.work.latency, lambda on: configure(latency=on))


def _run_on_webgpu() -> None:
    state.bench().document.configure(device="webgpu")
    actions.run()


def webgpu_offer(plan: core.Plan, found: Sequence[core.Device]) -> tuple[str, str] | None:
    """What the machine has, and a caveat, if WebGPU could run a plan that `auto` would emulate.

    A software adapter is slow, so it is offered only when WebGPU is the target.
    """
    working = {device.name: device for device in found if device.works}
    if not (webgpu := working.get("webgpu")) or not plan.computes_low or "bf16" in plan.low_types:
        return None
    if plan.target == "webgpu" and webgpu.software:
        return "has a software adapter for WebGPU", _SOFTWARE
    if plan.target not in working and not webgpu.software:
        return f"can run it for real, on {webgpu.label}", core.device_caveat("webgpu", plan.target) or ""
    return None


def offer_webgpu(bench: Bench) -> None:
    if bench.work.device == "auto" and not placing.own(bench).run and (offer := webgpu_offer(bench.plan, _found()[0])):
        where = "The cluster" if resources.current().cluster else "This machine"
        text.show(text.note("info", tag("b", f"{where} {offer[0]}. "), offer[1]))
        buttons.job(bench, "Run on WebGPU", "run_on_webgpu", _run_on_webgpu, size="medium")
