"""What all the plots share."""

import html
import math
from collections.abc import Callable, Iterable
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from .. import palette, text

CONFIG = {"displayModeBar": False}


def plain(name: str, length: int = 200) -> str:
    """Plotly reads tags in labels and hover text."""
    return html.escape(text.tail(name, length), quote=False)


def figure(height: int, x: str | None = None, y: str | None = None) -> go.Figure:
    axis = {
        "gridcolor": "#eceff3",
        "zeroline": False,
        "automargin": True,
        "ticklabelstandoff": 3,
        "exponentformat": "e",
    }
    layout = {
        "template": "none",
        "height": height,
        "margin": {"l": 4, "r": 12, "t": 8, "b": 4},
        "font": {"family": '"Source Sans", sans-serif', "size": 12, "color": palette.INK},
        "showlegend": False,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "xaxis": {**axis, "title": {"text": x, "standoff": 12}},
        "yaxis": {**axis, "title": {"text": y, "standoff": 16}},
    }
    return go.Figure(layout=layout)


class LinearScale:
    """For multiples of a bound that are too close together for a log axis to tell apart."""

    def __init__(self, values: Iterable[float]) -> None:
        self.top = 1.2 * max(values) or 1.0

    def place(self, value: float) -> float:
        return value

    def height(self, value: float) -> float:
        """From 0 at the bottom of the axis to 1 at its top."""
        return value / self.top

    def axis(self) -> dict[str, Any]:
        return {"range": [0, self.top], "ticksuffix": "×"}


class LogScale:
    """A log axis with room for what it cannot hold: zero sits at the bottom, NaN and Inf at the top."""

    def __init__(self, values: Iterable[float | None], label: Callable[[float], str] | None = None) -> None:
        self.label = label
        given = [value for value in values if value is not None]
        held = [math.log10(value) for value in given if 0 < value < math.inf] or [-3.0]
        self.has_zero, self.has_broken = 0 in given, not all(map(math.isfinite, given))
        self.low = math.floor(min(held) - 0.1) - self.has_zero
        self.high = math.ceil(max(held) + 0.1) + self.has_broken

    def place(self, value: float) -> float:
        return 10.0**self.high if not math.isfinite(value) else max(value, 10.0**self.low)

    def height(self, value: float) -> float:
        return (math.log10(self.place(value)) - self.low) / (self.high - self.low)

    def axis(self) -> dict[str, Any]:
        step = math.ceil((self.high - self.low) / 6)
        powers = [*range(self.low, self.high - step + 1, step), self.high]
        labels = [self.label(10.0**power) if self.label else "1" if power == 0 else f"1e{power}" for power in powers]
        if self.has_zero:
            labels[0] = "0"
        if self.has_broken:
            labels[-1] = "NaN/Inf"
        span = [self.low - 0.3, self.high + 0.3]
        return {"type": "log", "range": span, "tickvals": [10.0**power for power in powers], "ticktext": labels}


def verdict_colour(passed: bool | None) -> str:
    return palette.RED if passed is False else palette.BLUE if passed else palette.GREY


def draw(plot: go.Figure, key: str, alt: str, on_click: Callable[[int], None] | None = None) -> None:
    """`on_click` gets the first item of the clicked point's custom data."""

    def selected() -> None:
        points = st.session_state[key]["selection"]["points"]
        if on_click and points and points[0].get("customdata"):
            on_click(points[0]["customdata"][0])

    clicks: dict[str, Any] = {"on_select": selected, "selection_mode": "points"} if on_click else {}
    st.plotly_chart(plot, theme=None, config=CONFIG, key=key, alt=alt, **clicks)
