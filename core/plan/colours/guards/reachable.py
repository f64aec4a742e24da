"""Values whose range shows in the graph, and does not suit the low type. No sample can make these safe."""

import math

from ....model.elements import numpy_type
from ....model.facts import Facts
from ....model.ranges import Ranges
from ....model.types import element_type
from ....proof import ProvedRanges, reachable_overflows
from ....text import format_number
from .activations import guard_overflows
from .constraints import Constraint, Constraints


def guard_reachable(constraints: Constraints, facts: Facts) -> None:
    peaks = reachable_overflows(constraints.graph, facts, constraints.low)
    guard_overflows(constraints, peaks, "can reach", " on some input")


def guard_integers(constraints: Constraints, reachable: ProvedRanges, ranges: Ranges | None) -> None:
    """An integer's type counts, not the values that it happened to hold. A sample can only show that it is larger."""
    graph, low = constraints.graph, constraints.low
    for node in graph.nodes:
        if node.op not in ("Cast", "CastLike") or not graph.is_fp32(node.outputs[0]):
            continue
        if not (code := element_type(graph.types.get(name := node.inputs[0]))) or numpy_type(code).kind not in "iu":
            continue
        peak = max(reachable.peak(node.outputs[0]), (ranges and ranges.peak(node.outputs[0])) or 0)
        if peak > low.whole:
            size = f"can reach {format_number(peak)}" if math.isfinite(peak) else "can be of any size"
            text = f"The integer '{name}' {size}; {low.name} counts exactly only to {low.whole:,}."
            constraints.node(node, Constraint("integer_range", text))
