"""Finds where to cut a graph: at about even distances, where the fewest values cross."""

import itertools
import math

from onnx import GraphProto

from ...model import walk
from ...model.graph import Graph
from .layout import Layout

_SEGMENTS, _SHORTEST, _LONGEST = 24, 12, 500  # How many to aim for, and the limits on their length in nodes.
# What it costs to pass a value from one session to the next. Integers are mostly shapes. Other types cannot pass.
_FLOATS = ("float", "float16", "bfloat16", "double")
_OTHERS = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_CROSSING_COST = {f"tensor({name})": 10 for name in _FLOATS} | {f"tensor({name})": 1 for name in _OTHERS}
_IMPOSSIBLE = 10**9


def find_cuts(graph: Graph, most_bytes: int) -> frozenset[str]:
    """The ids of the nodes that begin a segment. Each holds at most `most_bytes` of weights, if its nodes allow."""
    layout = Layout(graph.proto.graph)
    fixed = [at for at in range(len(layout.nodes)) if at not in layout.replicated]
    crossing, weights = _crossing(graph, layout, fixed), _weight_bytes(graph, layout, fixed)
    length, start, cuts = min(max(len(fixed) // _SEGMENTS, _SHORTEST), _LONGEST), 0, list[int]()
    while True:
        end, size = start + 1, sum(weights[start : start + 1])
        while end < min(len(fixed), start + length * 3 // 2) and (size := size + weights[end]) <= most_bytes:
            end += 1
        if end >= len(fixed):
            return frozenset(layout.nodes[fixed[place]].name for place in cuts)
        ideal = min(start + length, end)
        window = range(ideal - (ideal - start) // 2, end + 1)
        start = min((crossing[place], abs(place - ideal), place) for place in window)[-1]
        while start < len(fixed) and crossing[start] >= _IMPOSSIBLE:
            start += 1
        cuts += [start] * (start < len(fixed))


def moved_to(form: GraphProto, graph: Graph, cuts: frozenset[str]) -> set[str]:
    """The cuts for another form of the graph. One whose node was fused away moves to the next node that is left."""
    left, found, is_due = {node.name for node in form.node}, set(), False
    for node in graph.proto.graph.node:
        is_due |= node.name in cuts
        if is_due and node.name in left and (node.name in cuts or node.op_type not in ("Constant", "Cast")):
            found.add(node.name)
            is_due = False
    return found


def _crossing(graph: Graph, layout: Layout, fixed: list[int]) -> list[int]:
    """For each node that is not replicated (see `Layout`), the cost of a cut before it."""
    place_of = {at: place for place, at in enumerate(fixed)}
    last_read: dict[str, int] = {}
    for at in reversed(range(len(layout.nodes))):
        place = place_of[at] if at in place_of else max(last_read.get(name, 0) for name in layout.writes[at])
        for name in layout.reads[at]:
            last_read[name] = max(last_read.get(name, 0), place)
    steps = [0] * (len(fixed) + 1)
    for name, last in last_read.items():
        if layout.producer.get(name) in place_of:
            cost = _CROSSING_COST.get(graph.types.get(name, ""), _IMPOSSIBLE)
            steps[place_of[layout.producer[name]] + 1] += cost
            steps[last + 1] -= cost
    return list(itertools.accumulate(steps))


def _weight_bytes(graph: Graph, layout: Layout, fixed: list[int]) -> list[float]:
    """For each node that is not replicated, the size of the weights that it reads, also through replicated nodes."""
    sizes: dict[str, float] = {name: graph.weights.size_of(tensor) for name, tensor in walk.tensors(graph.proto.graph)}
    for at in sorted(layout.replicated):
        if layout.reads[at]:
            sizes |= dict.fromkeys(layout.writes[at], math.fsum(sizes.get(name, 0) for name in set(layout.reads[at])))
    return [math.fsum(sizes.get(name, 0) for name in set(layout.reads[at])) for at in fixed]
