"""The filters of the Nodes page, and the part of the selection that they leave in view."""

from typing import NamedTuple

import streamlit as st

import core
from core import internal

from . import state
from .graph.search import search
from .graph.selection import NodeSelection
from .work import edits
from .work.bench import Bench

KINDS = (*internal.COLOURS, "low", "fp32", "overridden")


class Filters(NamedTuple):
    query: str = ""
    only: tuple[str, ...] = ()  # Of `KINDS` and the integer types. Those of one sort add up; different sorts narrow.

    def listed(self, plan: core.Plan) -> list[str]:
        """The nodes that pass, in graph order."""
        try:
            found = set(search(plan, self.query).ids) if self.query else plan.nodes.keys()
        except core.InputError:  # It matches no node.
            return []
        colours, integers = set(self.only) & set(internal.COLOURS), set(filter(internal.is_integer, self.only))
        lows = {kind == "low" for kind in self.only if kind in ("low", "fp32")}
        if "overridden" in self.only:
            found = found & edits.winners(plan).keys()

        def passes(decision: core.Decision) -> bool:
            pairs = (decision.colour, colours), (decision.is_low, lows), (decision.integer_type, integers)
            return all(not wanted or own in wanted for own, wanted in pairs)

        return [
            node.id
            for node in plan.graph_nodes
            if node.id in found and (one := plan.nodes.get(node.id)) and passes(one)
        ]


def keys(bench: Bench) -> tuple[str, str]:
    """Of the two widgets. Their values belong to one model."""
    work = bench.store.key + bench.name
    return f"filter--{work}", f"only--{work}"


def current(bench: Bench) -> Filters:
    """Read from the widgets themselves, since a new filter and a click on a button may arrive together."""
    query, only = map(st.session_state.get, keys(bench))
    return Filters((query or "").strip(), tuple(only or ()))


def selected() -> NodeSelection:
    """What an edit applies to: the selection, and on the Nodes page only those of its rows that are listed."""
    session, bench = state.session(), state.bench()
    chosen = session.view.selection
    if session.page != "nodes" or not chosen.ids or not any(filters := current(bench)):
        return chosen
    hidden = bench.plan.nodes.keys() - filters.listed(bench.plan)
    shown = tuple(key for key in chosen.ids if key not in hidden)
    return chosen if shown == chosen.ids else NodeSelection(shown)
