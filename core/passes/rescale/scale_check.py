"""Checks whether a scale would push other values or weights out of range. An objection is a clause for a message.

A stretch stays in fp32 where its scale would:

- bring a weight, or a row that goes into a layer, a norm or an output, below 2.4e-4;
- bring the scales of a quantised weight below 7.6e-6, or below 6.1e-5 on a target that may flush them, except for
  blocks too faint to change the weight by 0.4%;
- make a weight or another value overflow, or enlarge one that the inputs never reached;
- have to end just before an op that is sensitive to absolute error, such as Softmax, Exp, Sin or a Cast to integers.

Rows are judged along the last axis, so one very small column can be missed. The check of the export catches that.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ...model import blockwise
from ...model.facts import Facts
from ...model.graph import Graph
from ...model.ranges import Ranges
from ...targets.lowtype import HEADROOM, LowType
from ...text import format_number
from .laws import EPSILONS, ends, laws
from .scaling import MOST_EXPONENT, constant_exponents

# A row or a weight keeps about full precision while its peak is at least this many times the smallest normal value.
_QUIET = 4
# The same for a scale that only adds headroom: later inputs may be quieter, and most of a weight is far below its peak.
AMPLE_QUIET, AMPLE_QUIET_IF_FLUSHED = 2**8, 2**13
# Ops such as Tanh need a small absolute error. At this exponent, fp16's subnormal spacing is 2.4e-4 in true units.
_LEAST_INTO_A_FUNCTION = -12
_FP32_RANGE = 1e-30, 1e36
_NORMALISE_ROWS = {"ReduceMean", "ReduceL2", "ReduceSumSquare", "Pow", "LpNormalization", *EPSILONS}
_MULTIPLY_ROWS = {"MatMul", "Gemm", blockwise.PRODUCT}


def rows_that_count(graph: Graph) -> set[str]:
    """The values in which a row of small numbers matters as much as any other, so that row peaks must be measured."""
    readers = (node for node in graph.nodes if node.op in _NORMALISE_ROWS or node.op in _MULTIPLY_ROWS)
    squared = (node for node in graph.nodes if node.op == "Mul" and len(set(node.inputs)) == 1)
    return {*graph.outputs, *(node.inputs[0] for node in (*readers, *squared))}


@dataclass
class ScaleCheck:
    graph: Graph
    facts: Facts
    ranges: Ranges
    low: LowType
    in_fp32: frozenset[str]  # The values that are never stored in the low type.
    least_scale: float  # What the scales of a quantised weight may go down to.
    quiet: float = _QUIET

    def __post_init__(self) -> None:
        self.laws = self.graph.derived(laws)

    def to_values(self, exponents: Mapping[str, int]) -> str | None:
        return next(filter(None, (self._to_value(name, exponent) for name, exponent in exponents.items())), None)

    def _to_value(self, name: str, exponent: int) -> str | None:
        graph, ranges, low, peak = self.graph, self.ranges, self.low, self.ranges.peak(name)
        if name in ranges.non_finite:
            return f"'{name}' holds {ranges.non_finite[name]} in fp32 itself"
        if abs(exponent) > MOST_EXPONENT or (peak and not _FP32_RANGE[0] < peak * 2.0**exponent < _FP32_RANGE[1]):
            return f"'{name}' would leave even fp32's range"
        if name in self.in_fp32 or not exponent:
            return None
        if exponent > 0:
            if peak is None:
                return f"the inputs do not show how large '{name}' gets"
            return f"'{name}' would overflow" if peak * 2.0**exponent * HEADROOM > low.limit else None
        readers = [self.laws.get(node.index) for node in graph.readers.get(name, ())]
        if None in readers and exponent < _LEAST_INTO_A_FUNCTION:
            return f"the small values in '{name}' would lose their digits"
        # A small term of a sum may underflow, as long as the sum itself does not.
        is_used = name in graph.outputs or any(not law or law.factors or law.free for law in readers)
        quietest = ranges.quietest_row.get(name, peak)
        if is_used and quietest and quietest * 2.0**exponent < self.quiet * low.smallest:
            part = "a row of " * (quietest != peak)
            return f"{part}'{name}' is at most {format_number(quietest)}, and would lose its digits"
        return None

    def to_weights(self, nodes: list[int], exponents: Mapping[str, int]) -> str | None:
        for node in map(self.graph.nodes.__getitem__, nodes):
            law = self.laws[node.index]
            for slot, exponent in constant_exponents(self.graph, node, law, exponents).items():
                name = ends(node)[slot]
                peak = self.facts.extents[name].peak * 2.0**exponent
                if not exponent or not peak:
                    continue
                if not _FP32_RANGE[0] < peak < _FP32_RANGE[1]:
                    return f"the constant '{name}' would leave even fp32's range"
                is_weight = slot in law.factors
                if scales := self.graph.derived(blockwise.find_scales).get(name):
                    is_weight, peak = True, peak * scales.steps
                    if exponent < 0 and scales.least * 2.0**exponent < self.least_scale:
                        return f"the scales '{name}' would underflow"
                if is_weight and exponent > 0 and peak > self.low.limit:
                    return f"the weight '{name}' would overflow"
                if is_weight and exponent < 0 and peak < self.quiet * self.low.smallest:
                    return f"the weight '{name}' would lose its digits"
        return None
