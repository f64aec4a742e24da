"""What the plan fuses, what it does not and why, and the offer to fuse."""

from collections.abc import Sequence

import streamlit as st

import core

from ... import actions, plan_options, state, text, widgets
from ...graph.colouring import MISSED, fusion_shades
from ...graph.selection import NodeSelection
from ...paging import paged
from ...palette import Shade
from ...text import Html, count, quiet, tag
from ...work.bench import Bench
from ...work.wording import fusing_gain, in_app
from .. import buttons


def broken(plan: core.Plan) -> Html:
    """The fusions that the user's overrides break, and what that costs."""
    found = (one for one in plan.warnings if isinstance(one, core.Diagnostic) and one.code == "fusion_broken")
    return Html("".join(text.note("warn", in_app(warning)) for warning in found))


def describe(plan: core.Plan, fusion: core.FusionInfo) -> Html:
    lead = "Fusion" if plan.fuse else "With Fuse on"
    return quiet(tag("b", f"{lead}: {fusion.kind}. "), fusion.explanation)


def show(bench: Bench, node_id: str) -> None:
    """Go to the fusion at this node, from any page."""
    found = bench.fusions.at(node_id)
    actions.select(NodeSelection(found.nodes if found else (node_id,)))
    actions.go("graph")


def _try_again(node_id: str) -> None:
    skipped = tuple(pair for pair in state.bench().plan.options.skip_fusions if pair[0] != node_id)
    actions.edit("The fusion is back in the plan. Run verifies it.", skip_fusions=skipped)


def _name(plan: core.Plan, node_id: str) -> Html:
    return text.node_name(node_id, plan.where(node_id) if node_id in plan.scopes else "")


def _list(plan: core.Plan, fusions: Sequence[core.FusionInfo], key: str, chip: Shade | None = None) -> None:
    for at, one, rows in paged(fusions, f"{key}_page"):
        with rows, st.container(horizontal=True, wrap=False, gap="xsmall"):
            text.show(chip and text.chip(one.kind, chip.fill), _name(plan, one.node), quiet(one.explanation))
            buttons.show_nodes("Show", f"{key}_{at}", one.nodes, panel=None)


def _left_out(bench: Bench) -> None:
    """Those that failed their verification."""
    if skipped := bench.plan.options.skip_fusions:
        text.show(tag("h5", "Left out"))
    for at, (node_id, why), rows in paged(skipped, "skipped_page"):
        with rows, st.container(horizontal=True, wrap=False, gap="xsmall"):
            text.show(_name(bench.plan, node_id), quiet(f"It is left out, because {why}."))
            with st.container(width="content", gap="xsmall"):
                if node_id in bench.plan.scopes:
                    widgets.button("Show", f"skipped_{at}", show, bench, node_id, size="small")
                widgets.button("Try again", f"try_fusion_{at}", _try_again, node_id, size="small")


def _state(plan: core.Plan, found: core.Fusions) -> Html:
    if not found.made:
        return quiet("Nothing in this plan can be fused.")
    if plan.fuse:
        tone, gain = "good", f"By estimate, {found.saving}. " * bool(found.saving)
        if not found.saves:
            tone, gain = "info", "That gains nothing over the fusions that the runtime makes by itself. "
        return text.note(tone, tag("b", f"Fused: {found.counts}. "), gain, f"The file needs {found.needs}.")
    if found.saves:
        return text.note("info", fusing_gain(found))
    return quiet("Fusing would gain nothing over the fusions that the runtime makes by itself.")


def render(bench: Bench) -> None:
    plan, found = bench.plan, bench.fusions
    plan_options.fuse(plan, actions.edit, "fuse_here")
    if warning := plan.warning("fuses_itself"):
        text.show(text.note("warn", in_app(warning)))
        return
    text.show(_state(plan, found), broken(plan))
    _left_out(bench)
    skipped = dict(plan.options.skip_fusions)
    if missed := [one for one in found.missed if one.node not in skipped]:
        text.show(tag("h5", "Not fused" if plan.fuse else "What would not be fused"))
        _list(plan, missed, "missed", MISSED)
    if found.made:
        text.show(tag("h5", "Fused" if plan.fuse else "What would be fused"))
    for at, kind in enumerate(fusion_shades(found)):
        alike = [one for one in found.made if one.kind == kind]
        nodes = count(sum(len(one.nodes) for one in alike), "node")
        box = st.expander(f"{len(alike):,} {kind}, from {nodes}", key=f"fused_kind_{at}", on_change="rerun")
        if box.open:
            with box:
                _list(plan, alike, f"fused_{at}")
