"""Figures in words, and markup in which text from a model or a user stays text.

Streamlit reads Markdown in labels, captions and alerts, so such text goes through `tag` and `show` alone.
"""

import html
import math
import re
from datetime import datetime

import streamlit as st

import core

from .palette import Shade
from .work.records import now


class Html(str):
    """Markup that `tag` built. Any other string is escaped."""


def tag(name: str, *children: object, **attributes: str) -> Html:
    """`name` may carry classes, as in "div.card.bad". Children that are None or False are left out."""
    element, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    opening = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    inside = "".join(
        child if isinstance(child, Html) else html.escape(str(child))
        for child in children
        if child is not None and child is not False
    )
    return Html(f"<{element}{opening}>{inside}</{element}>")


def show(*children: object) -> None:
    st.html(tag("div.hw", *children))


def note(tone: str, *children: object) -> Html:
    """`tone` is good, info, warn or bad."""
    return tag(f"div.note.{tone}", *children)


def quiet(*children: object) -> Html:
    return tag("p.quiet", *children)


def chip(label: str, fill: str) -> Html:
    return tag("span.chip", label, style=f"background:{fill};color:{Shade(label, fill).ink}")


def node_name(node_id: str, scope: str) -> Html:
    """The scope leads, where there is one to add: an id such as node_MatMul_307 says little."""
    return tag("div", bool(scope) and tag("code.scope", scope), tag("code.id", node_id))


def table(head: list[str], rows: list[list[object]]) -> Html:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", cell) for cell in head)), *lines)


def unmarked(words: str) -> str:
    """For a tooltip, which has no other way to keep text as text."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", words)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "–"
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def error(value: float | None) -> str:
    if value is None:
        return "–"
    if not math.isfinite(value):
        return "NaN/Inf"
    if 0.1 <= value < 100:
        return f"{value:.2f}"
    return number(value) if value == 0 or value >= 100 else f"{value:.1e}".replace("e-0", "e-")


def worst(comparison: core.Comparison) -> str:
    return comparison.no_figure or error(comparison.error)


def share(value: float) -> str:
    """Never rounds to all or to nothing."""
    return ">99%" if 0.995 <= value < 1 else "<1%" if 0 < value < 0.005 else f"{value:.0%}"


def scale(factor: float) -> str:
    """A power of two, in little room."""
    exponent = round(math.log2(factor))
    return f"2^{exponent}" if abs(exponent) > 13 else f"1/{2**-exponent}" if exponent < 0 else f"×{2**exponent}"


def size(amount: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if amount >= scale * 0.9995:
            return f"{amount / scale:.3g} {unit}"
    return f"{amount:.0f} B"


def shape(dims: tuple[int | str | None, ...] | None) -> str:
    return "shape unknown" if dims is None else " × ".join("?" if dim is None else str(dim) for dim in dims) or "scalar"


def tail(name: str, length: int = 40) -> str:
    """Ids differ at their ends."""
    return name if len(name) <= length else f"…{name[1 - length :]}"


def ago(time: datetime) -> str:
    seconds = (now() - time).total_seconds()
    for unit, scale in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= scale:
            return f"{count(int(seconds // scale), unit)} ago"
    return "just now"


def evaluations(result: core.Blame | core.Tuning) -> str:
    return count(result.evaluations, "evaluation") + f", {result.reused:,} from an earlier run" * bool(result.reused)


def place_of(comparison: core.Comparison) -> str:
    """Of a run that was not emulated."""
    return f"on {'software ' * comparison.software}{core.TARGET_LABELS[comparison.device]}"


def origin(comparison: core.Comparison) -> str:
    """Where the error came from, in a word or two."""
    place = "emulated" if comparison.emulated else place_of(comparison)
    place += ", partly converted source" * (comparison.reference != "fp32")
    return f"{place}, synthetic inputs" if comparison.synthetic else place
