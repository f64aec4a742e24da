"""Finds the node that each of the runtime's kernels stands for, after fusions and changes of layout have renamed it."""

import re
from collections.abc import Iterator

from onnx import ModelProto, NodeProto

from ..model import walk
from ..model.graph import HEAVY

# The runtime adds these where a value changes its type, its layout or its device.
_CONVERSIONS = ("Cast", "Transpose", "Reorder", "Memcpy")


def _nodes(model: ModelProto) -> list[NodeProto]:
    return [node for graph in walk.graphs(model.graph) for node in graph.node if node.op_type != "Constant"]


def _is_main_op(node: NodeProto, kernel: NodeProto) -> bool:
    """Whether `node` is the main op of a fused kernel, as Conv is of FusedConv, or MatMul of Gemm."""
    return node.op_type in HEAVY if kernel.op_type.endswith(tuple(HEAVY)) else kernel.op_type.endswith(node.op_type)


def nodes_of_kernels(given: ModelProto, optimised: ModelProto) -> dict[str, str]:
    """Maps each kernel in `optimised` to the node of `given` that does most of its work: a FusedConv's Conv."""
    nodes = {node.name: node for node in _nodes(given)}
    producers = {name: node for node in nodes.values() for name in node.output}
    added = [one for one in _nodes(optimised) if one.name not in nodes and one.op_type.startswith(_CONVERSIONS)]
    converted = {one.input[0]: one.output[0] for one in added}

    def last_node(kernel: NodeProto) -> NodeProto | None:
        """The node that wrote the kernel's output, whose name survives once added conversions are skipped."""
        value = walk.first_output(kernel)
        while value not in producers and value in converted:
            value = converted[value]
        return producers.get(value)

    def node_by_name(kernel: NodeProto) -> NodeProto | None:
        """A fused kernel is often named after one of its nodes, or that node's output, with words around it."""
        name = kernel.name.removeprefix("fused ").removeprefix("InsertedPrecisionFreeCast_")
        ends = sorted((match.start() for match in re.finditer(r"[/_ ]|$", name)), reverse=True)
        return next(filter(None, (nodes.get(name[:end]) or producers.get(name[:end]) for end in ends)), None)

    skipped = {one.name for one in added}
    anchors = {one.name: (last_node(one), node_by_name(one)) for one in _nodes(optimised) if one.name not in skipped}
    owners = {node.name: kernel for kernel, found in anchors.items() for node in found if node}

    def fused_nodes(kernel: NodeProto, last: NodeProto) -> Iterator[NodeProto]:
        """The nodes fused into `kernel`: from `last` backwards, up to its inputs or another kernel's nodes."""
        queue, seen = [last], {last.name}
        for node in queue:
            yield node
            for producer in filter(None, (producers.get(name) for name in node.input if name not in kernel.input)):
                if producer.name not in seen and owners.get(producer.name, kernel.name) == kernel.name:
                    seen.add(producer.name)
                    queue.append(producer)

    found = {}
    for kernel in _nodes(optimised):
        last, named = anchors.get(kernel.name, (None, None))
        if kernel.name in nodes:
            found[kernel.name] = kernel.name
        elif start := last or named:
            alike = (node for node in fused_nodes(kernel, start) if _is_main_op(node, kernel))
            found[kernel.name] = next(alike, start).name
        elif kernel.op_type == "Transpose" and (own := producers.get(kernel.output[0])) and own.op_type == "Transpose":
            found[kernel.name] = own.name  # The model's own Transpose, merged with an added one.
    return found
