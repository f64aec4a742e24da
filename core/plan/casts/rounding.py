"""Which extra values may be rounded to save a Cast, beyond those that the follow rule rounds.

A `never` node is often in fp32 because its output can be huge, as Exp's can. Lowering that output's consumers would
round it after all. Such an unbounded value is rounded only if real inputs show that it fits with a wide margin. Where
a sample says little of the next input, as of an integer or the Exp of a raw input, it must be proved to fit.

Nor is the input of Sin, Cos, a rounding op or a comparison rounded just to save a Cast. ReduceMean, ReduceSum,
Softplus, Mish and LogSoftmax are `never`, but go low where that saves a Cast and their result is known to fit. Without
real inputs, that is only a ReduceMean whose readers are all low.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from ...model.graph import Node
from ...model.ranges import Ranges
from ...regions.region import Region
from ...targets.op_table import BOUNDED, DELICATE, MOVES, POOLS, PRODUCTS, Colour, ops
from ..colours.guards.constraints import Constraints
from .follow import FollowRule
from .wiring import End, Wiring

_HEADROOM = 16  # A sum grows with its input's length, which the samples may not cover.
_EXPLOSIVE = ops("Exp Expm1 Sinh Cosh Tan Reciprocal ReduceProd CumProd")
_TAMING = PRODUCTS | BOUNDED | {"Log", "Log1p"}
_HARMLESS = MOVES | POOLS | {"Relu", "LeakyRelu", "Clip", "LayerNormalization", "BatchNormalization"}


class SafeRounding:
    def __init__(
        self,
        wiring: Wiring,
        constraints: Constraints,
        colours: Mapping[int, Colour],
        regions: Sequence[Region],
        bounded: Collection[int],
        ranges: Ranges | None,
        rescaled: set[str],
    ) -> None:
        """`colours` are those without overrides. Repairs made the outputs of `bounded`, and `rescaled`, fit."""
        graph = wiring.graph
        self._wiring, self._measured = wiring, ranges is not None and ranges.are_real
        self._in_regions = {index for region in regions for index in region.members}
        in_norms = {index for region in regions if region.statistics for index in region.statistics}
        self._unbounded: set[str] = set()
        for index, colour in colours.items():
            node = graph.nodes[index]
            if (
                index in in_norms
                or index in bounded
                or node.op in BOUNDED
                or (node.op in PRODUCTS and colour != "never")
            ):
                continue
            if colour == "never" or index in wiring.widenings or not self._unbounded.isdisjoint(node.reads):
                self._unbounded.update(node.writes)
        if ranges and self._measured:
            limit = wiring.low.limit / _HEADROOM
            large = {name for name in self._unbounded if ranges.peaks.get(name, wiring.low.limit) > limit}
            self._unbounded = (large - rescaled) | (self._unbounded & _volatile(constraints))
        else:
            self._unbounded |= constraints.values.keys()

    def allows(self, node: Node, fresh: Collection[str], low: set[End]) -> bool:
        """Whether an fp32 node may go low, which newly rounds its inputs `fresh`."""
        if node.op in DELICATE and node.op not in ("IsNaN", "IsInf"):
            return False
        if node.op in self._wiring.target.fp32_inside and not self._unbounded.isdisjoint(node.outputs):
            # With an unknown range only a mean is sure to fit. Lower it only if all its consumers round it anyway.
            return node.op == "ReduceMean" and not fresh and low.issuperset(self._wiring.readers[node.index])
        return self._unbounded.isdisjoint(fresh)

    def near_low_work(self, candidates: set[int], low: set[End], follow_rule: FollowRule) -> set[int]:
        """The candidates that may go low.

        Without measured ranges, arithmetic with no low node upstream stays fp32. It may be subtracting a large offset
        from an input, which needs full precision.
        """
        if self._measured:
            return candidates
        kept: set[int] = set()
        mixed = set(low)
        for index in sorted(candidates):
            node = self._wiring.graph.nodes[index]
            if any(producer in mixed for _, producer in follow_rule.feeds[index]):
                mixed.add(index)
            if index in mixed or index in self._in_regions or node.op in _HARMLESS or index in self._wiring.sources:
                kept.add(index)
        return kept


def _volatile(constraints: Constraints) -> set[str]:
    """The values that samples say little of: from wide integers, or from Exp and the like of what the caller scales."""
    graph, found = constraints.graph, set[str]()
    raw = set(filter(graph.is_fp32, graph.inputs))  # No norm or other limit stands between these and an input.
    for index in constraints.lowerings:
        node, held = graph.nodes[index], constraints.nodes.get(index)
        written, is_raw = list(filter(graph.is_fp32, node.writes)), not raw.isdisjoint(constraints.rounded_by(node))
        if is_raw and node.op not in BOUNDED:
            raw.update(name for name in written if constraints.proved().peak(name) == math.inf)
        if held and held.code == "integer_range":  # Even one that fits needs its digits.
            found.update(written)
        elif (is_raw and node.op in _EXPLOSIVE) or (node.op not in _TAMING and not found.isdisjoint(node.reads)):
            found.update(name for name in written if not constraints.proved().fits(name, constraints.low))
    return found
