"""A plan's repairs, each with its switch, and the button that mends a plan which measured wrong."""

import streamlit as st

import core

from .. import actions, text
from ..graph.selection import Selection
from ..text import quiet, tag
from ..work import mending
from ..work.bench import Bench

LISTED = 3
_KINDS = {"rescale": "Rescaled. "}


def _turn(plan: core.Plan, name: str, on: bool) -> None:
    skipped = tuple(other for other in plan.skip_repairs if other != name) + (name,) * (not on)
    actions.edit(
        f"The repair is {'on again' if on else 'off; with no node selected, you can turn it on'}.", skip_repairs=skipped
    )


def listed(plan: core.Plan, repairs: list[core.Repair], place: str) -> None:
    for at, repair in enumerate(repairs[:LISTED]):
        with st.container(horizontal=True, wrap=False, gap="xsmall"):
            text.show(tag("div.context", quiet(tag("b", _KINDS.get(repair.kind, "Repaired. ")), repair.reason)))
            with st.container(width="content", gap="xsmall"):
                st.button("Show", f"{place}_{at}", None, actions.select, [Selection(repair.nodes)], size="small")
                st.button("Turn off", f"{place}_off_{at}", None, _turn, [plan, repair.name, False], size="small")
    if len(repairs) > LISTED:
        text.show(quiet(f"And {len(repairs) - LISTED} more. Select a node to see those that touch it."))


def overview(plan: core.Plan) -> None:
    if plan.repairs or plan.skip_repairs:
        text.show(tag("h5", "Repairs"))
    listed(plan, list(plan.repairs), "repair")
    for at, name in enumerate(plan.skip_repairs):
        with st.container(horizontal=True, wrap=False, gap="xsmall"):
            text.show(quiet(tag("b", "Off: "), tag("code", text.tail(name), title=name)))
            st.button("Turn on", f"repair_on_{at}", None, _turn, [plan, name, True], size="small")


def offer_freezing(plan: core.Plan) -> None:
    found = (one for one in plan.warnings if isinstance(one, core.Diagnostic) and one.code == "weights_as_inputs")
    if warning := next(found, None):
        amount = text.count(warning.arguments["count"], "weight")
        text.show(
            text.note("warn", f"The model lists {amount} as inputs too, so they stay fp32 and the file stays large.")
        )
        about = "Makes them constants. Nobody can feed them to the export."
        st.button(
            "Freeze them", "freeze_weights", about, actions.edit, ["Weights frozen."], {"freeze": True}, size="small"
        )


def is_wrong(comparison: core.Comparison) -> bool:
    """In a way that another plan could mend."""
    return comparison.failure is not None and comparison.no_figure != "nothing compared"


def fix_button(bench: Bench) -> None:
    st.button("Fix it", "mend", None, actions.mend, type="primary", disabled=bool(bench.activity), size="medium")


def what_fixing_does(plan: core.Plan) -> text.Html:
    first = "resolves the locked plan anew, then " * plan.replayed
    if mending.is_forced(plan):
        first = "takes back “Force every node low” and turns the repairs on. It then "
    return quiet(tag("b", "Fix it "), f"{first}keeps in fp32 the fewest nodes that meet the bound. Undo reverts it.")


def offer_fixing(bench: Bench) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        fix_button(bench)
        text.show(what_fixing_does(bench.plan))
