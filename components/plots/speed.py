"""Plots of measured time."""

import plotly.graph_objects as go

from core import internal

from .. import palette
from .base import figure, plain


def key_of(plot: str, step: str) -> str:
    """The key of a plot that is drawn once for each of `Latency.steps`."""
    return "_".join((plot, *step.split()))


def distributions(latency: internal.Latency, height: int, step: str = "") -> go.Figure:
    """Of one step. A prefill and a decode step differ too much in length to share an axis."""
    plot = figure(height, f"ms a {step or 'run'}, on {plain(latency.place)}")
    for name, timing, colour in (("mixed", latency.mixed, palette.BLUE), ("fp32", latency.fp32, palette.ORANGE)):
        plot.add_box(
            name=name,
            x=list(timing.samples),
            boxpoints="all",
            pointpos=0,
            jitter=0.7,
            marker={"color": colour, "size": 3, "opacity": 0.5},
            line={"color": colour, "width": 1.5},
            hoverinfo="x",
        )
    # A stray slow run would squeeze the rest into a line.
    reach = 1.3 * max(latency.fp32.p90, latency.mixed.p90)
    return plot.update_xaxes(range=[0, reach], exponentformat="none", hoverformat=".3g")


def by_op(profile: internal.Profile, most: int = 12) -> go.Figure:
    """Time in each op type, for both models. The lesser types are summed."""
    both = (("fp32", profile.fp32.by_op, palette.ORANGE), ("mixed", profile.mixed.by_op, palette.BLUE))
    ops = sorted(
        {*profile.fp32.by_op, *profile.mixed.by_op}, key=lambda op: (-max(times.get(op, 0) for _, times, _ in both), op)
    )
    shown = [op for at, op in enumerate(ops) if at < most or op == "Cast"]
    rest = [op for op in ops if op not in shown]
    labels = [plain(op, 30) for op in shown] + [f"{len(rest)} others"] * bool(rest)
    plot = figure(80 + 26 * len(labels), f"ms a run under the profiler, on {plain(profile.place)}")
    for name, times, colour in both:
        amounts = [times.get(op, 0.0) for op in shown] + [sum(times.get(op, 0.0) for op in rest)] * bool(rest)
        plot.add_bar(name=name, y=labels, x=amounts, orientation="h", marker_color=colour, hovertemplate="%{x:.3g} ms")
    plot.update_yaxes(autorange="reversed", type="category", showgrid=False).update_xaxes(exponentformat="none")
    return plot.update_layout(showlegend=True, barmode="group")
