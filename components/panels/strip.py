"""The strip on top of every page: the plan's figures, its latest error, and the Run button."""

import streamlit as st

import core
from core import internal

from .. import actions, state, text, widgets
from ..text import Html, tag
from ..work.bench import Bench
from ..work.bench.queue import TITLES
from ..work.files.sources import as_named
from ..work.wording import integer_counts
from . import next_step
from .settings import popover

POLL_SECONDS = 0.3


def _cell(label: str, *value: object, title: str, kind: str = "figure") -> Html:
    return tag(f"div.cell.{kind}", tag("small", label), tag("b", *value), title=title)


def _error_cell(bench: Bench) -> Html:
    run = bench.runs.shown()
    if run is None:
        return _cell("Error", tag("span.dim", "not run yet"), title="Run measures the plan against fp32.", kind="error")
    comparison = bench.runs.judged(run)
    lead = comparison.headline
    label = f"{lead.title[0].upper()}{lead.title[1:]} of {text.tail(lead.output, 20)}"
    if not bench.runs.is_current(run):
        title = f"Of run {run.number}. The plan or the inputs have changed since."
        stale = tag("span.dim", lead.figure), tag("span.chip.warn", "stale")
        return _cell(f"{label} · an earlier run", *stale, title=title, kind="error")
    title = f"{lead.sentence} Run {run.number}: {comparison.origin}."
    if (found := bench.runs.of_folder(run)) and bench.has_siblings:
        title = f"{title} {found.deciding_run.title}."
        label += " · end to end" * found.deciding_run.is_end_to_end
    aside = "a fusion is wrong" if comparison.wrong_fusions else lead.bound
    figures = tag("span", lead.figure), tag("span.dim.aside", aside), text.verdict_chip(comparison)
    return _cell(f"{label} · {text.origin(comparison)}", *figures, title=title, kind="error")


def _estimates(summary: core.Summary, target: str) -> list[Html]:
    if summary.kernels is None:
        return []
    shapes = ", ".join(dict.fromkeys(map(text.shape, summary.input_shapes.values()))) or "unknown shape"
    label = internal.TARGET_LABELS[target]
    method = f"An estimate for one pass on {label} after its fusions, on inputs of {shapes}. It is not measured."
    traffic, before = summary.traffic_bytes or 0, summary.fp32_traffic_bytes or 0
    kernels = f"{summary.kernels:,}", tag("span.dim.aside", f"vs {summary.fp32_kernels:,}")
    share = f"{traffic / (before or 1):.0%}", tag("span.dim.aside", "of fp32")
    moved = f"The kernels read and write {text.size(traffic)}, against {text.size(before)} in fp32."
    return [
        _cell("Kernels, est.", *kernels, title=f"Kernel launches, against fp32's. {method}", kind="kernels"),
        _cell("Traffic, est.", *share, title=f"{moved} {method}", kind="traffic"),
    ]


def _types(bench: Bench, summary: core.Summary) -> list[Html]:
    plan, counts = bench.plan, integer_counts(summary.integers)
    counted = "The figures count the nodes that read a weight matrix of each type." * bool(counts)
    if not plan.computes_low:
        label, about = "For a CPU" + " · weights" * bool(counts), f"Every node computes in fp32. {counted}"
        return [_cell(label, counts or f"{plan.dtype} weights", title=about.strip())]
    about = (
        f"Estimated from shapes{', with each component weighted by its size' * bench.has_siblings}. "
        f"{summary.heavy_low} of {summary.heavy} MatMul, MatMulNBits, Gemm and Conv nodes; "
        f"{summary.nodes_low:,} of {summary.nodes:,} nodes in all."
    )
    compute = _cell(f"Compute in {'/'.join(plan.low_types)}", text.share(summary.compute_low), title=about)
    return [compute, _cell("Weights", counts, title=counted)] if counts else [compute]


def _figures(bench: Bench) -> Html:
    summary, plan = bench.total if bench.has_siblings else bench.summary, bench.plan
    inputs = "Inputs missing" if bench.document.lacks_inputs else f"{bench.inputs.provenance.capitalize()} inputs"
    inputs += f" · for {internal.TARGET_LABELS[plan.target]}" * (plan.target not in ("cuda", "cpu"))
    inputs += " · fused" * bool(plan.fuse and bench.total_fusions.made) + " · locked plan" * plan.replayed
    model = _cell(inputs, bench.work.label, title=as_named(bench.work.model), kind="model")
    about = "The Cast nodes that the conversion adds. Some fuse away."
    casts = _cell("Casts", f"{summary.casts:,}", title=about, kind="casts")
    about = "The export's size, computed to within 1%, beside the source's."
    total = bench.total
    source = tag("span.dim.aside", f"of {text.size(total.source_bytes)}")
    size = _cell("Folder size" if bench.folder else "File size", text.size(total.size_bytes), source, title=about)
    cells = model, *_types(bench, summary), casts, *_estimates(summary, plan.target), size, _error_cell(bench)
    return tag("div.hw.strip" + ".quantised" * bool(summary.integers), *cells)


def progress_bar(bench: Bench) -> Html:
    if (job := bench.jobs.active) is None:
        return Html()
    words = f"{'Stopping' if job.stopping else TITLES[job.kind]}… {job.task.message}"
    return text.progress(words, job.task.fraction)


@st.fragment(run_every=POLL_SECONDS)
def _job_progress(bench: Bench) -> None:
    if not bench.jobs.busy or bench.jobs.outcome not in (None, state.session().seen):
        st.rerun()
    with widgets.row(key="activity"):
        st.html(progress_bar(bench) or "<span></span>")
        widgets.button("Cancel", "cancel", bench.jobs.cancel)


@st.fragment(run_every=2 * POLL_SECONDS)
def _timing(bench: Bench) -> None:
    if bench.jobs.timing is None:
        st.rerun()
    st.html(tag("small.timing", "timing…"), width="content")


def render(bench: Bench) -> None:
    with widgets.row(key="strip"):
        st.html(_figures(bench))
        with st.container(width="content"):
            if bench.jobs.timing:
                _timing(bench)
        for label, step, history, keys in (
            ("Undo", actions.undo, bench.editor.past, "Ctrl+Z"),
            ("Redo", actions.redo, bench.editor.future, "Ctrl+Shift+Z"),
        ):
            name, about = label.lower(), f"{label} ({keys})"
            icon = f":material/{name}:"
            widgets.button("", name, step, help=about, type="tertiary", icon=icon, disabled=not history, shortcut=keys)
        room = 480 if bench.has_siblings else 330  # A folder's progress names the component.
        with widgets.row(horizontal_alignment="right", width=room if bench.jobs.busy else "content", key="controls"):
            if bench.jobs.busy:
                _job_progress(bench)
            else:
                popover.render(bench)
                is_next = not bench.store.is_tour and next_step.suggest(bench).is_run
                icon = ":material/play_arrow:"
                widgets.button("Run", "run", actions.run, primary=is_next, icon=icon, shortcut="Ctrl+Enter")
