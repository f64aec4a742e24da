"""A plan in a few figures, none of which needs a run."""

from ..model import walk
from ..model.graph import Graph
from ..model.save import total_size
from ..record import Record
from .cost import cast_values
from .flow import FIXED, low_ends
from .plan import Plan, low_nodes, rules_of


class Summary(Record):
    compute_low: float  # The share of the arithmetic, estimated from shapes.
    heavy_low: int  # Of the fp32 model's MatMul, Gemm and convolution nodes.
    heavy: int
    nodes_low: int
    nodes: int  # Those with something to decide.
    casts: int  # That the conversion adds.
    size_bytes: int  # Of the export, estimated.
    source_bytes: int
    cost: float  # Estimated from arithmetic and bytes moved, Casts included; fp32 is 1.


_CAST_NODE_BYTES = 40  # Without its three names.


def summarise(plan: Plan) -> Summary:
    rules, low, io_low = rules_of(plan), low_nodes(plan), plan.io == "low"
    graph, costs = rules.graph, rules.costs
    heavy = [index for index in rules.lowerings if graph.nodes[index].heavy]
    casts = cast_values(rules.wiring, low, io_low)
    size = graph.derived(_fp32_size) + sum(_CAST_NODE_BYTES + 3 * len(name) for name in casts)
    ends = low_ends(low, io_low)
    for name, half in graph.derived(_half_sizes).items():
        takers = rules.wiring.takers.get(name) or [FIXED]
        if name in graph.inputs:
            size -= half * io_low
        elif not ends.isdisjoint(takers):
            size += -half if ends.issuperset(takers) else half
    return Summary(
        compute_low=sum(costs.operations[index] for index in low) / (sum(costs.operations.values()) or 1),
        heavy_low=len(low.intersection(heavy)),
        heavy=len(heavy),
        nodes_low=len(low),
        nodes=len(plan.nodes),
        casts=len(casts),
        size_bytes=size,
        source_bytes=plan.model.size_bytes,
        cost=costs.total(low, io_low),
    )


def _half_sizes(graph: Graph) -> dict[str, int]:
    stored = {tensor.name: tensor for tensor in graph.proto.graph.initializer} | graph.constants
    return {name: graph.weights.size_of(tensor) // 2 for name, tensor in stored.items() if graph.is_fp32(name)}


def _fp32_size(graph: Graph) -> int:
    annotations = sum(value.ByteSize() + 2 for inner in walk.graphs(graph.proto.graph) for value in inner.value_info)
    return total_size(graph.proto, graph.weights) - annotations
