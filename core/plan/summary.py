"""A plan in a few figures, none of which needs a run."""

import math

from ..model import walk
from ..model.annotations import annotations
from ..model.graph import Graph
from ..model.save import total_size
from ..record import Record
from ..targets.lowtype import BYTES
from .plan import Plan, assignment_of, rules_of


class Summary(Record):
    compute_low: float  # The share of the arithmetic, estimated from shapes.
    heavy_low: int  # Of the fp32 model's MatMul, Gemm and convolution nodes.
    heavy: int
    nodes_low: int
    nodes: int  # Those with an fp32 input or output.
    casts: int  # Casts that the conversion adds to the file. The runtime fuses some away.
    size_bytes: int  # Of the export, estimated.
    source_bytes: int
    cost: float  # Estimated from kernels, bytes moved and arithmetic; an all-fp32 export is 1.
    # Estimates for one pass on the target after its fusions, on inputs of `input_shapes`.
    # None for the CPU, where the work is the source's, and in older saved runs.
    kernels: int | None = None
    fp32_kernels: int | None = None
    traffic_bytes: int | None = None  # The bytes that the kernels read and write.
    fp32_traffic_bytes: int | None = None
    input_shapes: dict[str, tuple[int, ...]] = {}  # Of the first sample, or typical ones.


_CAST_NODE_BYTES = 40  # Not counting its node, input and output names.


def summarise(plan: Plan) -> Summary:
    rules, assignment = rules_of(plan), assignment_of(plan)
    graph, low, operations = rules.graph, assignment.low_nodes, rules.costs.operations
    heavy = [plan.nodes[node.id] for node in plan.graph_nodes if node.heavy and node.id in plan.nodes]
    annotated = rules.source.derived(_annotation_sizes)
    size = rules.source.derived(_bare_size) + sum(annotated.values())
    for name, types in assignment.casts.items():
        size += len(types) * (_CAST_NODE_BYTES + 3 * len(name) + annotated.get(name, 0))
    size -= BYTES["fp32"] * sum(rules.source.derived(_elements).values())
    exported = assignment.on(rules.with_repairs(plan.repairs).graph)
    for name, count in exported.wiring.graph.derived(_elements).items():
        stored = (exported.written(name),) if name in graph.inputs else exported.stored(name)
        size += count * sum(map(BYTES.__getitem__, stored))
    work, floats = rules.work(assignment), [operations[index] for index in operations if index in rules.lowerings]
    summary = Summary(
        compute_low=sum(operations.get(index, 0) for index in low) / (sum(floats) or 1),
        heavy_low=sum(decision.is_low for decision in heavy),
        heavy=len(heavy),
        nodes_low=sum(decision.is_low for decision in plan.nodes.values()),
        nodes=len(plan.nodes),
        casts=sum(map(len, assignment.casts.values())),
        size_bytes=size,
        source_bytes=plan.model.size_bytes,
        cost=rules.cost(assignment),
        input_shapes={port.name: rules.sizes[port.name] for port in plan.model.inputs if port.name in rules.sizes},
    )
    if not plan.computes_low:
        return summary
    estimates = {
        "kernels": work.kernels,
        "fp32_kernels": rules.source_work.kernels,
        "traffic_bytes": round(work.traffic),
        "fp32_traffic_bytes": round(rules.source_work.traffic),
    }
    return summary.model_copy(update=estimates)


def _elements(graph: Graph) -> dict[str, int]:
    """The number of elements of each fp32 weight."""
    stored = {tensor.name: tensor for tensor in graph.proto.graph.initializer} | graph.constants
    return {name: math.prod(tensor.dims) for name, tensor in stored.items() if graph.is_fp32(name)}


def _annotation_sizes(graph: Graph) -> dict[str, int]:
    """The bytes of each value's `value_info`. A graph input or output has none, but the other end of its Cast does."""
    return {name: value.ByteSize() + 2 for name, value in graph.derived(annotations).items()}


def _bare_size(graph: Graph) -> int:
    """The model's size without `value_info`, minus what `_annotation_sizes` counts for graph inputs and outputs."""
    inner = list(walk.graphs(graph.proto.graph))
    old = sum(value.ByteSize() + 2 for body in inner for value in body.value_info)
    ports = {value.name for body in inner for value in (*body.input, *body.output)}
    return (
        total_size(graph.proto, graph.weights)
        - old
        - sum(graph.derived(_annotation_sizes).get(name, 0) for name in ports)
    )
