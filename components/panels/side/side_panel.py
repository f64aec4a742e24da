"""The panel beside the graph and the table: the override buttons, and tabs."""

from functools import partial

import streamlit as st

import core
from core import internal

from ... import actions, node_filters, state, text, widgets
from ...graph.selection import NodeSelection
from ...text import tag
from ...work import edits
from ...work.bench import Bench
from .. import result
from . import blame, fusions, inspector, mixed_file, overrides, transfer

PANELS = {
    "Node": inspector.render,
    "Result": result.render,
    "Blame": blame.render,
    "Overrides": overrides.render,
    "Fusion": fusions.render,
    "Transfer": transfer.render,
    "File": mixed_file.render,
}


def _selected(plan: core.Plan, selection: NodeSelection, chosen: list[str]) -> text.Html:
    """What the buttons will act on, whichever tab is open."""
    session = state.session()
    hidden = len(edits.reached(plan, session.view.selection.ids)) - len(chosen)
    if not chosen and not hidden:
        is_graph = session.page == "graph"
        hint = "Click a node to see why, or to override it." if is_graph else "Tick rows to override them."
        return tag("div.hw.selected", "These nodes have nothing to decide." if selection.ids else hint)
    amount = tag("b", f"{text.count(len(chosen), 'node')} selected")
    if hidden:
        return tag("div.hw.selected", amount, f" · the filters hide {hidden:,} more")
    name = selection.selector or (chosen[0] if len(chosen) == 1 else "")
    return tag("div.hw.selected", amount, bool(name) and tag("code", f" {text.tail(name, 32)}"), title=name)


def _buttons(bench: Bench) -> None:
    plan, low, selection = bench.plan, bench.plan.dtype, node_filters.selected()
    chosen = edits.reached(plan, selection.ids)
    overridden = bool(chosen) and not edits.winners(plan).keys().isdisjoint(chosen)
    buttons: list[tuple[internal.Colour | None, str, str, str]] = [
        ("always", "A", f"in {low}", f"Compute in {low}, even where that takes a Cast."),
        ("follow", "F", "as its inputs", f"Compute in {low} if its inputs arrive in {low}, and else in fp32."),
        ("never", "N", "in fp32", "Stay in fp32: safe, but it may take Casts."),
        (None, "U", "no override", "Take the overrides of colour and weights away, so that Halfwise decides again."),
    ]
    with st.container(key="overriding"):
        st.html(_selected(plan, selection, chosen))
        with st.container(horizontal=True, wrap=False, gap="xsmall", key="colours"):
            for colour, shortcut, _, _ in buttons:
                label, key = (colour.title(), f"set_{colour}") if colour else ("Reset", "reset")
                apply = partial(actions.override, colour) if colour else actions.reset
                is_idle = not (chosen if colour else overridden)
                widgets.button(label, key, apply, disabled=is_idle, width="stretch", shortcut=shortcut, size="medium")
        st.html(tag("div.hw.meanings", *(tag("span", short, title=long) for _, _, short, long in buttons)))


def render(bench: Bench, names: tuple[str, ...]) -> None:
    _buttons(bench)
    session = state.session()
    current = session.view.panel if session.view.panel in names else names[0]
    with widgets.tabs(f"panel_{session.page}", names, current, session.view.setter("panel")):
        PANELS[current](bench)
