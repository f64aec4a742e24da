"""Error against what it buys: of the runs so far, and of the search's frontier."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import plotly.graph_objects as go

from .. import palette, text
from .base import LinearScale, LogScale, figure, plain, verdict_colour

COST = "estimated cost (fp32 = 1)"


class Point(NamedTuple):
    key: int  # What a click reports.
    label: str
    x: float
    error: float
    passed: bool | None


def _labels(points: Sequence[Point], scale: LinearScale | LogScale, marked: int | None) -> list[str]:
    """Of points that nearly coincide, only one is labelled."""
    width = max(point.x for point in points) - min(point.x for point in points) or 1.0
    cells: dict[tuple[int, int], Point] = {}
    for point in sorted(points, key=lambda point: point.key != marked):
        x, y = round(50 * point.x / width), round(16 * scale.height(point.error))
        if not any((x + right, y + up) in cells for right in (-1, 0, 1) for up in (-1, 0, 1)):
            cells[x, y] = point
    return [point.label if point in cells.values() else "" for point in points]


def scatter(
    points: Sequence[Point], x_title: str, bound: float | None, marked: int | None, *, joined: bool = False
) -> go.Figure:
    errors = [point.error for point in points] + ([] if bound is None else [bound])
    close = max(errors) <= 20 * min(filter(None, errors), default=0) < math.inf
    scale = LinearScale(errors) if close else LogScale(errors)
    plot = figure(290, plain(x_title), "worst output's error")
    plot.add_scatter(
        x=[point.x for point in points],
        y=[scale.place(point.error) for point in points],
        mode="lines+markers+text" if joined else "markers+text",
        line={"color": palette.PALE, "width": 2},
        text=_labels(points, scale, marked),
        textposition="top right",
        cliponaxis=False,
        marker={
            "size": 12,
            "color": [verdict_colour(point.passed) for point in points],
            "symbol": ["x" if point.passed is False else "circle" for point in points],
        },
        unselected={"marker": {"opacity": 1}, "textfont": {"color": palette.INK}},
        customdata=[[point.key] for point in points],
        hovertext=[f"{point.label}: error {text.error(point.error)} at {point.x:.3g}" for point in points],
        hoverinfo="text",
    )
    for point in (point for point in points if point.key == marked):
        ring = {"symbol": "circle-open", "size": 21, "color": palette.PURPLE, "line": {"width": 2}}
        plot.add_scatter(
            x=[point.x], y=[scale.place(point.error)], marker=ring, hoverinfo="skip", unselected_marker_opacity=1
        )
    if bound is not None:
        dashed = {"color": palette.INK, "width": 1, "dash": "dash"}
        plot.add_hline(y=scale.place(bound), line=dashed)
        words = {"text": f"bound {text.error(bound)}", "showarrow": False, "xanchor": "right", "yanchor": "bottom"}
        plot.add_annotation(xref="paper", x=1, y=bound if close else math.log10(scale.place(bound)), **words)
    return plot.update_yaxes(scale.axis()).update_xaxes(exponentformat="none")
