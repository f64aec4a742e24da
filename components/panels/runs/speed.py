"""A run's latency, and why it is not faster."""

import pandas as pd
import streamlit as st

from core import internal

from ... import actions, state, text, widgets
from ...plots import base, speed
from ...text import count, quiet, tag
from ...work.bench import Bench
from ...work.jobs import measuring
from ...work.saved.records import SavedRun
from .. import buttons, folder_result, result

KERNELS_LISTED = 500
_ADDED = ("Cast", "Transpose", "Reorder", "Memcpy")  # Where a value changes its type, its layout or its device.


def _latency(bench: Bench, latency: internal.Latency) -> None:
    for step, timed in latency.steps.items():
        rows: list[list[object]] = [
            [name, *map(text.number, (timing.median, timing.p90, timing.p99, timing.end_to_end))]
            for name, timing in (("fp32", timed.fp32), ("mixed", timed.mixed))
        ]
        left, right = st.columns([2, 3], gap="medium")
        with left:
            text.show(result.speed_up(latency, step), text.table(["ms", "median", "p90", "p99", "end to end"], rows))
        with right:
            result.plot_latency(latency, step, 170, "latency")
    rounds = "in alternating rounds" if latency.alternated else "one after the other, as they did not fit together"
    method = f"Timed {rounds}, with the inputs on the device. End to end includes all copies from and to the host."
    text.show(quiet(method), result.untimed_step(bench, latency))


def _kernels(profile: internal.ModelProfile) -> pd.DataFrame:
    rows = [
        (
            kernel.ms,
            kernel.op_type,
            kernel.node_id or f"{'added' if kernel.op_type.startswith(_ADDED) else 'not traced'}: {kernel.name}",
            kernel.provider.removesuffix("ExecutionProvider"),
        )
        for kernel in profile.kernels[:KERNELS_LISTED]
    ]
    return pd.DataFrame(rows, columns=["ms", "Op", "Node", "Provider"])


def _time(bench: Bench, run: SavedRun) -> None:
    measuring.start_timing(bench, run, bench.runs.plan_of(run))


def _colour_by_time() -> None:
    state.session().view.colouring = "Time"
    actions.go("graph")


def _profile(profile: internal.Profile) -> None:
    fell = sum(deviation.kind == "provider" for deviation in profile.deviations)
    untraced = sum(kernel.node_id is None and not kernel.op_type.startswith(_ADDED) for kernel in profile.mixed.kernels)
    words = f"On {profile.place}, Casts take {text.share(profile.mixed.cast_share)} of the mixed model's time"
    words += ". " if profile.device == "CPU" else f", and {count(fell, 'node')} fell to another provider. "
    words += f"{count(untraced, 'fused kernel')} cannot be traced to a node. " if untraced else ""
    text.show(tag("p", words), quiet("The profiler slows a run: read shares here, and latency above."))
    left, right = st.columns(2, gap="medium")
    with left:
        base.draw(speed.by_op(profile), "by_op", "Time in each op type, for both models")
        widgets.button("Colour the graph by time", "colour_by_time", _colour_by_time)
    with right:
        for tab, model in zip(st.tabs(["Mixed kernels", "fp32 kernels"]), (profile.mixed, profile.fp32)):
            config = {"ms": st.column_config.NumberColumn(format="%.3f")}
            table, alt = _kernels(model), "The slowest kernels"
            tab.dataframe(table, hide_index=True, height=320, row_height=28, column_config=config, alt=alt)
    heading, place = tag("h5", "Did the runtime honour the plan?"), f"On {profile.place}, "
    if not profile.deviations:
        text.show(heading, tag("p", place, "no node was seen to run on another provider or in another type."))
        return
    expected = profile.device == "CPU" and " That is expected of the CPU provider, and is why the error is emulated."
    nodes = count(len(profile.deviations), "node")
    text.show(heading, tag("p", place, nodes, " ran otherwise than planned.", expected))
    rows = [(found.node_id, found.op_type, found.kind, found.planned, found.actual) for found in profile.deviations]
    table = pd.DataFrame(rows, columns=["Node", "Op", "Differs in", "Planned", "Actual"])
    st.dataframe(table, hide_index=True, row_height=28, alt="Nodes that ran otherwise than planned")


def render(bench: Bench, run: SavedRun) -> None:
    comparison = bench.runs.timed(run, bench.name)
    if bench.has_siblings:
        text.show(folder_result.about_one_component(bench, "These times are of"))
    if comparison.latency:
        _latency(bench, comparison.latency)
    elif bench.jobs.timing:
        text.show(text.note("info", "Timing both models…"))
    else:
        why = " Software gives no GPU latency." * comparison.software
        why = " Emulation gives no latency." if comparison.emulated else why
        text.show(
            text.note("info", f"This run was not timed.{why}"),
            *(quiet(note) for note in comparison.notes if note != comparison.speed_problem),
        )
        if measuring.can_time(bench, run) and not comparison.speed_problem:
            buttons.job(bench, "Time both models", "time_run", _time, bench, run)
    text.show(tag("h5", "Why is it not faster?"))
    if comparison.profile:
        _profile(comparison.profile)
    elif comparison.speed_problem:
        text.show(text.note("warn", comparison.speed_problem))
    elif bench.runs.is_current(run):
        about = "the time in each op type and node, the share of Casts, and nodes that did not run as planned"
        text.show(quiet(f"A profile shows {about}."))
        start = actions.run_on_device if bench.runs.on_device() else actions.run
        buttons.job(bench, "Run with the profiler", "profile", start, True)
    else:
        text.show(quiet("Restore this run's plan to profile it."))
    text.show(result.environment(comparison))
