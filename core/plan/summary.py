"""A plan in a few figures, none of which needs a run."""

from ..model import walk
from ..model.annotations import annotations
from ..model.graph import Graph
from ..model.save import total_size
from ..passes import scaling_of
from ..record import Record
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
    heavy = [index for index in rules.lowerings if graph.nodes[index].heavy]
    annotated = rules.source.derived(_annotation_sizes)
    size = rules.source.derived(_bare_size) + sum(annotated.values())
    for name, types in assignment.casts.items():
        size += len(types) * (_CAST_NODE_BYTES + 3 * len(name) + annotated.get(name, 0))
    size -= 2 * sum(rules.source.derived(_half_sizes).values())
    unmade = (
        rules.scaling.constants.keys()
        - scaling_of(rules.source, plan.repairs).constants.keys()
        - rules.source.constants.keys()
    )
    for name, half in graph.derived(_half_sizes).items():
        stored = (assignment.written(name),) if name in graph.inputs else assignment.stored(name)
        if name not in unmade:  # Skip the weight copies of repairs that the export leaves out.
            size += sum(2 * half if precision == "fp32" else half for precision in stored)
    work, floats = rules.work(assignment), [operations[index] for index in operations if index in rules.lowerings]
    summary = Summary(
        compute_low=sum(operations.get(index, 0) for index in low) / (sum(floats) or 1),
        heavy_low=len(low.intersection(heavy)),
        heavy=len(heavy),
        nodes_low=len(low),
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


def _half_sizes(graph: Graph) -> dict[str, int]:
    stored = {tensor.name: tensor for tensor in graph.proto.graph.initializer} | graph.constants
    return {name: graph.weights.size_of(tensor) // 2 for name, tensor in stored.items() if graph.is_fp32(name)}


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
