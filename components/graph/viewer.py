"""Netron as a Streamlit component, served from the installed package on Streamlit's own origin."""

import hashlib
from pathlib import Path
from typing import Any

import netron
import streamlit as st
from streamlit.components.v1 import declare_component

import core

from .. import actions, state, text
from ..palette import Shade
from ..work.bench import Bench
from . import toolbar
from .cache import drawing_of, fused_of, graph_key, outline_of
from .colouring import ADDED, COLOURINGS, letters, scales_of
from .outline import Excerpt, Outline
from .selection import NodeSelection, matching

KEY = "viewer"
_SHORTCUTS = {"twins": actions.select_twins, "undo": actions.undo, "redo": actions.redo, "run": actions.run}


def _handle(event: dict[str, Any]) -> None:
    bench, view = state.bench(), state.session().view
    outline = outline_of(bench, view.shapes)

    def these(nodes: list[int]) -> NodeSelection:
        return NodeSelection(tuple(outline.nodes[at].id for at in nodes))

    def in_scope(at: int) -> NodeSelection:
        scope = outline.scopes[at]
        return matching(bench.plan, scope.selector) if scope.selector else these(scope.nodes)

    match event["kind"]:
        case "select":
            actions.select(these(fused_of(bench, view.converted).sources(event["nodes"])), scroll=False)
            view.focus = outline.nodes[event["nodes"][-1]].id if event["nodes"] else None
        case "added":
            actions.select(NodeSelection())
            view.added, view.panel = event["id"], "Node"
        case "shade":
            colouring = COLOURINGS[view.colouring](bench)
            rest = len(colouring.legend) - 1
            shades = ((at, colouring.shades.get(outline.nodes[at].id, rest)) for at in outline.counted)
            actions.select(these([at for at, shade in shades if shade == event["shade"]]))
        case "select_scope":
            actions.select(in_scope(event["scope"]))
        case "scope":  # It selects the scope too, so that an override goes to what is highlighted.
            scope = event["scope"]
            actions.select(in_scope(scope) if scope else NodeSelection(), scroll=False)
            view.excerpt = None if scope == 0 and outline.fits else Excerpt(scope)
        case "search":
            toolbar.find(event["query"])
        case "measure":
            actions.measure_colouring()
        case "page" if view.excerpt:
            view.excerpt = outline.paged(view.excerpt, event["step"])
        case "whole":
            view.excerpt = None
        case "colour" if event["colour"]:
            actions.override(event["colour"])
        case "colour":
            actions.reset()
        case kind if kind in _SHORTCUTS:
            _SHORTCUTS[kind]()


def catch_up() -> None:
    """The frame repeats its events until they are acknowledged, so each is handled once, in order.

    A frame that has sent nothing yet is ignored: its value dates from before the server restarted.
    """
    value, session = st.session_state.get(KEY) or {}, state.session()
    with session.action_lock:
        for event in value.get("events", ()):
            frame, handled = session.acknowledged
            if value["frame"] == frame and event["number"] > handled:
                session.acknowledged = frame, event["number"]
                state.action(_handle)(event)


def _receive() -> None:
    value, session = st.session_state[KEY], state.session()
    with session.action_lock:
        if value and value["frame"] != session.acknowledged[0]:
            session.acknowledged = value["frame"], 0
    catch_up()


def is_drawn() -> bool:
    return bool((st.session_state.get(KEY) or {}).get("drawing"))


def _shade(shade: Shade) -> dict[str, object]:
    return {**shade._asdict(), "ink": shade.ink}


def _excerpt_bar(outline: Outline, excerpt: Excerpt) -> dict[str, object]:
    total, shown = len(outline.scopes[excerpt.scope].drawn), len(outline.shown(excerpt))
    part = f"boxes {excerpt.start + 1:,}–{excerpt.start + shown:,} of {total:,}" * (shown < total)
    return {
        "label": ": ".join(filter(None, (outline.path(excerpt.scope) or "Excerpt", part))),
        "scope": excerpt.scope,
        "earlier": excerpt.start > 0,
        "later": excerpt.start + shown < total,
        "whole": outline.fits,
    }


def _picked_scope(outline: Outline, chosen: NodeSelection) -> int | None:
    """The row of the tree that is highlighted: the scope whose nodes are the selection, if there is one."""
    nodes = sorted(outline.index[key] for key in chosen.ids if key in outline.index)
    for at, scope in enumerate(outline.scopes if nodes else ()):
        if (chosen.selector and scope.selector == chosen.selector) or scope.nodes == nodes:
            return at
    return None


def _is_outer_layer(node: core.Node) -> bool:
    return node.heavy and node.parent is None


def render(bench: Bench) -> None:
    """The model is sent only when the frame lacks it; a new colour costs one letter a node."""
    view = state.session().view
    outline, colouring = outline_of(bench, view.shapes), COLOURINGS[view.colouring](bench)
    if view.excerpt is None or not outline.has(view.excerpt):
        view.excerpt = None if outline.fits else Excerpt()
    model = drawing_of(bench, view.shapes, view.converted, view.excerpt)
    drawing_key, outline_key = hashlib.sha256(model).hexdigest(), f"{graph_key(bench)} {view.shapes}"
    held, stand_in = st.session_state.get(KEY) or {}, fused_of(bench, view.converted).stand_in
    scopes, scales = None, scales_of(bench.plan) if colouring.of_plan else {}
    if held.get("outline") != outline_key:
        scopes = [{"label": scope.label, "parent": scope.parent, "own": scope.own} for scope in outline.scopes]

    # Declared on every run: a declaration made outside a script run registers nothing.
    # The first is never rendered; it makes Streamlit serve the installed package's files.
    assets = declare_component(f"netron-{netron.__version__}", path=Path(netron.__file__).parent)
    frame = declare_component("frame", path=Path(__file__).parent / "frontend")
    frame(
        assets=assets.name,
        work=graph_key(bench),
        drawing=drawing_key,
        model=None if held.get("drawing") == drawing_key else model,
        outline=outline_key,
        scopes=scopes,
        excerpt=_excerpt_bar(outline, view.excerpt) if view.excerpt else None,
        legend=[_shade(shade) for shade in colouring.legend],
        added=_shade(ADDED),
        source=colouring.source,
        measurable=colouring.needs is not None and not bench.jobs.awaits(colouring.needs),
        shades=letters(colouring, bench.plan),
        scales={outline.index[key]: text.scale(scale) for key, scale in scales.items()},
        selected=[stand_in(outline.index[key]) for key in view.selection.ids if key in outline.index],
        picked_scope=_picked_scope(outline, view.selection),
        picked_added=view.added,
        start=next((stand_in(at) for at in outline.shown(view.excerpt) if _is_outer_layer(outline.nodes[at])), None),
        reveal=[stand_in(outline.index[view.reveal[0]]), view.reveal[1]] if view.reveal else None,
        missed=view.missed,
        acknowledged=state.session().acknowledged,
        key=KEY,
        on_change=_receive,
    )
