"""Ranges that hold for every input, carried from constants, integer types and ops that limit their output.

A float input may hold anything, so a proof starts at one of those. From there each channel keeps its own least and
greatest value. The ranges hold in fp32, with room for rounding in any order of summing, on any input for which the
model computes no NaN. docs/convert.md lists what they assume. These have no proof either:

- a norm with no epsilon, or over a dynamic axis;
- a MatMulNBits with `g_idx` or a prepacked weight, and a table of 4-bit or 8-bit floats;
- a mask that is computed from wide integers by arithmetic, since those may hold more than 0 and 1.

A *proved* range is too wide to guard by, and only tells a rescaling how far to go. The end of a *reachable* one is
different: some input gets there. It comes from an integer of 8 or 16 bits, a table or a limiting op, through
elementwise arithmetic, reductions and products of up to four terms. A layer whose input can reach 256 counts too. A
reachable range that does not fit is rescaled or kept in fp32, whatever the samples show.

`prover.py` walks the graph, and the other modules each have the `RULES` for a family of ops. A new rule needs a block
in tests/proof/test_soundness.py, and a run of `make sweeps`.
"""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..model.facts import Facts
from ..model.graph import Graph
from ..targets.lowtype import AMPLE_HEADROOM, LowType
from ..targets.op_table import MOVES
from . import elementwise, moves, norms, products, quantised, reductions
from .interval import UNIT
from .prover import Ends, Prover

RULES = elementwise.RULES | moves.RULES | reductions.RULES | norms.RULES | products.RULES | quantised.RULES
_SWITCHING = MOVES | {"Add", "Sub", "Mul", "Neg", "Min", "Max", "ConstantOfShape"}
_AFTER_A_LAYER = MOVES | {"Add", "Sub", "Relu", "LeakyRelu", "MaxPool"}
_LOW_ROUNDING = 1.01  # In the mixed model, rounded weights and inputs can take a value this far past its fp32 range.


@dataclass(frozen=True)
class ProvedRanges:
    ends: Mapping[str, Ends]  # The least and the greatest element of each value, where either is known.
    scores: Mapping[str, float]  # By a fused attention's first output: the largest magnitude inside it.

    def peak(self, name: str) -> float:
        """The largest magnitude that the value can have. Infinite if there is no limit."""
        return max(map(abs, self.ends.get(name, (math.inf,))))

    def inside(self, output: str) -> float:
        """The same for the intermediate values of the fused op with this first output."""
        return self.scores.get(output, math.inf)

    def fits(self, name: str, low: LowType) -> bool:
        return fits(self.peak(name), low)


def fits(peak: float, low: LowType) -> bool:
    """Whether a value with this proved peak cannot overflow the low type."""
    return peak * _LOW_ROUNDING <= low.limit


def room_for(peak: float, low: LowType) -> float:
    """The largest exponent at which a value with this proved peak `fits`. It is -inf for an unlimited value."""
    return -math.inf if peak == math.inf else math.floor(math.log2(low.limit / _LOW_ROUNDING / (peak or 1)))


def _once(prove: Callable[[Graph, Facts], Prover]) -> Callable[[Graph, Facts], ProvedRanges]:
    """A graph's facts follow from the graph, so the result is kept for as long as the graph is."""
    known = weakref.WeakKeyDictionary[Graph, ProvedRanges]()

    def ranges(graph: Graph, facts: Facts) -> ProvedRanges:
        if graph not in known:
            prover = prove(graph, facts)
            known[graph] = ProvedRanges(prover.ends, prover.scores)
        return known[graph]

    return ranges


@_once
def proved_ranges(graph: Graph, facts: Facts) -> Prover:
    """All that can be proved. It reads each weight whose input has a range."""
    return Prover(graph, facts, RULES)


@_once
def reachable_ranges(graph: Graph, facts: Facts) -> Prover:
    """Only the ranges whose ends an input can really come near, as those of a Sigmoid times 640 or a 16-bit pixel.

    They stop at norms and long sums, and read no weight. A wide integer input named as a mask holds 0 or 1.
    """
    wide = ("tensor(int64)", "tensor(int32)")
    masks = {name: UNIT for name in graph.inputs if "mask" in name.lower() and graph.types.get(name) in wide}
    return Prover(graph, facts, RULES, masks, only_reachable=True)


@_once
def switch_ranges(graph: Graph, facts: Facts) -> Prover:
    """The values that may switch a mask on and off, such as `1 - attention_mask`, if every input is from 0 to 1.

    The caller checks that against measured ranges.
    """
    rules = {op: RULES[op] for op in _SWITCHING & RULES.keys()}
    return Prover(graph, facts, rules, dict.fromkeys(graph.inputs, UNIT), only_reachable=True)


def reachable_overflows(graph: Graph, facts: Facts, low: LowType) -> dict[str, float]:
    """The values that some input takes beyond the low type, each with its peak.

    They are the reachable ranges that do not fit, and the proved ones of a layer whose input can be large already.
    """
    reachable, layered = reachable_ranges(graph, facts), dict[str, None]()
    peaks = {name: reachable.peak(name) for name in reachable.ends if name not in graph.constants}
    large = {name for name, peak in peaks.items() if low.limit / AMPLE_HEADROOM < peak < math.inf}
    for node in graph.nodes if large else ():
        is_first = node.heavy and not large.isdisjoint(node.inputs[:2])
        if is_first or (node.op in _AFTER_A_LAYER and not layered.keys().isdisjoint(node.inputs)):
            layered |= dict.fromkeys(node.outputs)
    peaks |= {name: proved_ranges(graph, facts).peak(name) for name in layered}
    return {name: peak for name, peak in peaks.items() if peak < math.inf and not fits(peak, low)}
