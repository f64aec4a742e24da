"""The controls above the graph."""

import uuid
from collections import Counter

import streamlit as st

import core

from .. import actions, state, widgets
from ..work.bench import Bench
from .cache import outline_of
from .colouring import COLOURINGS
from .search import search
from .selection import NodeSelection

SCOPES_LISTED = 3000


def _colour_by(name: str) -> None:
    """A colouring that lacks its measurement starts it."""
    bench, view = state.bench(), state.session().view
    view.colouring, view.keeps_colouring = name, bench.jobs.busy and name != "Blame"
    if name == "Fusion" and not view.selection.ids:
        view.panel = "Fusion"
    actions.measure_colouring()


def find(query: str) -> None:
    """A search with no match ends the selection too, so that no key edits nodes that the user has moved on from."""
    view = state.session().view
    view.searched = query
    try:
        found = search(state.bench().plan, query)
    except core.InputError:
        actions.select(NodeSelection())
        view.missed = uuid.uuid4().hex
        raise
    actions.select(found)
    if found.note:
        state.tell("info", found.note)


def _on_typed() -> None:
    """Enter also sends the query through the graph's frame, in order with the keys that follow. It counts once."""
    if (query := st.session_state["search"]) != state.session().view.searched:
        state.action(find)(query)


@state.action
def _pick(key: str) -> None:
    selector, st.session_state[key] = st.session_state[key], None
    st.session_state["pick"] = False
    if selector:
        actions.select_matching(selector)


def _show_shapes(shown: bool) -> None:
    view = state.session().view
    view.shapes, view.excerpt = shown, None
    outline = outline_of(state.bench(), shown)
    if view.focus and outline.stand_in(outline.index[view.focus]) not in outline.hidden:
        actions.reveal(view.focus)


def _pickers(bench: Bench) -> None:
    plan, outline = bench.plan, outline_of(bench)
    ops = Counter(node.op_type for node in plan.graph_nodes if node.id in plan.nodes)
    by_op = {f"op:{op}": f"{op} ({amount:,})" for op, amount in sorted(ops.items())}
    named = [(at, scope) for at, scope in enumerate(outline.scopes) if scope.selector]
    widest = {at for at, _ in sorted(named, key=lambda pair: -len(pair[1].nodes))[:SCOPES_LISTED]}
    by_scope = {scope.selector: outline.path(at) for at, scope in named if at in widest}
    for label, key, options in (("By op type", "by_op", by_op), ("By scope", "by_scope", by_scope)):
        st.selectbox(label, options, None, options.__getitem__, key, on_change=_pick, args=[key], width=380)


def render(bench: Bench) -> None:
    view = state.session().view
    with st.container(horizontal=True, vertical_alignment="center", key="toolbar"):
        names = [name for name in COLOURINGS if name != "File" or bench.work.mixed]
        widgets.segments("Colour by", "colouring", names, view.colouring, _colour_by, label_visibility="collapsed")
        st.text_input(
            "Search nodes",
            key="search",
            type="search",
            placeholder="Find a node, op or weight",
            on_change=_on_typed,
            label_visibility="collapsed",
        )
        picker = st.popover("Select", key="pick", on_change="rerun", size="medium")
        if picker.open:
            with picker:
                _pickers(bench)
        label, added = "Casts", "the Casts that it adds"
        if bench.plan.fuse:
            label, added = "Fused graph", "its fused nodes and its Casts"
        elif bench.plan.integer_weights:
            label, added = "Converted", "its quantised nodes and its Casts"
        about = f"Draw the converted graph, with {added}. Click one to see why it is there."
        widgets.toggle(label, "converted", view.converted, view.setter("converted"), help=about)
        about = "Also draw the integer arithmetic on shapes."
        widgets.toggle("Shapes", "shapes", view.shapes, _show_shapes, help=about)
