"""The bar under the strip of a folder: its components, and the figures of the one on show."""

import streamlit as st

from .. import actions, text, widgets
from ..text import Html, count, tag
from ..work.bench import Bench
from ..work.wording import narrowed, short_names

SIDE_BY_SIDE = 6  # More components than this go into a list.


def _labels(bench: Bench) -> dict[str, str]:
    """◆ marks a component with overrides, as it does a node."""
    found = bench.runs.of_folder(bench.runs.current())
    at_fault = found and found.culprit and found.culprit.component
    return {
        name: short + " ◆" * bool(bench.components[name].plan.overrides) + " · at fault" * (name == at_fault)
        for name, short in short_names(bench.components).items()
    }


def _figures(bench: Bench) -> Html:
    summary, plan, folder = bench.summary, bench.plan, bench.folder
    figures = [
        narrowed(summary, "/".join(plan.low_types), plan.computes_low),
        count(summary.casts, "Cast"),
        f"{text.size(summary.size_bytes)} of {text.size(summary.source_bytes)}",
    ]
    if folder and not folder.takes_inputs(bench.name):
        figures.append("checked by itself, on built-in inputs")
    elif folder and bench.name in folder.decoders and len(folder.decoders) > 1:
        figures.append("its overrides reach the other decoders")
    words = " · ".join(figures)
    return tag("div.hw.component", words, title=f"{bench.name}: {words}")


def render(bench: Bench) -> None:
    labels, choose = _labels(bench), actions.show_component
    with widgets.row(key="switcher"):
        if len(labels) > SIDE_BY_SIDE:
            widgets.selectbox("Component", "component", labels, bench.name, choose, label_visibility="collapsed")
        else:
            labels = {name: text.escaped(label) for name, label in labels.items()}
            widgets.segments("Component", "component", labels, bench.name, choose, label_visibility="collapsed")
        st.html(_figures(bench))
