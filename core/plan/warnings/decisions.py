"""Warnings about overrides, types and repairs."""

from collections.abc import Iterator, Mapping, Sequence

from ...diagnostics import Diagnostic, Option
from ...targets.target import WRITTEN
from ...text import format_count, format_size
from ..casts.assignment import Assignment
from ..casts.fusion import fused_nodes, obstacle
from ..decide import unedited
from ..overrides import Override
from ..rules import Rules

_LISTED = 3  # How many nodes a warning names.


def listing(
    rules: Rules, code: str, lead: str, items: Sequence[tuple[int, str]], noun: str = "node"
) -> Iterator[Diagnostic]:
    for index, reason in items[:_LISTED]:
        node = rules.id_of(index)
        yield Diagnostic(
            code, "{lead} {named}: {reason}", lead=lead, node=node, named=rules.mention(index), reason=reason
        )
    if len(items) > _LISTED:
        yield Diagnostic(code, "{lead} {more}.", lead=lead, more=format_count(len(items) - _LISTED, f"more {noun}"))


def about_overrides(rules: Rules, overrides: Sequence[Override], assignment: Assignment) -> Iterator[Diagnostic]:
    chosen, refused = rules.winners(overrides), []
    for index, override in chosen.items():
        by_id = override.selector.removeprefix("id:") in rules.graph.source_ids(index)
        if (cause := rules.in_type(override.dtype).refusal(index)) and (
            override.colour != "never" if index in rules.lowerings else by_id
        ):
            refused.append((index, cause))
    yield from listing(rules, "override_refused", "An override has no effect on", refused)
    yield from _about_regions(rules, chosen, assignment)


def _about_regions(rules: Rules, chosen: Mapping[int, Override], assignment: Assignment) -> Iterator[Diagnostic]:
    """Warn of fusions that the user's overrides break, and of regions that change type as a whole to stay fused."""
    users = [index for index, override in chosen.items() if not override.tuned and index in rules.lowerings]
    if not users:
        return
    broken, moved, before = [], [], rules.derived(unedited)
    for region in rules.regions:
        inside = [index for index in region.nodes if index in chosen and not chosen[index].tuned]
        lost = len(fused_nodes(before, region)) - len(fused_nodes(assignment, region))
        if lost > 0 and region.kernel == WRITTEN:
            continue  # `fusions.about_overrides` says it, with the cost.
        if lost > 0 and (inside or obstacle(assignment, region)):
            cause = obstacle(assignment, region) or "a node that its kernel would take in has another type"
            broken.append(((inside or region.own)[0], f"Its {region.kind} takes more kernels, because {cause}."))
        elif set(inside) & set(region.members) and region.kernel:
            along = [index for index in region.members if index not in chosen]
            if any(before.type_of(index) != assignment.type_of(index) for index in along):
                size, precision = len(region.members), assignment.type_of(along[0])
                moved.append(
                    (inside[0], f"All {size} of its {region.kind}'s nodes go to {precision}, to keep their fusion.")
                )
    yield from listing(rules, "fusion_broken", "An override breaks the fusion at", broken, "place")
    yield from listing(rules, "region_moved", "An override takes other nodes along with", moved)


def about_types(rules: Rules, assignment: Assignment) -> Iterator[Diagnostic]:
    graph, constraints, name = rules.graph, rules.constraints, rules.low.name
    for typed in (rules, *map(rules.in_type, sorted(set(assignment.wiring.own_types.values())))):
        held, precision = typed.constraints.nodes.items(), typed.low.name
        defied = sorted(
            (index, constraint.reason) for index, constraint in held if assignment.type_of(index) == precision
        )
        yield from listing(rules, "guard_defied", f"Against a guard, {precision} is used for", defied)
    for port in filter(assignment.is_low, rules.wiring.ports):
        if port in constraints.values:
            text = "{io} makes '{port}' {low}, which is unsafe: {reason}"
            yield Diagnostic(
                "unsafe_port", text, io=Option("io", "low"), port=port, low=name, reason=constraints.values[port].reason
            )
    if unlisted := {
        graph.nodes[index].op
        for index, classification in rules.defaults.items()
        if classification.code == "unlisted_op"
    }:
        yield Diagnostic(
            "unlisted_op", "Not in the op table, so fp32 unless overridden: {ops}.", ops=", ".join(sorted(unlisted))
        )
    if defaults := sum(graph.is_fp32(port) and not assignment.is_low(port) for port in graph.defaults):
        yield Diagnostic(
            "weights_as_inputs",
            "{count} of the weights can be fed as inputs, so they stay fp32 and are cast at run time.",
            "If nobody feeds them, {freeze} makes them constants.",
            count=defaults,
            freeze=Option("freeze"),
        )


def about_repairs(rules: Rules) -> Iterator[Diagnostic]:
    for name in rules.found.unknown:
        made = ", ".join(f"'{repair.name}'" for repair in rules.repairs[:_LISTED]) or "none"
        text = "The repair '{name}' is turned off, but no repair has that name. This plan has {made}."
        yield Diagnostic("unknown_repair", text, name=name, made=made)


def about_missing_ranges(rules: Rules) -> Diagnostic:
    cause = "No activation range was checked, so an overflow would go unseen."
    remedy = "Give some with {inputs}."
    if rules.inherited:
        remedy += " Until then, the ranges that the locked plan once saw keep {nodes} in fp32."
    if any(repair.kind == "rescale" for repair in rules.repairs):
        remedy += " The locked plan's rescalings are kept, though other weights may need others."
    return Diagnostic("no_ranges", cause, remedy, nodes=format_count(rules.inherited, "node"), inputs=Option("inputs"))


def about_sparse(dense_bytes: Mapping[str, int]) -> Iterator[Diagnostic]:
    if dense_bytes:
        text = "The source stores {count:,} of its weights as sparse ('{first}' first). The export stores them dense"
        size = format_size(sum(dense_bytes.values()))
        yield Diagnostic(
            "sparse_weights",
            text + ", in up to {size}, so it can be larger than the source.",
            count=len(dense_bytes),
            first=next(iter(dense_bytes)),
            size=size,
        )
