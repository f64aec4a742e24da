"""The Fix it button, for a plan that measured wrong."""

import streamlit as st

import core

from .. import actions, text
from ..text import quiet, tag
from ..work import edits
from ..work.bench import Bench


def can_help(comparison: core.Comparison) -> bool:
    """Whether the run is wrong, or nearly so, in a way that another plan could put right."""
    return comparison.is_narrow or (comparison.failure is not None and comparison.no_figure != "nothing compared")


def button(bench: Bench) -> None:
    st.button("Fix it", "mend", None, actions.fix, type="primary", disabled=bool(bench.activity), size="medium")


def explanation(plan: core.Plan) -> text.Html:
    first = "resolves the locked plan anew, then " * plan.replayed
    if edits.is_forced(plan):
        first = "takes back “Force every node low” and turns the repairs on. It then "
    return quiet(tag("b", "Fix it "), f"{first}keeps in fp32 the fewest nodes that meet the bound. Undo reverts it.")


def offer(bench: Bench) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        button(bench)
        text.show(explanation(bench.plan))
