"""A plan's repairs, each with a switch. One that is off keeps its place and its explanation."""

from functools import partial
from typing import NamedTuple

import streamlit as st

import core

from ... import actions, state, text, widgets
from ...paging import paged
from ...text import quiet, tag
from ...work.saved.store import short_hash
from .. import buttons

A_PAGE = 3
_OFF = tag("span.chip.warn", "off")


class Entry(NamedTuple):
    name: str  # As in `skip_repairs`.
    is_on: bool
    repair: core.Repair | None  # None for a name that turns nothing off in this plan.


def _entries(plan: core.Plan) -> list[Entry]:
    """In graph order, so that none moves when another is switched."""
    order = {node: at for at, node in enumerate(plan.scopes)}

    def place(repair: core.Repair) -> tuple[int, str]:
        return min((order.get(key, 0) for key in repair.nodes), default=0), repair.name

    entries = [
        Entry(one.kind if one.kind in plan.skip_repairs else one.name, plan.options.allows(one), one)
        for one in sorted((*plan.repairs, *plan.skipped_repairs), key=place)
    ]
    named = {entry.name for entry in entries}
    return entries + [Entry(name, False, None) for name in plan.skip_repairs if name not in named]


def _switch(name: str, on: bool) -> None:
    skipped = tuple(other for other in state.bench().plan.skip_repairs if other != name) + (name,) * (not on)
    actions.edit(
        "The repair is on again." if on else "The repair is off, and listed under Overrides.", skip_repairs=skipped
    )


def _about(name: str, is_on: bool, repair: core.Repair | None) -> text.Html:
    if repair is None:
        return quiet(_OFF, " ", tag("code", text.tail(name), title=name))
    if not is_on:
        return quiet(_OFF, " ", tag("b", "With this repair: "), repair.reason)
    return quiet(tag("b", "Rescaled. " if repair.kind == "rescale" else "Repaired. "), repair.reason)


def _list(entries: list[Entry], place: str) -> None:
    for at, (name, is_on, repair), rows in paged(entries, f"{place}_page", A_PAGE):
        with rows, st.container(horizontal=True, wrap=False, gap="xsmall"):
            text.show(tag("div.context", _about(name, is_on, repair)))
            with st.container(width="content", gap="xsmall"):
                if repair:
                    buttons.show_nodes("Show", f"{place}_{at}", repair.nodes)
                # The key names the repair, so that a click which arrives late cannot reach another.
                key = f"{place}_{'off' if is_on else 'on'}_{at}--{short_hash(name)}"
                widgets.button("Turn off" if is_on else "Turn on", key, _switch, name, not is_on, size="small")


def of_node(plan: core.Plan, node_id: str) -> None:
    _list([entry for entry in _entries(plan) if entry.repair and node_id in entry.repair.nodes], "node_repair")


def _section(plan: core.Plan, title: str, entries: list[Entry], place: str) -> None:
    are_all_off = plan.repair == "off" and plan.computes_low
    if entries or are_all_off:
        text.show(tag("h5", title))
    if are_all_off:
        with widgets.row(gap="xsmall"):
            text.show(quiet(_OFF, " All repairs: nothing is rescaled, and no mask is saturated."))
            turn_on = partial(actions.edit, "Repairs are on again.", repair="auto")
            widgets.button("Turn on", f"{place}s_on", turn_on, size="small")
    _list(entries, place)


def of_plan(plan: core.Plan) -> None:
    _section(plan, "Repairs", _entries(plan), "repair")


def turned_off(plan: core.Plan) -> None:
    _section(plan, "Repairs that are off", [entry for entry in _entries(plan) if not entry.is_on], "skipped_repair")
