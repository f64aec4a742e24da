"""Guards for targets whose kernels compute in the low type internally: long sums, and activations near zero."""

import math

from ....model import walk
from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....model.ranges import Ranges
from ....model.shapes import Sizes, proved_shapes
from ....targets.lowtype import HEADROOM
from ....text import format_number
from .constraints import Constraint, Constraints

_MEANS = ("AveragePool", "GlobalAveragePool")
_SMALL = 0.1  # Below this peak, computing `1 - exp(x)` in fp16 gives an activation function about 1% error.


def guard_sums(constraints: Constraints, facts: Facts, ranges: Ranges | None, sizes: Sizes) -> None:
    """`sizes` are the shapes on the first sample if ranges were measured, and otherwise typical ones."""
    graph, target = constraints.graph, constraints.target
    for node in graph.nodes:
        if node.op not in target.longest_sums or node.index not in constraints.lowerings:
            continue
        if node.op in _MEANS:
            clause = _unsafe_mean(constraints, node, ranges)
        else:
            terms, most = _terms(graph, node, sizes), target.longest_sums[node.op]
            if node.op != "Softmax" and not _cancels(node, facts):
                most //= 2  # Terms of one sign make the sum grow, so that later terms are rounded away sooner.
            clause = "sums an unknown number of terms" if terms is None else f"sums {terms:,} terms" * (terms > most)
        if clause:
            text = f"It {clause}, and {target.label} holds that sum in {constraints.low.name}."
            constraints.node(node, Constraint("long_sum", text))


def guard_small_values(constraints: Constraints, ranges: Ranges) -> None:
    for node in constraints.graph.nodes:
        # Inside a GELU the output is added to 1, so its error near zero does not matter.
        is_blurred = node.op in constraints.target.blur_small_values and node.inputs[0] not in constraints.may_overflow
        if is_blurred and 0 < (peak := ranges.peak(node.inputs[0]) or 0) < _SMALL:
            text = f"'{node.inputs[0]}' is at most {format_number(peak)},"
            text += f" where {constraints.target.label}'s {constraints.low.name}"
            constraints.node(node, Constraint("lost_precision", f"{text} {node.op} loses its digits."))


def _cancels(node: Node, facts: Facts) -> bool:
    """Whether a weight with both signs keeps the partial sums small."""
    return any(facts.extents[name].has_both_signs for name in node.inputs[:2] if name in facts.extents)


def _unsafe_mean(constraints: Constraints, node: Node, ranges: Ranges | None) -> str:
    """Why an average pool is unsafe, or "". Both its sum and its number of terms must be known to fit."""
    window = walk.attribute(node.proto, "kernel_shape")
    window = window or constraints.graph.derived(proved_shapes).shapes.get(node.inputs[0], ())[2:]
    if not window or not all(isinstance(length, int) for length in window):
        return "sums as many terms as its input's size gives"
    terms, mean = math.prod(map(int, window)), ranges.peak(node.outputs[0]) if ranges and ranges.are_real else None
    if mean is None:
        return f"sums {terms:,} terms" * (terms > constraints.target.longest_sums[node.op])
    return f"sums {terms:,} terms to {format_number(terms * mean)}" * (
        terms * max(mean * HEADROOM, 1) > constraints.low.limit
    )


def _terms(graph: Graph, node: Node, sizes: Sizes) -> int | None:
    """How many terms go into one element of the result."""
    shapes = [tuple(graph.constants[name].dims) if name in graph.constants else sizes.get(name) for name in node.inputs]
    first, second = [*shapes, None][:2]
    if node.op == "Softmax":
        is_old = graph.opsets.get("", 0) < 13  # It then flattens all axes from its own on.
        axis = walk.attribute(node.proto, "axis", 1 if is_old else -1)
        return math.prod(first[axis:][: None if is_old else 1]) if first else None
    if node.op == "Einsum":
        return _einsum_terms(walk.attribute(node.proto, "equation").decode(), shapes)
    if node.op == "ConvTranspose":
        spread = math.prod(walk.attribute(node.proto, "strides", ())) * walk.attribute(node.proto, "group", 1)
        return second[0] * math.prod(second[2:]) // spread if second else None
    if node.op_type.endswith("Conv"):
        return math.prod(second[1:]) if second else None
    if second:
        return second[-1] if walk.attribute(node.proto, "transB") else second[-2:][0]
    return first[-2:][0 if walk.attribute(node.proto, "transA") else -1] if first else None


def _einsum_terms(equation: str, shapes: list[tuple[int, ...] | None]) -> int | None:
    operands, arrow, result = equation.replace(" ", "").partition("->")
    lengths: dict[str, int] = {}
    for axes, shape in zip(operands.split(","), shapes):
        before, _, after = axes.partition("...")
        lengths |= dict(zip(before, shape or ())) | dict(zip(reversed(after), reversed(shape or ())))
    summed = {
        axis for axis in operands if axis.isalpha() and (axis not in result if arrow else operands.count(axis) > 1)
    }
    return math.prod(lengths[axis] for axis in summed) if summed <= lengths.keys() else None
