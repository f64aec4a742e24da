"""Error against what it buys: of the runs so far, and of the search's frontier."""

from collections.abc import Sequence
from typing import NamedTuple

import plotly.graph_objects as go

from .. import palette, text
from .base import LogScale, figure, plain, verdict_colour

COST = "estimated cost (fp32 = 1)"


class Point(NamedTuple):
    key: int  # What a click reports.
    label: str
    x: float
    error: float
    passed: bool | None


def scatter(
    points: Sequence[Point], x_title: str, bound: float | None, marked: int | None, *, joined: bool = False
) -> go.Figure:
    scale = LogScale([bound, *(point.error for point in points)])
    plot = figure(290, plain(x_title), "worst output's error")
    plot.add_scatter(
        x=[point.x for point in points],
        y=[scale.place(point.error) for point in points],
        mode="lines+markers+text" if joined else "markers+text",
        line={"color": palette.PALE, "width": 2},
        text=[point.label if len(points) <= 20 or point.key == marked else "" for point in points],
        textposition="top center",
        cliponaxis=False,
        marker={
            "size": [17 if point.key == marked else 12 for point in points],
            "color": [verdict_colour(point.passed) for point in points],
            "symbol": ["x" if point.passed is False else "circle" for point in points],
            "line": {"color": palette.PURPLE, "width": [3 * (point.key == marked) for point in points]},
            "opacity": 1,
        },
        unselected={"marker": {"opacity": 1}},
        customdata=[[point.key] for point in points],
        hovertext=[f"{point.label}: error {text.error(point.error)} at {point.x:.3g}" for point in points],
        hoverinfo="text",
    )
    if bound is not None:
        plot.add_hline(y=scale.place(bound), line={"color": palette.INK, "width": 1, "dash": "dash"})
        plot.add_scatter(
            x=[None],
            y=[None],
            mode="lines",
            name=f"bound {text.error(bound)}",
            line={"color": palette.INK, "width": 1, "dash": "dash"},
        )
        plot.update_traces(showlegend=False, selector=0).update_layout(showlegend=True)
    return plot.update_yaxes(scale.axis()).update_xaxes(exponentformat="none")
