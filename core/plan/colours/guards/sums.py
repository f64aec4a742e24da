"""Guards for targets whose kernels compute in the low type all through: long sums, norms, and activations near zero.

In fp16, a product that no measurement judges may have 4,990 steps in one running sum if a weight with both signs keeps
that sum small, and otherwise 1,024. An unknown number of terms counts as too many.
"""

import math
from collections.abc import Callable, Sequence

from ....model import walk
from ....model.einsum import summed_axes
from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....model.ranges import Ranges
from ....model.shapes import Sizes, proved_shapes
from ....passes import blocks, epsilons
from ....passes.repair import Repair
from ....targets.lowtype import HEADROOM, LowType
from ....targets.sums import is_plain_product, rounding_error
from ....text import format_number
from .constraints import Constraint, Constraints

_MEANS = ("AveragePool", "GlobalAveragePool")
_UNMEASURED_MEAN = 100  # What a pool's result is taken to reach, with no real inputs.
_SMALL = 0.1  # Below this peak, computing `1 - exp(x)` in fp16 gives an activation function about 1% error.


def guard_sums(
    constraints: Constraints, facts: Facts, ranges: Ranges | None, sizes: Callable[[], Sizes], repairs: Sequence[Repair]
) -> None:
    """Limits the length of the sums that no measurement will judge: emulation on real inputs judges a plain product.

    `sizes` gives the shapes on the first sample if there are `ranges`, and otherwise typical ones.
    """
    graph, target, low, counts = constraints.graph, constraints.target, constraints.low, blocks.counts_in(repairs)
    for node in graph.nodes:
        summation = (
            node.index in constraints.lowerings and node.op not in target.low_sums and target.summation(node.proto)
        )
        if not summation or (ranges and is_plain_product(node.proto)):
            continue
        if node.op in _MEANS:
            clause = _unsafe_mean(constraints, node, ranges)
        elif (terms := _terms(graph, node, sizes())) is None:
            clause = "sums an unknown number of terms"
        elif node.op == "Softmax":  # With more, a typical result is subnormal.
            clause = f"sums {terms:,} terms" * (terms > 1 / low.smallest)
        else:
            steps = terms / counts[node.id] if node.id in counts else summation.most_steps(terms)
            clause = f"sums {terms:,} terms" * (steps > _most_steps(low, cancels=_cancels(node, facts)))
        if clause:
            text = f"It {clause}, and {target.label} holds that sum in {low.name}."
            constraints.node(node, Constraint("long_sum", text))


def _most_steps(low: LowType, *, cancels: bool) -> float:
    """With more, one sum alone may reach the default bound. One that grows rounds its later terms away sooner."""
    return 2 * (low.default_bound / rounding_error(low)) ** 2 if cancels else low.whole / 2


def guard_epsilons(constraints: Constraints, repairs: Sequence[Repair]) -> None:
    graph, target = constraints.graph, constraints.target
    raised = {node for repair in repairs if repair.kind == epsilons.PASS.kind for node in repair.nodes}
    for node, epsilon in epsilons.too_small(graph, target).items():
        if node not in raised:
            text = f"With its epsilon of {format_number(epsilon.value)}, {target.label}'s {constraints.low.name} kernel"
            text += " turns a constant row into NaN."
            constraints.node(graph.nodes[graph.index_of[node]], Constraint("constant_underflow", text))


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
    """Why an average pool is unsafe, or "". A larger batch may make its sum serial, so a sample cannot judge it."""
    window = walk.attribute(node.proto, "kernel_shape")
    window = window or constraints.graph.derived(proved_shapes).shapes.get(node.inputs[0], ())[2:]
    if not window or not all(isinstance(length, int) for length in window):
        return "sums as many terms as its input's size gives"
    terms, mean = math.prod(map(int, window)), ranges.peak(node.outputs[0]) if ranges else None
    if terms * (_UNMEASURED_MEAN if mean is None else mean) * HEADROOM > constraints.low.limit:
        return f"sums {terms:,} terms" + ("" if mean is None else f" to {format_number(terms * mean)}")
    return f"sums {terms:,} terms" * (terms > _most_steps(constraints.low, cancels=False))


def _terms(graph: Graph, node: Node, sizes: Sizes) -> int | None:
    """How many terms go into one element of the result."""
    shapes = [tuple(graph.constants[name].dims) if name in graph.constants else sizes.get(name) for name in node.inputs]
    first, second = [*shapes, None][:2]
    if node.op == "Softmax":
        is_old = graph.opsets.get("", 0) < 13  # It then flattens all axes from its own on.
        axis = walk.attribute(node.proto, "axis", 1 if is_old else -1)
        return math.prod(first[axis:][: None if is_old else 1]) if first else None
    if node.op == "Einsum":
        return _einsum_terms(node, shapes)
    if node.op_type == "MatMulNBits":
        return int(walk.attribute(node.proto, "K"))
    if node.op == "ConvTranspose":
        spread = math.prod(walk.attribute(node.proto, "strides", ())) * walk.attribute(node.proto, "group", 1)
        return second[0] * math.prod(second[2:]) // spread if second else None
    if node.op_type.endswith("Conv"):
        return math.prod(second[1:]) if second else None
    if second:
        return second[-1] if walk.attribute(node.proto, "transB") else second[-2:][0]
    return first[-2:][0 if walk.attribute(node.proto, "transA") else -1] if first else None


def _einsum_terms(node: Node, shapes: list[tuple[int, ...] | None]) -> int | None:
    summed = summed_axes(node.proto)
    lengths = {letter: shape[axis] for axes, shape in zip(summed, shapes) if shape for letter, axis in axes.items()}
    return math.prod(lengths.values()) if all(axes.keys() <= lengths.keys() for axes in summed) else None
