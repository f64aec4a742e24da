"""Ranges after a norm, which hold whatever its input: n elements with a mean square of 1 have a length of √n.

GroupNormalization and MeanVarianceNormalization have no rule. onnxruntime takes their variance as E[x²] - E[x]², which
cancels for an input with a large offset, and then their result has no limit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..regions.view import RuntimeView
from ..targets.op_table import ops
from .elementwise import add, inverse, multiply, through
from .interval import UNKNOWN, ZERO, Ellipsoid, Interval, Unproved, between, exactly, rounding, summed
from .reductions import reduced_axes
from .step import Rule, Step

_LEAST_DIVISOR = 1e-13  # Beside a smaller one, squares that underflow in fp32 would count.
_KEEP_A_LEAST = ("Identity", "Cast", "CastLike", "Expand", "Max", "Clip", "Add")


def _ball(radius: float, terms: int, row: int | None) -> Interval:
    """Groups of `terms` elements, each of that length at most. `row` is the length of a row, if it lies in a group."""
    radius *= 1 + 2 * rounding(terms)
    return between(-radius, radius).with_rows(Ellipsoid(ZERO, np.full(row, radius)) if row and row > 1 else None)


def _normalised(step: Step, axes: Sequence[int], gain: int) -> Interval:
    step.refuse_estimate()
    if step.attribute("epsilon", 1e-12) < _LEAST_DIVISOR**2:
        raise Unproved
    terms, row = step.length(axes), step.length([-1])
    if terms is None and list(axes) == [-1] and (step.length([-1], gain) or 1) > 1:
        terms = row = step.length([-1], gain)
    if not terms:
        raise Unproved
    return _ball(math.sqrt(terms), terms, row)


def _layer_norm(step: Step) -> Interval:
    unit = _normalised(step, range(step.axis(step.attribute("axis", -1)), 0), 1)
    return add(multiply(unit, step[1]), step.optional(2, ZERO))


def _skip_norm(step: Step) -> list[Interval]:
    has_shift = "Simplified" not in step.node.op
    found = add(multiply(_normalised(step, [-1], 2), step[2]), step.optional(3, ZERO) if has_shift else ZERO)
    terms = step[0], step[1].along(-1), step.optional(3 + has_shift, ZERO)
    total = summed(terms[0] + terms[1] + terms[2], sum(term.magnitude for term in terms), 3)
    return [found, UNKNOWN, UNKNOWN, total]


def _embedding_norm(step: Step) -> Interval:
    step.refuse_estimate()
    if step.attribute("epsilon", 1e-12) < _LEAST_DIVISOR**2:
        raise Unproved
    terms = step.fixed_length([-1], 5)
    return add(multiply(_ball(math.sqrt(terms), terms, terms), step[5]), step[6])


def by_channel(vector: Interval, rank: int) -> Interval:
    """A vector's bounds, on axis 1 of a tensor of this rank."""
    return between(*(ends.reshape(-1, *[1] * (rank - 2)) for ends in (vector.low, vector.high)))


def _instance_norm(step: Step) -> Interval:
    rank = len(step.shape(0))
    unit = _normalised(step, range(2 - rank, 0) if rank > 3 else [2], 1).with_rows(None)
    found = unit * by_channel(step[1], rank) + by_channel(step[2], rank)
    # The kernel computes x·a + b, whose two terms cancel. That errs in proportion to the mean over the deviation.
    factor = by_channel(step[1], rank).magnitude / math.sqrt(step.attribute("epsilon", 1e-5))
    return summed(found, found.magnitude + 2 * factor * step.limited(0).peak, 1)


def _batch_norm(step: Step) -> Interval:
    if step.attribute("training_mode") or any(step.node.outputs[1:]) or not step.attribute("spatial", 1):
        raise Unproved
    x, rank = step.limited(0), len(step.shape(0))
    gain, shift, mean, variance = (by_channel(step[at], rank) for at in range(1, 5))
    factor = gain * inverse(through(variance + exactly(step.attribute("epsilon", 1e-5)), np.sqrt))
    size = (x.magnitude + mean.magnitude) * factor.magnitude + shift.magnitude
    return summed((x + -mean) * factor + shift, size, 4)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"), _layer_norm),
    **dict.fromkeys(ops("", "SkipLayerNormalization SkipSimplifiedLayerNormalization"), _skip_norm),
    "com.microsoft.EmbedLayerNormalization": _embedding_norm,
    "InstanceNormalization": _instance_norm,
    "BatchNormalization": _batch_norm,
}


class _Statistic(NamedTuple):
    """A value is at least `factor · (Σ data²)^power`, summed over `axes`. With a negative power, it is at most that."""

    data: str
    axes: frozenset[int] = frozenset()
    terms: int = 1
    factor: float = 1
    power: float = 1

    def raised(self, exponent: float) -> "_Statistic":
        return self._replace(factor=self.factor**exponent, power=self.power * exponent)


class DecomposedNorms:
    """Recognises a division by a vector's own length, in any spelling: LayerNorm, RMSNorm or an L2 normalisation."""

    def __init__(self, view: RuntimeView) -> None:
        self._name, self._statistics = view.name, dict[str, _Statistic]()

    def visit(self, step: Step) -> Interval | None:
        """The result's range, if the node is such a division. Every node must be visited, in order."""
        node = step.node
        held = {at: self._statistics[name] for at, name in enumerate(node.inputs) if name in self._statistics}
        for at, one in held.items() if node.op in ("Div", "Mul") else ():
            divides = (at, one.power) == (1, 0.5) if node.op == "Div" else one.power == -0.5
            if divides and one.data == self._name(node.inputs[1 - at]):
                step.refuse_estimate()
                least = step[at].ends[0] if node.op == "Div" else inverse(exactly(step[at].peak)).ends[0]
                if least >= _LEAST_DIVISOR:
                    shapes = step.known.shapes.shapes
                    is_row = -1 in one.axes and shapes.get(node.outputs[0], ())[-1:] == step.shape(1 - at)[-1:]
                    row = step.length([-1], 1 - at) if is_row else None
                    return _ball(1 / one.factor if node.op == "Div" else one.factor, one.terms, row)
        if node.outputs and step.known.graph.is_fp32(node.outputs[0]):
            try:
                if found := self._passed_on(step, *next(iter(held.items()))) if held else self._started(step):
                    self._statistics[node.outputs[0]] = found
            except Unproved:
                pass
        return None

    def _started(self, step: Step) -> _Statistic | None:
        op, names = step.node.op, list(map(self._name, step.node.inputs))
        if (op == "Mul" and names[0] == names[1]) or (op == "Pow" and step[1].ends == (2, 2)):
            return _Statistic(names[0])
        if op in ("ReduceL2", "ReduceSumSquare"):
            return _reduced(step, _Statistic(names[0])).raised(0.5 if op == "ReduceL2" else 1)
        return _Statistic(names[0], power=0.5) if op == "Abs" else None

    def _passed_on(self, step: Step, at: int, one: _Statistic) -> _Statistic | None:
        op, inputs = step.node.op, step.node.inputs
        least, most = step[1 - at].ends if len(inputs) == 2 and all(inputs) else (0, 0)
        if op == "Sqrt" or op == "Reciprocal":
            return one.raised(0.5 if op == "Sqrt" else -1)
        if op == "Pow" and at == 0 and least == most != 0:
            return one.raised(least)
        if op in ("Mul", "Div") and least > 0 and most < math.inf and math.isclose(least, most, rel_tol=1e-3):
            one = one.raised(-1) if (op, at) == ("Div", 1) else one
            factors = (1 / least, 1 / most) if (op, at) == ("Div", 0) else (least, most)
            return one._replace(factor=one.factor * (min if one.power > 0 else max)(factors))
        if op in ("ReduceMean", "ReduceSum") and one.power == 1 and not one.axes:
            found = _reduced(step, one)
            return found._replace(factor=one.factor / found.terms) if op == "ReduceMean" else found
        if op not in _KEEP_A_LEAST or (at and op not in ("Max", "Add")) or (one.power < 0 and len(inputs) > 1):
            return self._started(step)
        is_capped = op == "Clip" and (step.has(2) or step.attribute("max", math.inf) < 1e38)
        return None if is_capped or (op == "Add" and least < 0) or (not one.axes and len(inputs) > 1) else one


def _reduced(step: Step, squares: _Statistic) -> _Statistic:
    axes = reduced_axes(step)
    if not step.attribute("keepdims", 1) or not (terms := step.length(axes)):
        raise Unproved
    return squares._replace(axes=frozenset(axes), terms=terms)
