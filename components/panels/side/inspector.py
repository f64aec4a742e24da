"""The selected or added node: its colour, precision, reason and values. With no selection, the plan as a whole."""

import math
from collections import Counter
from functools import partial
from typing import Literal

import streamlit as st

import core
from core import internal

from ... import actions, node_filters, palette, state, text, widgets
from ...graph.cache import fused_of, outline_of
from ...graph.colouring import ADDED, ceilings_of
from ...graph.fused import Helper
from ...graph.scopes import selector_of
from ...text import Html, count, quiet, tag
from ...work import edits
from ...work.bench import Bench
from ...work.jobs import measuring
from ...work.wording import in_app
from .. import buttons
from ..settings import devices
from . import fusions, repairs, weights

VALUES_LISTED = 12


def _gauge(before: float, scale: float, ceiling: float, plan: core.Plan) -> Html:
    """A value's peak, after any repair, on a log scale. The low type's normal range is the middle 80%."""
    peak = min(before * scale, ceiling)
    low, high = math.log(plan.smallest), math.log(plan.limit)
    place = 0.0 if peak == 0 else min(max(0.1 + 0.8 * (math.log(peak) - low) / (high - low), 0.0), 1.0)
    if peak != before:
        repair = f"Rescaled by {text.scale(scale)}" if scale != 1 else "A mask's sentinel, saturated"
        change = f"{text.number(before)} → {text.number(peak)}"
        words = tag("span.bad" if peak > plan.limit else "span", change, title=repair)
    elif peak > plan.limit:
        words = tag("span.bad", f"{text.number(peak)}: overflows")
    elif 0 < peak < plan.smallest:
        words = tag("span.bad", f"{text.number(peak)}: too small")
    else:
        words = tag("span", text.number(peak))
    return tag("div.gauge", tag("div.scale", tag("i", style=f"left:{place:.0%}")), words)


def _proof(peak: float, scale: float, plan: core.Plan) -> Html | None:
    """Nothing for a range so wide that it says nothing."""
    scaled = f" → {text.number(peak * scale)}" * (scale != 1)
    return tag("div.dim", f"At most {text.number(peak)}{scaled} on any input") if peak < plan.limit * 1e6 else None


def _safety(bench: Bench, node: core.Node) -> Html | None:
    plan, room = bench.plan, bench.plan.headroom(bench.inputs.ranges).get(node.id)
    if room is None or node.op_type == "Constant":
        return None
    if room.status == "proved":
        return quiet(
            tag("b", "Proved. "), f"No input takes its values past {text.number(room.peak)}, which fits {plan.dtype}."
        )
    if room.status == "unknown":
        return quiet(tag("b", "Unknown. "), f"Its values are neither proved to fit {plan.dtype} nor measured.")
    if room.times is None:
        return quiet(tag("b", "Measured. "), "Its values are zero or carry a mask, and are not proved to fit.")
    spare = f"{internal.format_headroom(room.times)} headroom" if room.times >= 1 else "no headroom"
    is_thin = room.is_thin and plan.nodes[node.id].is_low
    words = (
        f"It has {spare} in {plan.dtype} on the inputs that were tried" + ", so larger ones may overflow it" * is_thin
    )
    return quiet(tag("b", "Measured. "), f"{words}.")


def _values(bench: Bench, node: core.Node) -> Html:
    plan, ranges, ceilings, rows = bench.plan, bench.inputs.ranges, ceilings_of(bench.plan), []
    for role, names in (("in", node.inputs), ("out", node.outputs)):
        named = [name for name in names if name]
        for name in named[:VALUES_LISTED]:
            value = plan.value(name)
            peak = value.peak if value.constant or ranges is None else ranges.peak(name)
            is_float = "float" in (value.dtype or "")
            kind = "weight" if value.constant and is_float else "const" if value.constant else role
            gauge = is_float and peak is not None and _gauge(peak, value.scale, ceilings.get(name, math.inf), plan)
            about = tag("div.dim", f"{value.dtype or 'unknown type'} · {text.shape(value.shape)}")
            proof = is_float and value.proved is not None and _proof(value.proved, value.scale, plan)
            body = tag("div", tag("code", text.tail(name, 42), title=name), about, gauge, proof)
            rows.append(tag("div.value", tag("small", kind), body))
        if len(named) > VALUES_LISTED:
            rows.append(quiet(f"and {len(named) - VALUES_LISTED} more"))
    limits = f"Largest magnitude; {plan.dtype} holds {text.number(plan.smallest)} to {text.number(plan.limit)}."
    whose = bench.inputs.provenance if bench.inputs.synthetic else "your"
    measured = "are not measured yet" if ranges is None else f"were measured in fp32 on {whose} inputs"
    return tag("div", *rows, quiet(f"{limits} Activations {measured}."))


def _decision(bench: Bench, node: core.Node) -> Html:
    decision = bench.plan.nodes.get(node.id)
    chips: list[object] = [text.chip("nothing to decide", palette.PALE)]
    reason = "It has no fp32 input or output."
    if decision:
        precision = text.chip(decision.precision, palette.of_precision(decision.precision, bench.plan.dtype))
        fill = palette.of_intent(decision.colour, decision.precision)
        chips, reason = [text.chip(decision.colour, fill), "→", precision, weights.chip(decision)], decision.reason
    selectors = [override.selector for override in edits.winners(bench.plan).get(node.id, ())]
    mark = bool(selectors) and tag("span.dim", "◆ overridden", title=", ".join(selectors))
    heading = tag("div.heading", tag("h4", node.op_type), *chips, mark)
    name = text.node_name(node.id, bench.plan.where(node.id))
    return tag("div.inspector", heading, name, tag("p.reason", in_app(reason)), weights.reason(decision))


def _context(region: core.RegionInfo | None) -> Html:
    return tag("div.context", region and quiet(tag("b", f"Region: {region.kind}. "), region.explanation))


def _fusion_at(bench: Bench, node: core.Node) -> core.FusionInfo | None:
    """What an unfused plan would give takes a while to find, so that is told only under the colouring that shows it."""
    return bench.fusions.at(node.id) if bench.plan.fuse or state.session().view.colouring == "Fusion" else None


def _other_type(plan: core.Plan, node: core.Node) -> None:
    if node.id in plan.nodes and plan.computes_low:
        other: Literal["fp16", "bf16"] = "bf16" if plan.dtype == "fp16" else "fp16"
        refusal = plan.refusal(node.id, other)
        gain = "fp32's range, with fewer digits" if other == "bf16" else "more digits, up to 65,504"
        about = text.escaped(in_app(refusal)) if refusal else f"For the selected nodes: {gain}."
        label, apply = f"Compute in {other}", partial(actions.override, other)
        widgets.button(label, "other_type", apply, help=about, disabled=bool(refusal), size="small")


def _local_error(bench: Bench, node: core.Node) -> Html | None:
    error = (blame := bench.results.plan_blame()) and blame.node_errors.get(node.id)
    if not error:
        return None
    masked = error.error and not error.local_error  # Its own share cannot be told from what it inherits.
    share = "no more than its inputs bring" if masked else f"of which its own {text.error(error.local_error)}"
    return quiet(f"Emulated error here: {text.error(error.error)}, {share}.")


def _stepper(bench: Bench, ids: tuple[str, ...], focus: str) -> None:
    at, step = ids.index(focus), actions.reveal
    tally = Counter(bench.plan.nodes[key].precision for key in ids if key in bench.plan.nodes)
    mix = ", ".join(f"{amount:,} in {precision}" for precision, amount in tally.most_common())
    integers = weights.tally(bench.plan, ids)
    with widgets.row(gap="xsmall", key="stepper"):
        text.show(mix or "None has an fp32 value.", bool(integers) and quiet(integers))
        widgets.button("", "previous", step, ids[at - 1], icon=":material/chevron_left:", size="small")
        st.text(f"{at + 1:,} / {len(ids):,}")
        widgets.button("", "next", step, ids[(at + 1) % len(ids)], icon=":material/chevron_right:", size="small")


def _node(bench: Bench, ids: tuple[str, ...], focus: str) -> None:
    outline = outline_of(bench)
    node = outline.nodes[outline.index[focus]]
    if len(ids) > 1:
        _stepper(bench, ids, focus)
    region, notes = core.explain_region(bench.plan, node.id), (_safety(bench, node), _local_error(bench, node))
    fusion = _fusion_at(bench, node)
    if fusion and bench.plan.fuse:  # The runtime's own fusion of these nodes no longer applies.
        region = None
    in_fusion = fusion and tag("div.context", fusions.describe(bench.plan, fusion))
    is_overridden_miss = fusion and not fusion.op and not edits.winners(bench.plan).keys().isdisjoint(fusion.nodes)
    cost = bool(is_overridden_miss and bench.plan.fuse) and fusions.broken(bench.plan)
    text.show(_decision(bench, node))
    weights.control(bench.plan, ids, node)
    text.show(in_fusion, cost, _context(region), *notes)
    repairs.of_node(bench.plan, node.id)
    with st.container(horizontal=True, gap="xsmall"):
        widgets.button("Same node in every layer", "twins", actions.select_twins, shortcut="L", size="small")
        widgets.button("Same op type", "same_op", actions.select_matching, f"op:{node.op_type}", size="small")
        for scope in bench.plan.scopes[node.id][-1:]:
            selector, about = selector_of(scope), text.escaped(scope)
            widgets.button("Whole scope", "same_scope", actions.select_matching, selector, help=about, size="small")
        _other_type(bench.plan, node)
        if fusion:
            buttons.show_nodes("Whole fusion", "fusion", fusion.nodes)
        if region:
            buttons.show_nodes("Whole region", "region", region.nodes)
        if body := outline.bodies.get(outline.index[focus]):
            first = next((at for at in body if outline.has_box(at)), body[0])
            buttons.show_nodes("Enter subgraph", "enter", (outline.nodes[first].id,))
        if node.parent is not None:
            buttons.show_nodes("Leave subgraph", "leave", (node.parent,))
    text.show(_values(bench, node))
    if bench.inputs.ranges is None and not bench.jobs.busy:
        widgets.button("Measure activation ranges", "measure", measuring.measure_ranges, bench, size="small")


def _cast(bench: Bench, cast: core.CastInfo) -> None:
    """A Cast that the conversion adds: why it is there, and the override that would remove it."""
    heading = tag("div.heading", tag("h4", "Cast"), text.chip("added", ADDED.fill), f"{cast.source} → {cast.to}")
    value = tag("code.id", cast.value), quiet(text.shape(bench.plan.value(cast.value).shape))
    remedy = text.note("good" if cast.free else "info", cast.remedy)
    text.show(tag("div.inspector", heading, *value, tag("p.reason", cast.reason), remedy))
    with st.container(horizontal=True, gap="xsmall"):
        if cast.fix and not cast.free:
            verb, done = ("Move", "The Cast has moved.") if cast.only_moves else ("Remove", "The Cast is gone.")
            widgets.button(f"{verb} this Cast", "remove_cast", actions.add_overrides, done, *cast.fix, size="small")
        if ids := tuple(filter(None, (cast.writer, *cast.readers))):
            buttons.show_nodes("Select its nodes", "cast_nodes", ids)


def _helper(bench: Bench, name: str, helper: Helper) -> None:
    fusion = next((one for one in bench.fusions.made if one.node == helper.added_for), None)
    reason = f"It does the shape arithmetic of '{helper.added_for}', without the values that fusing removes."
    if fusion:
        reason = f"Fusing adds it for the {fusion.op} at '{fusion.node}', and others may share it."
    heading = tag("div.heading", tag("h4", helper.op_type), text.chip("added", ADDED.fill))
    about = quiet("It is not in the plan, so it takes no override.")
    text.show(tag("div.inspector", heading, tag("code.id", name), tag("p.reason", reason), about))
    label, ids = ("Select the fusion", fusion.nodes) if fusion else ("Select that node", (helper.added_for,))
    buttons.show_nodes(label, "helper_nodes", ids)


def _offer_freezing(plan: core.Plan) -> None:
    if warning := plan.warning("weights_as_inputs"):
        words = f"The model lists {count(warning.arguments['count'], 'weight')} as inputs too"
        text.show(text.note("warn", f"{words}, so they stay fp32 and the file stays large."))
        about = "Makes them constants. Nobody can feed them to the export."
        freeze = partial(actions.edit, "Weights frozen.", freeze=True)
        widgets.button("Freeze them", "freeze_weights", freeze, help=about, size="small")


def _overflow(summary: core.Summary) -> None:
    if safety := summary.safety:
        text.show(tag("h5", "Can it overflow?"), quiet(safety.sentence))
    if safety and safety.thin:
        with st.container(horizontal=True, wrap=False):
            words = f"{count(len(safety.thin), 'node')} with under {internal.THIN}×, which larger inputs may overflow."
            text.show(tag("b", "Thin headroom"), quiet(words))
            buttons.show_nodes("Show", "thin", tuple(safety.thin))


def _overview(bench: Bench) -> None:
    plan = bench.plan
    if not plan.nodes:
        text.show(text.note("warn", "This model has no fp32 node. If it is a converted one, open its fp32 original."))
        return
    if plan.warning("no_ranges") and not bench.jobs.busy:
        text.show(text.note("warn", "No activation range was measured, so the plan cannot see what overflows."))
    devices.offer_webgpu(bench)
    _offer_freezing(plan)
    if edits.lowers_nothing(plan):
        text.show(*(text.note("warn", in_app(warning)) for warning in plan.warnings))
    weights.overview(plan)
    _overflow(bench.summary)
    repairs.of_plan(plan)
    groups = core.fp32_groups(plan)
    low = " or ".join(plan.low_types)
    text.show(
        tag("h5", "What stays in fp32" if groups else f"Every node computes in {low}"),
        bool(groups) and quiet(f"{sum(len(group.nodes) for group in groups):,} of {count(len(plan.nodes), 'node')}."),
    )
    for group in groups:
        with st.container(horizontal=True, wrap=False):
            ops = ", ".join(f"{amount:,} {op}" for op, amount in group.ops[:4]) + ", …" * (len(group.ops) > 4)
            text.show(tag("b", group.title), quiet(f"{count(len(group.nodes), 'node')}: {ops}"))
            buttons.show_nodes("Show", f"group_{group.code}", group.nodes)


def render(bench: Bench) -> None:
    view = state.session().view
    if ids := node_filters.selected().ids:
        _node(bench, ids, view.focus if view.focus and view.focus in ids else ids[0])
    elif view.added and (helper := fused_of(bench, converted=True).helpers.get(view.added)):
        _helper(bench, view.added, helper)
    elif view.added and (cast := core.explain_cast(bench.plan, view.added)):
        _cast(bench, cast)
    else:
        _overview(bench)
