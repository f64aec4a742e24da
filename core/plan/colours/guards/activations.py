"""Guards on measured activations: values out of range, and values in range that need more precision."""

import math
import sys
from collections.abc import Mapping

from ....model.facts import Facts
from ....model.graph import Node
from ....model.ranges import Ranges
from ....targets.lowtype import HEADROOM
from ....targets.op_table import CENTRING, COMPARISONS, MOVES, PRODUCTS
from ....text import format_number
from .constants import DIVISORS, against_headroom, against_limit, unfit
from .constraints import Constraint, Constraints

# Rounding error is proportional to a value's magnitude. Past these thresholds, fp16 causes about 1% error or more.
_PHASE = 16  # Radians into Sin, Cos or Tan.
LARGE_LOGIT = 256  # Into Softmax. It is lenient: most rows lie far below the peak, and one logit often dominates.
CANCELLATION = 32  # How many times larger the terms of a sum are than the sum.
_OFFSET = 16  # How many times larger a tensor's values are than their spread.
NEEDS_SPREAD = CENTRING | COMPARISONS | PRODUCTS  # Ops that may cancel a common offset in their input.
_ADDITIVE = MOVES | {"Add", "Sub", "Sum"}
_KEEP_SMALL = _ADDITIVE | {"Abs", "Max", "Clip", "Mul", "Sqrt"}  # A tiny result of these has a tiny input.


def guard_activations(constraints: Constraints, facts: Facts, ranges: Ranges) -> None:
    guard_overflows(constraints, ranges.peaks)
    _guard_underflows(constraints, ranges)
    guard = _PrecisionGuard(constraints, facts, ranges)
    for index in constraints.lowerings:
        guard.visit(constraints.graph.nodes[index])


def guard_overflows(
    constraints: Constraints, peaks: Mapping[str, float], verb: str = "reaches", where: str = ""
) -> None:
    """`verb` and `where` go round a value's peak in the reason. A value that is proved to fit needs no headroom."""
    low = constraints.low
    for name, peak in peaks.items():
        if peak * HEADROOM <= low.limit or not _must_fit(constraints, name):
            continue
        if peak > low.limit or not constraints.proved().fits(name, low):
            text = f"'{name}' {verb} {format_number(peak)}{where}; {against_headroom(peak, low)}."
            constraints.value(name, Constraint("range_overflow", text + _why_unscaled(constraints, name)))


def _must_fit(constraints: Constraints, name: str) -> bool:
    graph = constraints.graph
    return name not in graph.constants and name not in constraints.may_overflow and graph.is_fp32(name)


def _why_unscaled(constraints: Constraints, name: str) -> str:
    return f" It is not rescaled, because {constraints.unscaled[name]}." if name in constraints.unscaled else ""


def _guard_underflows(constraints: Constraints, ranges: Ranges) -> None:
    graph, low = constraints.graph, constraints.low
    for name, peak in ranges.peaks.items():
        if peak < 1 and unfit(peak, low) and _must_fit(constraints, name):
            text = f"'{name}' is at most {format_number(peak)}; {against_limit('underflow', low)}."
            constraints.value(name, Constraint("range_underflow", text + _why_unscaled(constraints, name)))
    for node in graph.nodes:
        if node.op in DIVISORS and ranges.least.get(divisor := node.inputs[DIVISORS[node.op]], 1) < low.floor:
            text = f"'{divisor}' goes into {node.op} as small as {format_number(ranges.least[divisor])}"
            constraint = Constraint("range_underflow", f"{text}; {against_limit('underflow', low)}.")
            constraints.node(node, constraint)
            constraints.path([divisor], lambda producer, _: producer.op in _KEEP_SMALL, set(), constraint)


class _PrecisionGuard:
    """Guards ops that are sensitive to absolute error, which grows with their input's magnitude."""

    def __init__(self, constraints: Constraints, facts: Facts, ranges: Ranges) -> None:
        self.constraints, self.graph, self.low = constraints, constraints.graph, constraints.low
        constants = self.graph.constants.keys() & facts.extents
        self.peaks = ranges.peaks | {name: facts.extents[name].peak for name in constants}
        self.least, self.rows = ranges.least, ranges.lowest_row_max
        self.scores: set[str] = set()  # Values downstream of a MatMul or Conv: attention scores, as opposed to masks.
        self.seen: set[str] = set()

    def peak(self, name: str) -> float:
        return self.peaks.get(name, 0.0)

    def visit(self, node: Node) -> None:
        if node.op in PRODUCTS or not self.scores.isdisjoint(self.constraints.rounded_by(node)):
            self.scores.update(node.outputs)
        if not node.inputs:
            return
        largest, named = max(node.inputs, key=self.peak), self.constraints.mention
        peak, result = self.peak(largest), self.peak(node.outputs[0])
        if node.op in ("Sin", "Cos", "Tan") and peak > _PHASE:
            self.keep_path(node, largest, _PHASE, f"is the phase of {named(node)}")
        elif node.op in ("Softmax", "LogSoftmax") and self.peak(unmasked := self.unmasked(largest)) > LARGE_LOGIT:
            self.keep_path(node, unmasked, LARGE_LOGIT, f"goes into {named(node)}, which needs its differences")
        elif node.op == "Softmax" and self.is_wholly_masked(node.inputs[0]):
            text = (
                f"A row of '{node.inputs[0]}' is wholly masked, and {self.low.name} would lose its scores in the mask."
            )
            constraint = Constraint("lost_precision", text)
            self.constraints.node(node, constraint)
            self.constraints.path(node.inputs, self.has_masked_scores, self.seen, constraint)
        elif node.op in ("Add", "Sub", "Sum", "Mod") and 0 < result * CANCELLATION < peak:
            self.keep_path(
                node, largest, result * CANCELLATION / 2, f"cancels to {format_number(result)} in {named(node)}"
            )
        elif node.op in ("Floor", "Ceil", "Round", "Equal") and self.low.whole / 8 < peak <= self.low.limit:
            self.keep_path(node, largest, self.low.whole / 8, f"goes into {named(node)}, which needs it exact")
        elif node.op in NEEDS_SPREAD and (offset := self.offset_input(node)):
            clause = f"is never below {format_number(self.least[offset])}, so {named(node)} needs its small differences"
            self.keep_path(node, offset, self.peak(offset) / 2, clause)

    def has_masked_scores(self, producer: Node, name: str) -> bool:
        return producer.op not in PRODUCTS and name in self.scores and self.peak(name) > LARGE_LOGIT

    def is_wholly_masked(self, name: str) -> bool:
        """Whether a finite additive mask covers a whole row.

        With -inf or Where, there are no scores left to round away.
        """
        producer = self.graph.producer.get(name)
        return -sys.float_info.max < self.rows.get(name, 0) < -LARGE_LOGIT and not (producer and producer.op == "Where")

    def offset_input(self, node: Node) -> str | None:
        """An input whose values all lie close together, far from zero.

        For MatMul and Conv, only if the output cancels.
        """
        if node.op in PRODUCTS:
            terms = math.prod(map(self.peak, node.inputs[:2]))
            if not 0 < self.peak(node.outputs[0]) * CANCELLATION < terms:
                return None
        spreads = {name: self.peak(name) - self.least[name] for name in node.inputs if name in self.least}
        return next((name for name, spread in spreads.items() if 0 < spread * _OFFSET < self.peak(name)), None)

    def unmasked(self, name: str) -> str:
        while (node := self.graph.producer.get(name)) and (node.op in _ADDITIVE or node.op in ("Max", "Min")):
            scores = [source for source in node.inputs if source in self.scores and self.graph.is_fp32(source)]
            if not scores:
                return ""
            name = min(scores, key=self.peak)
        return name

    def keep_path(self, node: Node, cause: str, large: float, clause: str) -> None:
        """Keep `node` in fp32, and the path to its inputs above `large`, back to the nearest MatMul or Conv.

        At a sum or a data movement, only inputs above `large` are followed, since they dominate the rounding error. At
        any other op, all inputs are.
        """

        def enters(producer: Node, name: str) -> bool:
            return producer.op not in PRODUCTS and (producer.op not in _ADDITIVE or self.peak(name) > large)

        peak = self.peak(cause)
        step = format_number(self.low.step(peak))
        text = f"'{cause}' reaches {format_number(peak)}, where {self.low.name} has steps of {step}, and {clause}."
        constraint = Constraint("lost_precision", text)
        self.constraints.node(node, constraint)
        self.constraints.path([name for name in node.inputs if self.peak(name) > large], enters, self.seen, constraint)
