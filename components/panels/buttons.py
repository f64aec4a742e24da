"""The buttons that several panels show."""

from typing import Any

import streamlit as st

import core

from .. import actions, text
from ..graph.selection import NodeSelection
from ..text import quiet, tag
from ..work import edits
from ..work.bench import Bench


def show_nodes(label: str, key: str, ids: tuple[str, ...], panel: str | None = "Node") -> None:
    st.button(label, key, None, actions.select, [NodeSelection(ids)], {"panel": panel}, size="small")


def run(bench: Bench, label: str, key: str, kind: Any = "primary", **options: Any) -> None:
    st.button(label, key, None, actions.run, type=kind, disabled=bench.jobs.busy, **options)


def can_fix(comparison: core.Comparison) -> bool:
    """Whether the run is wrong, or nearly so, in a way that another plan could fix."""
    return comparison.is_narrow or (comparison.failure is not None and comparison.no_figure != "nothing compared")


def fix(bench: Bench) -> None:
    st.button("Fix it", "mend", None, actions.fix, type="primary", disabled=bench.jobs.busy, size="medium")


def about_fix(plan: core.Plan) -> text.Html:
    first = "resolves the locked plan anew, then " * plan.replayed
    if edits.is_forced(plan):
        first = "takes back “Force every node low” and turns the repairs on. It then "
    return quiet(tag("b", "Fix it "), f"{first}keeps in fp32 the fewest nodes that meet the bound. Undo reverts it.")


def offer_fix(bench: Bench) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        fix(bench)
        text.show(about_fix(bench.plan))
