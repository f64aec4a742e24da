"""A plan's repairs, each with its switch."""

import streamlit as st

import core

from ... import actions, text, widgets
from ...text import quiet, tag
from .. import buttons

LISTED = 3
_KINDS = {"rescale": "Rescaled. "}


def _switch(plan: core.Plan, name: str, on: bool) -> None:
    skipped = tuple(other for other in plan.skip_repairs if other != name) + (name,) * (not on)
    actions.edit(
        f"The repair is {'on again' if on else 'off; with no node selected, you can turn it on'}.", skip_repairs=skipped
    )


def listed(plan: core.Plan, repairs: list[core.Repair], place: str) -> None:
    for at, repair in enumerate(repairs[:LISTED]):
        with st.container(horizontal=True, wrap=False, gap="xsmall"):
            text.show(tag("div.context", quiet(tag("b", _KINDS.get(repair.kind, "Repaired. ")), repair.reason)))
            with st.container(width="content", gap="xsmall"):
                buttons.show_nodes("Show", f"{place}_{at}", repair.nodes)
                widgets.button("Turn off", f"{place}_off_{at}", _switch, plan, repair.name, False, size="small")
    if len(repairs) > LISTED:
        text.show(quiet(f"And {len(repairs) - LISTED} more. Select a node to see those that touch it."))


def overview(plan: core.Plan) -> None:
    if plan.repairs or plan.skip_repairs:
        text.show(tag("h5", "Repairs"))
    listed(plan, list(plan.repairs), "repair")
    for at, name in enumerate(plan.skip_repairs):
        with st.container(horizontal=True, wrap=False, gap="xsmall"):
            text.show(quiet(tag("b", "Off: "), tag("code", text.tail(name), title=name)))
            widgets.button("Turn on", f"repair_on_{at}", _switch, plan, name, True, size="small")
