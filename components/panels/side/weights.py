"""The inspector's part on weights: their type on the selected nodes, and in the plan as a whole."""

from collections import Counter
from collections.abc import Sequence

import streamlit as st

import core

from ... import actions, palette, text, widgets
from ...text import Html, count, quiet, tag
from ...work import edits
from ...work.wording import about_weights, in_app, integer_counts, weights_apart
from .. import buttons

_AUTO, _SEVERAL = "auto", "several"


def chip(decision: core.Decision) -> Html | None:
    label = weights_apart(decision)
    return text.chip(label, palette.of_weights(decision.weights)) if label else None


def reason(decision: core.Decision | None) -> Html | None:
    words = decision and about_weights(decision)
    return tag("p.reason", words) if words else None


def tally(plan: core.Plan, ids: Sequence[str]) -> str:
    """How many of these nodes have each integer type. Empty if none has any."""
    found = Counter(filter(None, map(plan.integer_weights.get, ids)))
    return f"Weights: {integer_counts(found)}" * bool(found)


def _choose(says: str) -> None:
    if says == _AUTO:
        actions.reset(of_weights=True)
    else:
        actions.override(says)


def _refusal(plan: core.Plan, node: core.Node) -> None:
    """A plan with no integers says why only for a product, where a user might look for the control."""
    decision = plan.nodes.get(node.id)
    if decision and not decision.weights_reason and (node.heavy or edits.has_integers(plan)):
        text.show(quiet(tag("b", "No integer weights. "), in_app(plan.refusal(node.id, "int8") or "")))


def control(plan: core.Plan, ids: Sequence[str], focus: core.Node) -> None:
    """Overrides the weights of those selected nodes that can take it. With none, it says why of `focus`."""
    able = edits.reached(plan, ids, of_weights=True)
    if not able:
        _refusal(plan, focus)
        return
    winners = plan.overridden(of_weights=True)
    said = {winners[key].says if key in winners else _AUTO for key in able}
    shown = said.pop() if len(said) == 1 else _SEVERAL
    choices = [_AUTO, *edits.WEIGHT_TYPES, *[_SEVERAL] * (shown == _SEVERAL)]
    label = "Weights" if len(ids) == 1 else f"Weights of the {count(len(able), 'node')} that can be quantised"
    about = "int4 and int8 hold whatever Settings say, float is not quantised, and auto takes the override away."
    widgets.segments(label, "node_weights", choices, shown, _choose, help=about)


def overview(plan: core.Plan) -> None:
    groups = core.weight_groups(plan)
    if groups:
        text.show(tag("h5", "Weight matrices"))
    for at, group in enumerate(groups):
        is_apart = weights_apart(plan.nodes[group.nodes[0]])
        fill = palette.of_weights(group.type) if is_apart else palette.of_precision(group.type, plan.dtype)
        heading = tag("div.heading", text.chip(group.type, fill), tag("b", count(len(group.nodes), "node")))
        with st.container(horizontal=True, wrap=False):
            is_shared = all(plan.nodes[key].weights_reason == group.reason for key in group.nodes)
            text.show(heading, quiet("The first: " * (not is_shared), in_app(group.reason)))
            buttons.show_nodes("Show", f"weight_group_{at}", group.nodes)
