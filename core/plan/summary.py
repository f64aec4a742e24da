"""A plan in a few figures, none of which needs a run."""

import math
from collections import Counter

from ..model import walk
from ..model.annotations import annotations
from ..model.graph import Graph
from ..model.save import total_size
from ..record import Record
from ..targets.lowtype import BYTES, IntType
from ..text import format_count, format_headroom
from .fusing import exported, exported_work
from .headroom import headroom_on
from .integers import PART_BYTES, stored_matrices, traffic_saved
from .plan import Plan, assignment_of, rules_of


class Safety(Record):
    """How safe the low nodes are from overflow. Constants are not counted."""

    proved: int
    heavy_proved: int
    measured: int
    unknown: int
    least_headroom: float | None  # Of the measured nodes: how many times the largest peak fits.
    thin: dict[str, float]  # By id, the same for the nodes that have little, the least first.
    sentence: str


class Summary(Record):
    compute_low: float  # The share of the arithmetic, estimated from shapes.
    heavy_low: int  # Of the source's matrix products and convolutions.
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
    safety: Safety | None = None  # None with no fp16 node, and in older saved runs.
    integers: dict[IntType, int] = {}  # How many nodes have weights of each integer type.


_CAST_NODE_BYTES = 40  # Not counting its node, input and output names.


def summarise(plan: Plan) -> Summary:
    rules, assignment = rules_of(plan), assignment_of(plan)
    graph, low, operations = rules.graph, assignment.low_nodes, rules.costs.operations
    heavy = [plan.nodes[node.id] for node in plan.graph_nodes if node.heavy and node.id in plan.nodes]
    written = exported(rules, assignment)
    shell, casts = (written.wiring.graph, written.casts) if rules.fusing else (rules.source, assignment.casts)
    annotated = shell.derived(_annotation_sizes)
    size = shell.derived(_bare_size) + sum(annotated.values())
    for name, types in casts.items():
        size += len(types) * (_CAST_NODE_BYTES + 3 * len(name) + annotated.get(name, 0))
    size -= BYTES["fp32"] * sum(shell.derived(_elements).values())
    for name, count in written.wiring.graph.derived(_elements).items():
        stored = (written.written(name),) if name in graph.inputs else written.stored(name)
        size += count * sum(map(BYTES.__getitem__, stored)) * (name not in written.quantised)
    layers, work = stored_matrices(rules, written).values(), exported_work(rules, assignment)
    size += sum({key: length + PART_BYTES for layer in layers for _, key, length in layer.parts()}.values())
    floats = [operations[index] for index in operations if index in rules.lowerings]
    summary = Summary(
        compute_low=sum(operations.get(index, 0) for index in low) / (sum(floats) or 1),
        heavy_low=sum(decision.is_low for decision in heavy),
        heavy=len(heavy),
        nodes_low=sum(decision.is_low for decision in plan.nodes.values()),
        nodes=len(plan.nodes),
        casts=sum(map(len, casts.values())),
        size_bytes=size,
        source_bytes=plan.model.size_bytes,
        cost=rules.cost(assignment),
        integers=Counter(plan.integer_weights.values()),
        input_shapes={port.name: rules.sizes[port.name] for port in plan.model.inputs if port.name in rules.sizes},
    )
    if not plan.computes_low:
        return summary
    estimates = {
        "safety": _safety(plan),
        "kernels": work.kernels,
        "fp32_kernels": rules.source_work.kernels,
        "traffic_bytes": round(work.traffic) - traffic_saved(layers),
        "fp32_traffic_bytes": round(rules.source_work.traffic),
    }
    return summary.model_copy(update=estimates)


def _safety(plan: Plan) -> Safety | None:
    """bf16 has fp32's range, so only fp16 can overflow."""
    low = [node for node in plan.graph_nodes if node.op != "Constant" and node.id in plan.nodes]
    if not (low := [node for node in low if plan.nodes[node.id].precision == "fp16"]):
        return None
    rooms = headroom_on(rules_of(plan).in_type("fp16"), plan.ranges)
    counts = Counter(rooms[node.id].status for node in low)
    heavy = [rooms[node.id].status == "proved" for node in low if node.heavy]
    measured = {node.id: rooms[node.id].times or math.inf for node in low if rooms[node.id].status == "measured"}
    least = min(measured.values(), default=math.inf)
    nodes = format_count(len(low), "fp16 node")
    if counts["proved"] == len(low):
        parts = [f"Proved from the weights: no input can overflow {'any of ' * (len(low) > 1)}the {nodes}."]
    elif counts["proved"]:
        share = "all" if all(heavy) and heavy[1:] else f"{sum(heavy):,} of the"
        among = f", among them {share} {format_count(len(heavy), 'heavy node')}" * any(heavy)
        parts = [f"Proved from the weights: no input can overflow {counts['proved']:,} of the {nodes}{among}."]
    else:
        parts = [f"No range could be proved for the {nodes}."]
    if counts["measured"]:
        room = f", with {format_headroom(least)} headroom at the least" if least < math.inf else ""
        parts.append(f"Measured only: {counts['measured']:,}{room}.")
    if counts["unknown"]:
        parts.append(f"Neither proved nor measured: {counts['unknown']:,}.")
    return Safety(
        **{status: counts[status] for status in ("proved", "measured", "unknown")},
        heavy_proved=sum(heavy),
        least_headroom=least if least < math.inf else None,
        thin={node: measured[node] for node in sorted(measured, key=measured.__getitem__) if rooms[node].is_thin},
        sentence=" ".join(parts),
    )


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
