"""The panel beside the graph and the table: the override buttons, and tabs."""

from functools import partial

import streamlit as st

import core

from .. import actions, bound, state
from ..work.bench import Bench
from . import blame, inspector, mixed_file, overrides, result, transfer

PANELS = {
    "Node": inspector.render,
    "Result": result.render,
    "Blame": blame.render,
    "Overrides": overrides.render,
    "Transfer": transfer.render,
    "File": mixed_file.render,
}


def _buttons(bench: Bench) -> None:
    plan = bench.plan
    chosen = [key for key in state.session().view.selection.ids if key in plan.nodes]
    with st.container(horizontal=True, wrap=False, gap="xsmall", key="colours"):
        for colour in core.COLOURS:
            st.button(
                colour.title(),
                f"set_{colour}",
                None,
                actions.colour,
                [colour],
                disabled=not chosen,
                width="stretch",
                shortcut=colour[0],
                size="medium",
            )
        overridden = bool(chosen) and not plan.overridden().keys().isdisjoint(chosen)
        st.button(
            "Reset",
            "reset",
            None,
            actions.colour,
            [None],
            disabled=not overridden,
            width="stretch",
            shortcut="U",
            size="medium",
        )


def render(bench: Bench, names: tuple[str, ...]) -> None:
    _buttons(bench)
    session = state.session()
    current = session.view.panel if session.view.panel in names else names[0]
    with bound.tabs(f"panel_{session.page}", names, current, partial(setattr, session.view, "panel")):
        PANELS[current](bench)
