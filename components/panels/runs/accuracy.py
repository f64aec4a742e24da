"""A run's error in depth."""

import pandas as pd
import streamlit as st

import core

from ... import actions, state, text
from ...graph.selection import NodeSelection
from ...plots import base, error
from ...text import quiet, tag
from ...work.bench import Bench
from ...work.jobs import measuring
from ...work.saved.records import SavedRun
from .. import buttons, folder_result, result

OUTPUTS_PLOTTED = 16


def figures(comparison: core.Comparison) -> pd.DataFrame:
    rows = [
        {
            "Output": name,
            "Verdict": {True: "passes", False: "fails", None: "no verdict"}[output.passed],
            "Error": output.no_figure or text.error(output.error, output.bound),
            "Bound": None if output.bound is None else core.format_bound(output.bound),
            "Answers": "; ".join(check.words for check in output.shown_checks) or None,
            "Emulated error": None if output.emulated_error is None else text.error(output.emulated_error),
            "Worst row": None
            if output.worst_row is None
            else f"{text.error(output.worst_row)} at {output.worst_row_at}",
            "Metric": output.metric.replace("_", " ").replace("l2", "L2").replace("rms", "RMS"),
            "Largest difference": text.number(output.max_abs),
            "Cosine": "–" if output.cosine is None else f"{output.cosine:.6f}",
            "SNR, dB": text.number(output.snr_db),
            "NaN or Inf": output.non_finite,
            "Top-1 agreement": None if output.top1_agreement is None else f"{output.top1_agreement:.1%}",
        }
        for name, output in comparison.folded().items()
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def _elements(comparison: core.Comparison) -> None:
    names = sorted(comparison.outputs, key=lambda name: -comparison.outputs[name].error)
    name = names[0]
    if len(names) > 1:
        name = st.selectbox("Output", names, format_func="Output: {}".format, width=360, label_visibility="collapsed")
    output = comparison.outputs[name]
    finite, sampled = len(error.finite_pairs(output)[0]), len(output.reference_values)
    if not finite:
        cause = "every sampled element is NaN or Inf" if sampled else "it has no numbers to compare"
        cause = "its shape changed" if output.shape_changed else cause
        why = quiet("There is nothing to plot for ", tag("code", name), f": {cause}.")
        text.show(tag("h5", "Element by element"), why)
        return
    basis = f"{finite:,} elements of the worst sample"
    basis += f"; {sampled - finite:,} more are NaN or Inf" * (finite < sampled)
    left, right = st.columns(2, gap="medium")
    with left:
        text.show(tag("h5", "Error histogram"), quiet(basis))
        base.draw(error.histogram(output), "histogram", "Histogram of the differences from fp32")
    with right:
        text.show(tag("h5", "Mixed against fp32 values"), quiet("On the line, the two agree"))
        base.draw(error.values(output), "values", "Mixed values against fp32 values")


@state.action
def _reveal(blame: core.Blame, at: int) -> None:
    actions.go("graph")
    actions.select(NodeSelection((list(blame.node_errors)[at],)))


def _depth(bench: Bench, run: SavedRun) -> None:
    saved, heading = bench.results.blame, tag("h5", "Error along the depth of the graph")
    heading = (
        tag("div", heading, folder_result.about_one_component(bench, "This is about")) if bench.folder else heading
    )
    # Blame is of one component, whose plan in a folder's run is at hand only while that run is current.
    digest = bench.plan.digest if bench.runs.is_current(run) else run.digest
    if saved and (saved.digest, saved.inputs) == (digest, run.inputs) and saved.blame.stopped == "finished":
        text.show(heading, quiet("Emulated, on the worst sample. Click a point to see its node in the graph."))
        plot = error.depth(saved.blame)
        base.draw(plot, "depth", "Error at each node, in graph order", lambda at: _reveal(saved.blame, at))
    elif bench.runs.is_current(run):
        text.show(heading, quiet("This takes a look inside the model, which also ranks the nodes to blame."))
        buttons.job(bench, "Measure every node", "measure_depth", measuring.blame, bench)
    else:
        text.show(heading, quiet("Restore this run's plan to measure it node by node."))


def render(bench: Bench, run: SavedRun) -> None:
    comparison = bench.runs.judged(run)
    left, right = st.columns(2, gap="medium")
    with left:
        cut = len(comparison.folded()) > OUTPUTS_PLOTTED and f": the worst {OUTPUTS_PLOTTED}"
        standing = bench.runs.overruling(comparison) if bench.runs.is_current(run) else None
        if standing:
            text.show(result.overruled(bench, standing, comparison), quiet(comparison.headline.sentence))
        text.show(not standing and result.verdict(comparison), result.provenance(comparison))
        folder_result.cause(bench, run)
        if bench.runs.is_current(run) and not standing and buttons.can_fix(comparison):
            buttons.offer_fix(bench)
        text.show(folder_result.parts(bench, run), tag("h5", "Error of each output", cut))
        base.draw(error.per_output(comparison, OUTPUTS_PLOTTED), "per_output", "Each output's error against its bound")
    with right:
        _depth(bench, run)
    if comparison.outputs:
        _elements(comparison)
    st.dataframe(figures(comparison), hide_index=True, placeholder="–", alt="Figures for each output")
    if len(comparison.folded()) < len(comparison.outputs):
        text.show(quiet("Outputs that differ only by a number share a row, which shows the worst of them."))
    text.show(result.notes(comparison), result.environment(comparison))
