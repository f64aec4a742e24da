"""The plan's overrides, as a list that can be edited."""

from dataclasses import replace
from functools import partial

import streamlit as st

import core
from core import internal

from ... import actions, state, text, widgets
from ...graph.selection import NodeSelection
from ...paging import paged
from ...text import count, quiet, tag
from ...work import edits
from ...work.bench import Bench
from ...work.bench.document import WholePlan
from ...work.wording import in_app
from . import fusions, repairs

_COLOURS = {name: name for name in (*internal.COLOURS, *internal.LOW_TYPES)}
_WEIGHTS = {name: f"{name} weights" for name in edits.WEIGHT_TYPES}
CHOICES = _COLOURS | _WEIGHTS


def _replace(done: str, old: core.Override, *new: core.Override) -> None:
    """By value, not by position: another tab may have changed the list."""
    present = state.bench().plan.overrides
    if old not in present:
        raise core.InputError(f"The override '{old.selector}' has changed or gone meanwhile, so nothing was done.")
    actions.edit(done, overrides=tuple(kept for one in present for kept in (new if one == old else (one,))))


def _remove(old: core.Override) -> None:
    """The click first commits any selector that was being typed, so `old` may have just been replaced."""
    view = state.session().view
    if view.last_edit and view.last_edit[0] == old and old not in state.bench().plan.overrides:
        old = view.last_edit[1]
    widgets.renew("remove")  # New keys, so that a double click cannot remove the row that moves up.
    view.editing = None
    _replace(f"The override '{old.selector}' is removed.", old)


def _change(old: core.Override, selector: str, choice: str) -> None:
    view, selector = state.session().view, selector.strip()
    if selector:
        new = replace(edits.override_of(selector, choice), excluding=old.excluding if selector == old.selector else ())
        _replace(f"The override is now '{selector}': {CHOICES[choice]}.", old, new)
        view.editing, view.last_edit = None, (old, new)
    else:
        _remove(old)


def _rename(old: core.Override, selector: str) -> None:
    if old in state.bench().plan.overrides:  # Else a click on Remove was handled first.
        _change(old, selector, old.says)


def _open_for_editing(override: core.Override) -> None:
    view = state.session().view
    view.editing = None if view.editing == override else override


def _select(override: core.Override) -> None:
    nodes = tuple(edits.covered(state.bench().plan, override))
    actions.select(NodeSelection(nodes, None if override.excluding else override.selector), panel=None)


def _add() -> None:
    selector = st.session_state["new_selector"].strip()
    if not selector:
        state.tell("info", "Type a node id, a glob such as */norm/*, scope:NAME or op:TYPE first.")
        return
    new = edits.override_of(selector, st.session_state["new_colour"])
    actions.add_overrides(f"The override '{selector}' is added.", new)
    st.session_state["new_selector"] = ""


def _force_low() -> None:
    also = " Repairs are off." * (state.bench().plan.repair == "auto")
    with actions.reported(f"Every node set to always.{also}") as bench:
        bench.editor.edit_each(lambda _, plan: edits.forced(plan))


def _row(plan: core.Plan, at: int, override: core.Override) -> None:
    selector = override.selector
    kind, choices, width = ("Weights", _WEIGHTS, 132) if override.weights else ("Colour", _COLOURS, 104)
    with st.container(border=True, gap="xsmall", key=f"override_row_{at}"):
        if override == state.session().view.editing:
            change = partial(_rename, override)
            widgets.text_input(f"Selector {at + 1}", f"selector_{at}", selector, change, label_visibility="collapsed")
        else:  # A text field would cut off the end of an id, which is what tells it from the others.
            left_out = ", ".join(override.excluding[:3]) + ", …" * (len(override.excluding) > 3)
            text.show(
                tag("code.scope", selector),
                bool(left_out) and quiet(f"Except {count(len(override.excluding), 'node')}: ", tag("code", left_out)),
                bool(override.note) and quiet(override.note),
            )
        with widgets.row(gap="small"):
            origin = " · automatic" if state.bench().has_siblings else " · from a search"
            text.show(quiet(count(len(edits.covered(plan, override)), "node"), override.tuned and origin))
            label, change = f"{kind} {at + 1}", partial(_change, override, selector)
            name = f"{kind.lower()}_{at}"
            widgets.selectbox(label, name, choices, override.says, change, label_visibility="collapsed", width=width)
            for key, about, act, icon in (
                (f"find_{at}", "Select its nodes", _select, "my_location"),
                (f"edit_{at}", "Edit its selector", _open_for_editing, "edit"),
                (f"remove_{at}{widgets.generation('remove')}", "Remove", _remove, "delete"),
            ):
                widgets.button("", key, act, override, help=about, type="tertiary", icon=f":material/{icon}:")


def render(bench: Bench) -> None:
    plan = bench.plan
    with st.form("new_override", border=False), st.container(horizontal=True, wrap=False, gap="xsmall"):
        st.text_input(
            "New selector", key="new_selector", placeholder="id, glob, scope: or op:", label_visibility="collapsed"
        )
        st.selectbox(
            "New override", CHOICES, 2, CHOICES.__getitem__, "new_colour", label_visibility="collapsed", width=132
        )
        widgets.submit("Add", "add_override", _add)
    with st.container(horizontal=True, gap="xsmall"):
        about = "What a plain converter does, with no repair. It replaces the colours you set; Undo brings them back."
        everywhere = " It applies to every component." * bench.has_siblings
        about, is_cpu, has_none = (
            about + everywhere,
            not plan.computes_low,
            not any(one.overrides for one in bench.plans),
        )
        widgets.button("Force every node low", "force_low", _force_low, help=about, disabled=is_cpu, size="small")
        label = "Remove all" + ", in every component" * bench.has_siblings
        widgets.button(label, "remove_all", actions.remove_overrides, disabled=has_none, size="small")
    if plan.fuse and plan.warning("fusion_broken"):
        text.show(fusions.broken(plan))
    for at, override, rows in paged(plan.overrides, "override_page"):
        with rows:
            _row(plan, at, override)
    precedence = "An id takes precedence over a glob or a scope, and those over op:TYPE. Of two alike, the later does."
    text.show(quiet(precedence if plan.overrides else "No overrides yet."))
    repairs.turned_off(plan)
    warnings(plan)


def warnings(plan: WholePlan) -> None:
    if plan.warnings:
        with st.expander(f"{count(len(plan.warnings), 'warning')} about this plan", icon=":material/warning:"):
            text.show(*(text.note("warn", in_app(warning)) for warning in plan.warnings))
