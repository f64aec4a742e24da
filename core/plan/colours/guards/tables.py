"""Entries of a table, such as a diffusion model's noise schedule, that are then taken from a value close to them."""

import math

from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....model.shapes import proved_shapes
from ....passes.masks import before_softmax
from ....proof import ProvedRanges
from ....regions.view import RuntimeView
from ....targets.op_table import LOOKUPS, PRODUCTS, SELECTS
from .activations import CANCELLATION
from .constraints import Constraint, Constraints, contents

_BOOL = "tensor(bool)"
_LEAST_EMBEDDING = 8  # Shorter rows hold numbers that each matter. Longer ones hold features, whose errors average out.


def guard_tables(constraints: Constraints, facts: Facts, reachable: ProvedRanges) -> None:
    """A sample looks up a few entries. Another may be so close to what it is taken from that only rounding is left."""
    graph, seen = constraints.graph, set[str]()
    constant, learned = graph.derived(RuntimeView).constant, set[str]()
    tables: dict[str, str] = {}  # The values that are computed from entries and constants alone, each with its table.
    for node in graph.nodes:
        if node.op == "Constant" or not node.outputs or not graph.is_fp32(result := node.outputs[0]):
            continue
        data = [name for name in contents(graph, node, result) if graph.is_fp32(name)]
        entries = [name for name in data if name in tables]
        is_plain = entries and learned.isdisjoint(data)
        # A Softmax is indifferent to how small a term is, so a table of position biases may cancel.
        is_sum = node.op in ("Add", "Sub", "Sum") and result not in graph.derived(before_softmax)
        if is_plain and is_sum and _may_cancel(node, reachable):
            text = f"An entry of '{tables[entries[0]]}' may nearly cancel in {constraints.mention(node)}, which needs"
            constraint = Constraint("lost_precision", f"{text} more digits than {constraints.low.name} has.")
            constraints.node(node, constraint)
            constraints.path(entries, lambda _, name: name in tables, seen, constraint)
        if is_plain and all(name in tables or math.isfinite(reachable.peak(name)) for name in data):
            tables.update(dict.fromkeys(node.outputs, tables[entries[0]]))
        elif result not in constant and (table := _looked_up(graph, facts, reachable, node, constant)):
            tables.update(dict.fromkeys(node.outputs, table))
        elif node.op in PRODUCTS or (node.op in LOOKUPS and node.inputs[0] in constant) or not learned.isdisjoint(data):
            learned.update(node.outputs)


def _looked_up(graph: Graph, facts: Facts, reachable: ProvedRanges, node: Node, constant: set[str]) -> str | None:
    """The table that the node picks numbers from, by an index or by a one-hot vector."""
    makers = filter(None, map(graph.producer.get, node.inputs if node.op in ("Mul", "MatMul") else ()))
    is_one_hot = any(
        one.op == "OneHot" or (one.op == "Cast" and graph.types.get(one.inputs[0]) == _BOOL) for one in makers
    )
    table = next((name for name in node.inputs[: 1 + is_one_hot] if name in constant), None)
    if not table or not (node.op in SELECTS or is_one_hot) or (table in facts.extents and facts.extents[table].levels):
        return None
    shape, (least, most) = graph.derived(proved_shapes).shapes.get(table, ()), reachable.ends.get(table, (-1, 1))
    width = math.prod(length for length in shape[1:] if isinstance(length, int))
    return table if shape and least < most and (width < _LEAST_EMBEDDING or least >= 0 or most <= 0) else None


def _may_cancel(node: Node, reachable: ProvedRanges) -> bool:
    unknown = (-math.inf, math.inf)
    terms = [reachable.ends.get(name, unknown) for name in node.inputs]
    terms[-1] = (-terms[-1][1], -terms[-1][0]) if node.op == "Sub" else terms[-1]
    least, most = reachable.ends.get(node.outputs[0], unknown)
    has_both_signs = min(low for low, _ in terms) < 0 < max(high for _, high in terms)
    return has_both_signs and max(least, -most, 0) * CANCELLATION < min(map(reachable.peak, node.inputs))
