"""Error against what it buys: of the runs so far, and of the search's frontier."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import plotly.graph_objects as go

from .. import palette, text
from .base import LinearScale, LogScale, figure, plain, verdict_colour

_SYMBOLS = "circle", "diamond", "square", "triangle-up", "star", "hexagon", "triangle-down", "pentagon"
_LABEL_WIDTH, _LABEL_HEIGHT = 0.025, 0.07  # As shares of the plot.


class Point(NamedTuple):
    key: int  # What a click reports.
    label: str
    x: float
    error: float
    times_bound: float | None  # Of the output that is worst for its own bound.
    passed: bool | None
    headline: str = ""  # The figure that `times_bound` is of.
    group: str = ""  # Each group has a marker of its own, which a legend explains.


class Axis(NamedTuple):
    """What the points' `x` is."""

    title: str
    unit: str = ""
    fp32: float | None = None  # Where to mark the source's own figure.


COST = Axis("estimated cost (fp32 = 1)")


def by_size(sizes: Sequence[int]) -> tuple[Axis, list[float]]:
    """An axis in the unit that suits these numbers of bytes, and their places on it."""
    power = min(max(int(math.log10(max(*sizes, 1))) // 3, 1), 3)
    unit = ("kB", "MB", "GB")[power - 1]
    return Axis(f"size, {unit}", unit), [size / 1000**power for size in sizes]


def _hover(point: Point, times: str, unit: str) -> str:
    figure = plain(point.headline) or f"largest error {text.error(point.error)}"
    name = f"{point.label} {point.group}".rstrip()
    return f"{name}: {times}{figure}, at {text.number(point.x)} {unit}".rstrip()


def _label_sides(spots: Sequence[tuple[float, float]], first: int, line: float | None) -> list[str | None]:
    """For each point, the side on which its label covers no other point or label, nor the bound's line, if one does.

    `spots` and `line` are shares of the plot's width and height. The point at `first` chooses first.
    """
    taken = list(spots)
    sides: list[str | None] = [None] * len(spots)
    for at in sorted(range(len(spots)), key=lambda at: at != first):
        for side, step in (("top center", _LABEL_HEIGHT), ("bottom center", -_LABEL_HEIGHT)):
            x, y = spots[at][0], spots[at][1] + step
            near = (other_y for other_x, other_y in taken if abs(x - other_x) < _LABEL_WIDTH)
            is_on_the_line = line is not None and abs(y - line) < _LABEL_HEIGHT / 2
            if y > 0 and not is_on_the_line and all(abs(y - other_y) > 0.95 * _LABEL_HEIGHT for other_y in near):
                sides[at] = side
                taken.append((x, y))
                break
    return sides


def scatter(points: Sequence[Point], axis: Axis, marked: int | None, *, joined: bool = False) -> go.Figure:
    """Error is plotted as a multiple of its own bound, so that what fails is above the line, whatever each output's
    bound is. With no bound, it is plotted as it is."""
    # A run that broke has a ratio, infinity, even with no bound.
    finite = [point for point in points if math.isfinite(point.error)] or points
    is_bounded = all(point.times_bound is not None for point in finite)
    heights = [point.error if not is_bounded or point.times_bound is None else point.times_bound for point in points]
    values = heights + [1.0] * is_bounded
    close = is_bounded and max(values) <= 20 * min(filter(None, values)) < math.inf
    scale = LinearScale(values) if close else LogScale(values, text.times if is_bounded else None)
    # Beside fp32's figure the axis starts at zero, or noise would look like a large gain.
    across = [point.x for point in points] + ([0.0, axis.fp32] if axis.fp32 else [])
    least, most = min(across), max(across)
    pad = 0.08 * (most - least) or 0.2 * most or 1.0
    left, right = max(least - pad, 0.0), most + pad
    spots = [((point.x - left) / (right - left), scale.height(height)) for point, height in zip(points, heights)]
    first = next((at for at, point in enumerate(points) if point.key == marked), 0)
    sides = _label_sides(spots, first, scale.height(1) if is_bounded else None)

    symbols = dict(zip(dict.fromkeys(point.group for point in points if point.group), itertools.cycle(_SYMBOLS)))

    plot = figure(290, plain(axis.title), "error ÷ its bound" if is_bounded else "worst output's error")
    plot.add_scatter(
        x=[point.x for point in points],
        y=list(map(scale.place, heights)),
        mode="lines+markers+text" if joined else "markers+text",
        line={"color": palette.PALE, "width": 2},
        text=[point.label if side else "" for point, side in zip(points, sides)],
        textposition=[side or "top center" for side in sides],
        cliponaxis=False,
        marker={
            "size": [15 if point.key == marked else 11 for point in points],
            "color": [verdict_colour(point.passed) for point in points],
            "symbol": [symbols.get(point.group) or ("x" if point.passed is False else "circle") for point in points],
            "line": {"color": palette.PURPLE, "width": [3 * (point.key == marked) for point in points]},
            "opacity": 1,
        },
        unselected={"marker": {"opacity": 1}, "textfont": {"color": palette.INK}},
        customdata=[[point.key] for point in points],
        hovertext=[
            _hover(point, f"{text.times(height)} its bound, " * is_bounded, axis.unit)
            for point, height in zip(points, heights)
        ],
        hoverinfo="text",
        showlegend=False,
    )
    for group, symbol in symbols.items():
        marker = {"symbol": symbol, "size": 10, "color": palette.GREY}
        plot.add_scatter(x=[None], y=[None], mode="markers", marker=marker, name=plain(group))
    legend = {"y": 0, "yref": "container", "yanchor": "bottom", "itemclick": False, "itemdoubleclick": False}
    plot.update_layout(showlegend=bool(symbols), legend=legend)
    if is_bounded:
        plot.add_hline(y=1, line={"color": palette.INK, "width": 1, "dash": "dash"})
        plot.add_annotation(xref="paper", x=1, y=int(close), text="bound", showarrow=False, xanchor="left")
        plot.update_layout(margin_r=48)
    if axis.fp32:
        plot.add_vline(x=axis.fp32, line={"color": palette.ORANGE, "width": 2})
        plot.add_annotation(x=axis.fp32, yref="paper", y=1, text="fp32", showarrow=False, yanchor="bottom")
    plot.update_xaxes(exponentformat="none", range=[left, right])
    return plot.update_yaxes(scale.axis()).update_layout(margin_t=20)
