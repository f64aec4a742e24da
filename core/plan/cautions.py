"""What the user should know before trusting a plan."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..diagnostics import Diagnostic, Option
from ..model.graph import Graph, Node
from ..regions.view import View
from ..targets.target import Target
from .assignment import Assignment
from .fusion import fused_nodes, obstacle
from .legality import placement
from .overrides import Override
from .rules import Rules

_LISTED = 3  # How many nodes a warning names.


def _listing(
    rules: Rules, code: str, lead: str, items: Sequence[tuple[int, str]], noun: str = "nodes"
) -> Iterator[Diagnostic]:
    for index, reason in items[:_LISTED]:
        yield Diagnostic(code, "{lead} '{node}': {reason}", lead=lead, node=rules.graph.nodes[index].id, reason=reason)
    if len(items) > _LISTED:
        yield Diagnostic(code, "{lead} {more:,} more {noun}.", lead=lead, more=len(items) - _LISTED, noun=noun)


def _tally(nodes: Iterable[Node]) -> str:
    return ", ".join(f"{count} {op}" for op, count in Counter(node.op for node in nodes).most_common())


def about_overrides(rules: Rules, overrides: Sequence[Override], assignment: Assignment) -> Iterator[Diagnostic]:
    chosen, refused = rules.winners(overrides), []
    for index, override in chosen.items():
        by_id = override.selector.removeprefix("id:") == rules.graph.nodes[index].id
        if (cause := rules.in_type(override.dtype).bar(index)) and (
            override.colour != "never" if index in rules.lowerings else by_id
        ):
            refused.append((index, cause))
    yield from _listing(rules, "override_refused", "An override has no effect on", refused)
    yield from _about_regions(rules, chosen, assignment)


def _about_regions(rules: Rules, chosen: Mapping[int, Override], assignment: Assignment) -> Iterator[Diagnostic]:
    """The fusions that the user's overrides cost, and the regions that they take along to keep one."""
    users = [index for index, override in chosen.items() if not override.tuned and index in rules.lowerings]
    if not users:
        return
    broken, moved, before = [], [], rules.unedited
    for region in rules.regions:
        inside = [index for index in region.nodes if index in chosen and not chosen[index].tuned]
        lost = len(fused_nodes(before, region)) - len(fused_nodes(assignment, region))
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
    yield from _listing(rules, "fusion_broken", "An override breaks the fusion at", broken, "places")
    yield from _listing(rules, "region_moved", "An override takes other nodes along with", moved)


def about_types(rules: Rules, assignment: Assignment) -> Iterator[Diagnostic]:
    graph, holds, name = rules.graph, rules.holds, rules.low.name
    for typed in (rules, rules.second) if assignment.wiring.seconds else (rules,):
        held, precision = typed.holds.nodes.items(), typed.low.name
        defied = sorted((index, hold.reason) for index, hold in held if assignment.type_of(index) == precision)
        yield from _listing(rules, "guard_defied", f"Against a guard, {precision} is used for", defied)
    for port in filter(assignment.is_low, rules.wiring.ports):
        if port in holds.values:
            text = "{io} makes '{port}' {low}, which is unsafe: {reason}"
            yield Diagnostic(
                "unsafe_port", text, io=Option("io", "low"), port=port, low=name, reason=holds.values[port].reason
            )
    if unlisted := {
        graph.nodes[index].op for index, verdict in rules.defaults.items() if verdict.code == "unlisted_op"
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


def _off_the_gpu(graph: Graph, target: Target, opset: int) -> tuple[Node, ...]:
    """The float nodes that have no GPU kernel at `opset` even in fp32. Those that fold at load time do not count."""
    view, found = graph.derived(View), []
    alike: dict[tuple[object, ...], bool] = {}
    for node in view.nodes:
        types = tuple(map(graph.types.get, node.inputs + node.outputs))
        if "tensor(float)" in types and graph.schema(node) and node.outputs[0] not in view.constant:
            key = node.op, types, target.declines(node.proto)
            if key not in alike:
                version = graph.opsets.get(node.domain, 1) if node.domain else opset
                alike[key] = placement(graph, target, node, version) != "gpu"
            found += [node] * alike[key]
    return tuple(found)


def about_kernels(rules: Rules, assignment: Assignment, source_opset: int) -> Iterator[Diagnostic]:
    """Nodes that leave the GPU, and the opset that would lower more, with what it would cost."""
    graph, target, low = rules.graph, rules.target, assignment.low_nodes
    if not target.computes_low:
        return
    opset = graph.opsets.get("", 0)
    stranded = graph.derived(_off_the_gpu, target, opset)
    forced = [graph.nodes[index] for index in sorted(low) if assignment.wiring.lowerings[index].placement == "cpu"]
    if on_cpu := [*(node for node in stranded if node.index not in low), *forced]:
        earlier = range(opset - 1, source_opset - 1, -1)
        better = next((n for n in earlier if len(graph.derived(_off_the_gpu, target, n)) < len(stranded)), None)
        cause = target.declines(on_cpu[0].proto)
        yield Diagnostic(
            "cpu_fallback",
            "{target} has no kernel for {nodes} {where} ('{first}' first). "
            "That runs on the CPU, with copies there and back.",
            "The upgrade causes this: with {opset}, more stays on the GPU." if better else "",
            target=target.label,
            nodes=_tally(on_cpu),
            where=f"with {cause}" if cause and len({node.op for node in on_cpu}) == 1 else f"at opset {opset}",
            first=on_cpu[0].id,
            opset=Option("opset", better),
        )
    if unloadable := [
        graph.nodes[index] for index in sorted(low) if rules.in_type(assignment.type_of(index)).bar(index)
    ]:
        text = "The export will not load on {target}, which has no {low} kernel for {nodes}."
        remedy = "Any edit to the plan resolves it anew, and keeps those in fp32."
        yield Diagnostic(
            "does_not_load", text, remedy, target=target.label, low=rules.low.name, nodes=_tally(unloadable)
        )
    wanted = {
        graph.nodes[index]: lowering.better_opset
        for index, lowering in rules.lowerings.items()
        if lowering.better_opset and index not in low and rules.table.get(graph.nodes[index].op) == "always"
    }
    if wanted:
        advised = max(wanted.values())
        sent = [node for node in graph.derived(_off_the_gpu, target, advised) if node not in stranded]
        price = " That sends {sent} to the CPU, for want of a {target} kernel at that opset." if sent else ""
        yield Diagnostic(
            "opset_too_low",
            "Opset {current} holds nodes in fp32 ({nodes}).",
            "Upgrade the model with {opset} to lower them." + price,
            current=opset,
            nodes=_tally(wanted),
            opset=Option("opset", advised),
            sent=_tally(sent),
            target=target.label,
        )


def about_repairs(rules: Rules) -> Iterator[Diagnostic]:
    for name in rules.found.unknown:
        made = ", ".join(f"'{repair.name}'" for repair in rules.repairs[:_LISTED]) or "none"
        text = "The repair '{name}' is turned off, but no repair has that name. This plan has {made}."
        yield Diagnostic("unknown_repair", text, name=name, made=made)


def about_missing_ranges(rules: Rules) -> Diagnostic:
    cause = "No activation range was checked on real inputs, so an overflow would go unseen."
    remedy = "Give some with {inputs}."
    if rules.inherited:
        remedy += " Until then, the {count:,} nodes that the locked plan kept in fp32 for their values stay so."
    if any(repair.kind == "rescale" for repair in rules.repairs):
        remedy += " The locked plan's rescalings are kept, though other weights may need others."
    return Diagnostic("no_ranges", cause, remedy, count=rules.inherited, inputs=Option("inputs"))


def about_sparse(dense_bytes: Mapping[str, int]) -> Iterator[Diagnostic]:
    if dense_bytes:
        text = "The source stores {count:,} of its weights as sparse ('{first}' first). The export stores them dense"
        size = sum(dense_bytes.values())
        yield Diagnostic(
            "sparse_weights",
            text + ", in up to {size:,} bytes, so it can be larger than the source.",
            count=len(dense_bytes),
            first=next(iter(dense_bytes)),
            size=size,
        )
