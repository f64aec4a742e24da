"""The plan's overrides, as a list that can be edited."""

from typing import Any

import streamlit as st

import core

from .. import actions, bound, state, text
from ..paging import paged
from ..text import count, quiet
from ..wording import in_app
from ..work.bench import Bench
from ..work.mending import FORCED

CHOICES = (*core.COLOURS, "fp16", "bf16")  # A type is `always`, in that type.


def _replace(old: core.Override, *new: core.Override) -> None:
    """By value, not by position: another tab may have changed the list."""
    listed = [kept for override in state.bench().plan.overrides for kept in (new if override == old else (override,))]
    actions.edit("Override changed." if new else "Override removed.", overrides=tuple(listed))


def _bin(at: int) -> str:
    """A new key after each removal, so that a second click on one bin cannot reach the row that moved up into it."""
    removals = state.session().generations["remove"]
    return f"remove_{at}--{removals}" if removals else f"remove_{at}"


def _remove(old: core.Override) -> None:
    state.session().generations["remove"] += 1
    _replace(old)


def _override(selector: str, choice: Any) -> core.Override:
    return (
        core.Override(selector, choice) if choice in core.COLOURS else core.Override(selector, "always", dtype=choice)
    )


def _change(old: core.Override, selector: str, choice: str) -> None:
    _replace(old, *([_override(selector, choice)] if selector.strip() else []))


def _add() -> None:
    selector = st.session_state["new_selector"].strip()
    if not selector:
        state.tell("info", "Type a node id, a glob such as */norm/*, scope:NAME or op:TYPE first.")
        return
    override = _override(selector, st.session_state["new_colour"])
    actions.add_overrides("Override added.", override)
    if override in state.bench().plan.overrides:
        st.session_state["new_selector"] = ""


def _force_low() -> None:
    repairs = " Repairs are off; Settings turns them on again." * (state.bench().plan.repair == "auto")
    actions.edit(f"Every node set to always.{repairs}", overrides=(FORCED,), repair="off")


def _row(plan: core.Plan, at: int, override: core.Override) -> None:
    selector, colour = override.selector, override.dtype or override.colour
    with st.container(gap=None):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False, gap="xsmall"):
            bound.text_input(
                f"Selector {at + 1}",
                f"selector_{at}",
                selector,
                lambda new: _change(override, new, colour),
                label_visibility="collapsed",
            )
            bound.selectbox(
                f"Colour {at + 1}",
                f"colour_{at}",
                {name: name for name in CHOICES},
                colour,
                lambda new: _change(override, selector, new),
                label_visibility="collapsed",
                width=96,
            )
            st.button(
                "",
                f"find_{at}",
                "Select its nodes",
                actions.select_matching,
                [override.selector],
                type="tertiary",
                icon=":material/my_location:",
            )
            st.button("", _bin(at), "Remove", _remove, [override], type="tertiary", icon=":material/delete:")
        text.show(
            quiet(
                count(sum(key in plan.nodes for key in plan.select(override.selector)), "node"),
                override.tuned and " · from a search",
                override.note and f" · {override.note}",
            )
        )


def render(bench: Bench) -> None:
    plan = bench.plan
    with st.form("new_override", border=False), st.container(horizontal=True, wrap=False, gap="xsmall"):
        st.text_input(
            "New selector", key="new_selector", placeholder="id, glob, scope: or op:", label_visibility="collapsed"
        )
        st.selectbox("New colour", CHOICES, 2, key="new_colour", label_visibility="collapsed", width=96)
        st.form_submit_button("Add", key="add_override", on_click=_add)
    with st.container(horizontal=True, gap="xsmall"):
        st.button(
            "Force every node low",
            "force_low",
            "What a plain converter does, with no repair. It replaces your overrides; Undo brings them back.",
            _force_low,
            disabled=not plan.computes_low,
            size="small",
        )
        st.button(
            "Remove all",
            "remove_all",
            None,
            actions.edit,
            ["Overrides removed."],
            {"overrides": ()},
            disabled=not plan.overrides,
            size="small",
        )
    for at, override, rows in paged(plan.overrides, "override_page"):
        with rows:
            _row(plan, at, override)
    precedence = "An id beats a glob or a scope, and those beat op:TYPE. Of two alike, the later wins."
    text.show(quiet(precedence if plan.overrides else "No overrides yet."))
    warnings(plan)


def warnings(plan: core.Plan) -> None:
    if plan.warnings:
        with st.expander(f"{count(len(plan.warnings), 'warning')} about this plan", icon=":material/warning:"):
            text.show(*(text.note("warn", in_app(warning)) for warning in plan.warnings))
