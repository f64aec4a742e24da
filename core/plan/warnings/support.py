"""Warnings about nodes that a target does not support, and about an opset that would let more nodes go low."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ...diagnostics import Diagnostic, Option
from ...model.graph import Graph, Node
from ...model.types import FP32
from ...regions.view import RuntimeView
from ...targets import tensorrt
from ...targets.lowtype import LOW_TYPES
from ...targets.target import Target
from ..casts.assignment import Assignment
from ..colours.legality import placement
from ..rules import Rules
from .browser import about_builds


def _tally(nodes: Iterable[Node]) -> str:
    return ", ".join(f"{count} {op}" for op, count in Counter(node.op for node in nodes).most_common())


def _off_the_gpu(graph: Graph, target: Target, opset: int) -> tuple[Node, ...]:
    """The float nodes with no GPU kernel at `opset`, even in fp32. Nodes that are constant-folded do not count."""
    view, found = graph.derived(RuntimeView), []
    alike: dict[tuple[object, ...], bool] = {}
    for node in view.nodes:
        types = tuple(map(graph.types.get, node.inputs + node.outputs))
        if FP32 in types and graph.schema(node) and node.outputs[0] not in view.constant:
            key = node.op, types, target.declines(node.proto)
            if key not in alike:
                version = graph.opsets.get(node.domain, 1) if node.domain else opset
                alike[key] = placement(graph, target, node, version) != "gpu"
            found += [node] * alike[key]
    return tuple(found)


def about_kernels(rules: Rules, assignment: Assignment, source_opset: int) -> Iterator[Diagnostic]:
    """Warn of nodes that fall back to the CPU, and of an opset that would lower more nodes, with its drawbacks."""
    if rules.target is tensorrt.TENSORRT:
        yield from _about_tensorrt(rules, assignment)
    elif rules.target.computes_low:
        yield from _about_fallbacks(rules, assignment, source_opset)
    if rules.target.computes_low:
        yield from _about_low_kernels(rules, assignment)
    yield from about_builds(rules, assignment)


def _about_tensorrt(rules: Rules, assignment: Assignment) -> Iterator[Diagnostic]:
    """An engine must support every node, so this includes integer ops and nodes that onnxruntime would fold."""
    graph, refused = rules.graph, dict[str, list[Node]]()
    for node in graph.nodes:
        if form := _refused_form(rules, assignment, node):
            refused.setdefault(form, []).append(node)
    if refused:
        yield Diagnostic(
            "not_supported",
            "By its operator table, TensorRT does not take {nodes}.",
            "An engine of the whole model may not build. onnxruntime would run those on another provider.",
            nodes=", ".join(
                f"{len(nodes)} {form} ('{nodes[0].id}'{' first' * bool(nodes[1:])})" for form, nodes in refused.items()
            ),
        )
    first, last = tensorrt.OPSETS[0], tensorrt.OPSETS[-1]
    if (opset := graph.opsets.get("", first)) not in tensorrt.OPSETS:
        yield Diagnostic(
            "opset_not_supported",
            "TensorRT takes opsets {first} to {last}, and this model has {current}.",
            "Upgrade it with {opset}." if opset < first else "Export it at an earlier one.",
            first=first,
            last=last,
            current=opset,
            opset=Option("opset", first),
        )


def _refused_form(rules: Rules, assignment: Assignment, node: Node) -> str | None:
    """If TensorRT does not support the node: its op, with the attribute or the type that is the cause."""
    if node.op not in tensorrt.TYPES:
        return node.op
    if cause := rules.target.declines(node.proto):
        return f"{node.op} with {cause}"
    low = LOW_TYPES.get(assignment.type_of(node.index))
    inputs, outputs = (
        [low.type_string if low and rules.graph.is_fp32(name) else rules.graph.types.get(name) for name in names]
        for names in (node.inputs, node.outputs)
    )
    element = tensorrt.refused_type(node.op, inputs, outputs)
    return element and f"{node.op} in {element}"


def _about_fallbacks(rules: Rules, assignment: Assignment, source_opset: int) -> Iterator[Diagnostic]:
    graph, target, low = rules.graph, rules.target, assignment.low_nodes
    opset = graph.opsets.get("", 0)
    stranded = graph.derived(_off_the_gpu, target, opset)
    forced = [graph.nodes[index] for index in sorted(low) if assignment.wiring.lowerings[index].placement == "cpu"]
    if on_cpu := [*(node for node in stranded if node.index not in low), *forced]:
        earlier = range(opset - 1, source_opset - 1, -1)
        better = next((n for n in earlier if len(graph.derived(_off_the_gpu, target, n)) < len(stranded)), None)
        cause = target.declines(on_cpu[0].proto)
        if all(node.op == "Cast" and graph.types.get(node.inputs[0]) == "tensor(int64)" for node in on_cpu):
            cause = "an int64 input"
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


def _about_low_kernels(rules: Rules, assignment: Assignment) -> Iterator[Diagnostic]:
    graph, target, low = rules.graph, rules.target, assignment.low_nodes
    opset = graph.opsets.get("", 0)
    if unloadable := [
        graph.nodes[index] for index in sorted(low) if rules.in_type(assignment.type_of(index)).refusal(index)
    ]:
        text = "The export will not load on {target}, which has no {low} kernel for {nodes}."
        remedy = "Any edit to the plan resolves it again, and keeps those in fp32."
        yield Diagnostic(
            "does_not_load", text, remedy, target=target.label, low=rules.low.name, nodes=_tally(unloadable)
        )
    wanted = {
        graph.nodes[index]: lowering.better_opset
        for index, lowering in rules.lowerings.items()
        if lowering.better_opset and index not in low and rules.table.get(graph.nodes[index].op) == "always"
    }
    if wanted:
        advised, stranded = max(wanted.values()), graph.derived(_off_the_gpu, target, opset)
        sent = [node for node in graph.derived(_off_the_gpu, target, advised) if node not in stranded]
        price = " That sends {sent} to the CPU, since {target} lacks the kernel at that opset." if sent else ""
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
