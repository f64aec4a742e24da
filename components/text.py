"""Number formats, and HTML in which text from a model or a user is escaped.

Streamlit reads Markdown in labels, captions and alerts, so such text goes through `tag` and `show` alone.
"""

import html
import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime

import streamlit as st

import core

from .palette import Shade
from .work.saved.records import now
from .work.wording import place_of

# The library's number formats, under names short enough for f-strings.
count, error, number = core.format_count, core.format_error, core.format_number
share, size = core.format_share, core.format_size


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


def _unbroken(children: Iterable[object]) -> Iterator[object]:
    """A browser would end a line at the minus of 1.0e-2."""
    for child in children:
        if isinstance(child, str) and not isinstance(child, Html):
            pieces = enumerate(re.split(r"(\d\.\d+e-\d+)", child))
            yield from (tag("span.unbroken", piece) if at % 2 else piece for at, piece in pieces)
        else:
            yield child


def show(*children: object) -> None:
    st.html(tag("div.hw", *children))


def note(tone: str, *children: object) -> Html:
    """`tone` is good, info, warn or bad."""
    return tag(f"div.note.{tone}", *_unbroken(children))


def paragraph(*children: object) -> Html:
    return tag("p", *_unbroken(children))


def quiet(*children: object) -> Html:
    return tag("p.quiet", *_unbroken(children))


def chip(label: str, fill: str) -> Html:
    return tag("span.chip", label, style=f"background:{fill};color:{Shade(label, fill).ink}")


def node_name(node_id: str, scope: str) -> Html:
    """The scope leads, where there is one to add: an id such as node_MatMul_307 says little."""
    return tag("div", bool(scope) and tag("code.scope", scope), tag("code.id", node_id))


def table(head: list[str], rows: list[list[object]]) -> Html:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", cell) for cell in head)), *lines)


def escaped(words: str) -> str:
    """With Markdown escaped, for a label or a tooltip."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", words)


def headline(comparison: core.Comparison, *, with_bound: bool = False) -> str:
    """The figure that decides the run's verdict, as in "KL divergence of logits 1.9e-4"."""
    lead = comparison.headline
    return f"{lead.title} of {tail(lead.output, 24)} {lead.figure} {lead.bound * with_bound}".strip()


def verdict_chip(comparison: core.Comparison) -> Html:
    """Green only for a pass with no reservation."""
    tone, label, why = {
        "passes": ("good", "✓ passes", ""),
        "fails": ("bad", "✕ fails", comparison.failure),
        "synthetic": ("warn", "passes so far", f"On {comparison.provenance} inputs only. Real data may differ."),
        "emulation_only": ("warn", "passes so far", comparison.caveat),
        "no_verdict": ("plain", "no verdict", "It did not measure all that has a bound."),
    }[comparison.standing]
    return tag(f"span.chip.{tone}", label, title=why or "")


def times(ratio: float) -> str:
    """An error as a multiple of its bound."""
    if not math.isfinite(ratio):
        return "NaN/Inf"
    return ">1×" if number(ratio) == "1" and ratio > 1 else f"{number(ratio)}×"


def scale(factor: float) -> str:
    """A power of two, in little room."""
    exponent = round(math.log2(factor))
    return f"2^{exponent}" if abs(exponent) > 13 else f"1/{2**-exponent}" if exponent < 0 else f"×{2**exponent}"


def shape(dims: tuple[int | str | None, ...] | None) -> str:
    return "shape unknown" if dims is None else " × ".join("?" if dim is None else str(dim) for dim in dims) or "scalar"


def tail(name: str, length: int = 40) -> str:
    """Shortened at its start, since ids differ at their ends."""
    return name if len(name) <= length else f"…{name[1 - length :]}"


def ago(time: datetime) -> str:
    seconds = (now() - time).total_seconds()
    for unit, scale in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= scale:
            return f"{count(int(seconds // scale), unit)} ago"
    return "just now"


def progress(words: str, fraction: float) -> Html:
    bar = tag("div.track", tag("div", style=f"width:{max(fraction, 0.03):.0%}"))
    return tag("div.hw.progress", tag("small", words), bar, title=words, role="progressbar")


def evaluations(result: core.Blame | core.Tuning) -> str:
    return count(result.evaluations, "evaluation") + f", {result.reused:,} from an earlier run" * bool(result.reused)


def origin(comparison: core.Comparison) -> str:
    """Where the error came from, in a word or two."""
    comparison = comparison if comparison.emulated else comparison.decided_by
    place = "emulated" if comparison.emulated else place_of(comparison)
    place += f", {comparison.reference.removeprefix('the ')}" * (comparison.reference != "fp32")
    return f"{place}, {comparison.provenance} inputs" if comparison.synthetic else place
