"""Plots of how a mixed model's results differ from fp32."""

import math
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

import core
from core import internal

from .. import palette, text
from .base import LogScale, figure, plain, verdict_colour


class _Bar(NamedTuple):
    title: str
    value: float
    bound: float | None
    emulated: float | None
    shown: str

    @classmethod
    def of(cls, output: internal.OutputError) -> "_Bar":
        if (check := output.deciding) and check.figure != "error":
            return cls(check.title, check.value, check.bound, None, text.error(check.value, check.bound))
        shown = output.no_figure or text.error(output.error, output.bound)
        return cls("error", output.error, output.bound, output.emulated_error, shown)


def per_output(comparison: core.Comparison, most: int, name_length: int = 28) -> go.Figure:
    """The worst outputs, each by the figure that decides it, against that figure's bound."""
    ranked = sorted(comparison.folded().items(), key=lambda pair: (-(pair[1].times_bound or 0), -pair[1].error))[:most]
    names, outputs = zip(*ranked) if ranked else ((), ())
    bars = [_Bar.of(output) for output in outputs]
    scale = LogScale(value for bar in bars for value in (bar.value, bar.bound, bar.emulated))
    rows = list(range(len(ranked)))
    plot = figure((64 if comparison.emulated else 92) + 32 * len(rows))
    plot.add_bar(
        name="emulated" if comparison.emulated else text.place_of(comparison),
        y=rows,
        x=[scale.place(bar.value) for bar in bars],
        orientation="h",
        width=0.62,
        marker_color=[verdict_colour(output.passed) for output in outputs],
        hovertext=[f"{plain(name)}<br>{bar.title}: {bar.shown}" for name, bar in zip(names, bars)],
        hoverinfo="text",
        showlegend=not comparison.emulated,
    )
    line = {"symbol": "line-ns", "size": 18, "line": {"width": 3, "color": palette.INK}}
    diamond = {"symbol": "diamond", "size": 9, "color": palette.ORANGE}
    marks = ("bound", [bar.bound for bar in bars], line), ("emulated", [bar.emulated for bar in bars], diamond)
    for label, values, marker in marks:
        if any(value is not None for value in values):
            plot.add_scatter(
                name=label,
                y=rows,
                x=[None if value is None else scale.place(value) for value in values],
                mode="markers+text",
                marker=marker,
                text=["bound" * (label == "bound" and row == 0) for row in rows],
                textposition="top center",
                cliponaxis=False,
                showlegend=label != "bound",
                hovertext=[f"{label}: {text.error(value)}" for value in values],
                hoverinfo="text",
            )
    for row, bar in enumerate(bars):  # In the margin, where no bar and no mark can cover them.
        plot.add_annotation(xref="paper", x=1, y=row, xanchor="left", text=bar.shown, showarrow=False)
    plot.update_xaxes(scale.axis(), fixedrange=True)
    labels = [plain(name, name_length) + f"<br>{bar.title}" * (bar.title != "error") for name, bar in zip(names, bars)]
    plot.update_yaxes(tickvals=rows, ticktext=labels, range=[len(rows) - 0.5, -1], showgrid=False, fixedrange=True)
    return plot.update_layout(
        showlegend=not comparison.emulated,
        legend={"x": 1, "xanchor": "right"},
        margin_r=16 + 7 * max((len(bar.shown) for bar in bars), default=0),
    )


def finite_pairs(output: internal.OutputError) -> tuple[np.ndarray, np.ndarray]:
    """The sampled elements that are finite in both models: fp32's, then the mixed model's."""
    if len(output.reference_values) != len(output.mixed_values):
        return np.zeros(0), np.zeros(0)
    reference, mixed = np.array(output.reference_values, float), np.array(output.mixed_values, float)
    finite = np.isfinite(reference) & np.isfinite(mixed)
    return reference[finite], mixed[finite]


def histogram(output: internal.OutputError) -> go.Figure:
    reference, mixed = finite_pairs(output)
    plot = figure(250, "mixed − fp32", "elements")
    return plot.add_histogram(x=(mixed - reference).tolist(), nbinsx=60, marker_color=palette.BLUE)


def values(output: internal.OutputError) -> go.Figure:
    reference, mixed = finite_pairs(output)
    ends = [float(reference.min()), float(reference.max())]
    plot = figure(250, "fp32", "mixed")
    plot.add_scatter(x=ends, y=ends, mode="lines", line={"color": palette.GREY, "width": 1}, hoverinfo="skip")
    return plot.add_scatter(
        x=reference.tolist(),
        y=mixed.tolist(),
        mode="markers",
        marker={"color": palette.BLUE, "size": 4, "opacity": 0.6},
        hovertemplate="fp32 %{x:.6g}<br>mixed %{y:.6g}<extra></extra>",
    )


def depth(blame: core.Blame, most: int = 3000) -> go.Figure:
    """Error at each node in graph order. Of more than `most` nodes, the worst of each stretch."""
    nodes = list(enumerate(blame.node_errors.items()))
    step = math.ceil(len(nodes) / most) or 1
    nodes = [max(nodes[at : at + step], key=lambda item: item[1][1].local_error) for at in range(0, len(nodes), step)]
    nodes = [item for item in nodes if item[1][1].error != 0]
    scale = LogScale(error.error for _, (_, error) in nodes)
    plot = figure(260, "node, in graph order", "relative L2 error")
    plot.add_scatter(
        name="at the node, with all that it inherits",
        x=[at for at, _ in nodes],
        y=[scale.place(error.error) for _, (_, error) in nodes],
        mode="lines+markers",
        line={"color": palette.BLUE, "width": 1},
        marker={"size": 3},
        customdata=[[at] for at, _ in nodes],
        hovertext=[
            f"{plain(key)}<br>error {text.error(error.error)}, its own {text.error(error.local_error)}"
            for _, (key, error) in nodes
        ],
        hoverinfo="text",
    )
    position = {key: at for at, key in enumerate(blame.node_errors)}
    blamed = [suspect.id for suspect in blame.nodes if suspect.id in position][:10]
    plot.add_scatter(
        name="most to blame",
        x=[position[key] for key in blamed],
        y=[scale.place(blame.node_errors[key].error) for key in blamed],
        mode="markers",
        marker={"color": palette.RED, "size": 10, "symbol": "diamond"},
        customdata=[[position[key]] for key in blamed],
        hovertext=[plain(key) for key in blamed],
        hoverinfo="text",
    )
    return plot.update_yaxes(scale.axis()).update_layout(showlegend=True)
