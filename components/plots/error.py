"""Plots of how a mixed model's results differ from fp32."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

import core
from core import internal

from .. import palette, text
from ..work.wording import place_of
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
        name="emulated" if comparison.emulated else place_of(comparison),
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
    errors, keys = blame.node_errors, list(blame.node_errors)
    position, step = {key: at for at, key in enumerate(keys)}, math.ceil(len(keys) / most) or 1
    worst = (max(keys[at : at + step], key=lambda key: errors[key].local_error) for at in range(0, len(keys), step))
    shown = [key for key in worst if errors[key].error != 0]
    blamed = [suspect.id for suspect in blame.nodes if suspect.id in position][:10]
    scale = LogScale(errors[key].error for key in shown)
    plot = figure(260, "node, in graph order", "relative L2 error")

    def add(name: str, nodes: list[str], hover: Callable[[str], str], **style: Any) -> None:
        x, y = [position[key] for key in nodes], [scale.place(errors[key].error) for key in nodes]
        clicks, labels = [[at] for at in x], list(map(hover, nodes))
        plot.add_scatter(name=name, x=x, y=y, customdata=clicks, hovertext=labels, hoverinfo="text", **style)

    def figures(key: str) -> str:
        return f"{plain(key)}<br>error {text.error(errors[key].error)}, its own {text.error(errors[key].local_error)}"

    curve = {"line": {"color": palette.BLUE, "width": 1}, "marker": {"size": 3}}
    add("at the node, with all that it inherits", shown, figures, mode="lines+markers", **curve)
    diamond = {"color": palette.RED, "size": 10, "symbol": "diamond"}
    add("most to blame", blamed, plain, mode="markers", marker=diamond)
    return plot.update_yaxes(scale.axis()).update_layout(showlegend=True)
