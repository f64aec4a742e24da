"""Which extra values may be rounded to save a Cast, beyond those that the follow rule rounds.

A `never` node is often in fp32 because its output can be huge, as Exp's can. Lowering that output's consumers would
round it after all. Such an unbounded value is rounded only if real inputs show that it fits with a wide margin.
"""

from collections.abc import Collection, Mapping, Sequence

from ...model.graph import Node
from ...model.ranges import Ranges
from ...proof import ProvedRanges
from ...regions.region import Region
from ...targets.op_table import BOUNDED, DELICATE, MOVES, POOLS, PRODUCTS, Colour
from ..colours.guards.constraints import Constraints
from .follow import FollowRule
from .wiring import End, Wiring

_HEADROOM = 16  # A sum grows with its input's length, which the samples may not cover.
_TAME_A_SIZE = PRODUCTS | {"Log", "Log1p"}
_HARMLESS = MOVES | POOLS | {"Relu", "LeakyRelu", "Clip", "LayerNormalization", "BatchNormalization"}


class SafeRounding:
    def __init__(
        self,
        wiring: Wiring,
        constraints: Constraints,
        colours: Mapping[int, Colour],
        regions: Sequence[Region],
        bounded: Collection[int],
        reachable: ProvedRanges,
        ranges: Ranges | None,
        rescaled: set[str],
    ) -> None:
        """`colours` are those without overrides. Repairs made the outputs of `bounded`, and `rescaled`, fit."""
        graph = wiring.graph
        self._wiring, self._measured = wiring, ranges is not None and ranges.are_real
        self._in_regions = {index for region in regions for index in region.members}
        in_norms = {index for region in regions if region.statistics for index in region.statistics}
        self._unbounded: set[str] = set()
        counted = {index for index, constraint in constraints.nodes.items() if constraint.code == "integer_range"}
        from_integers: set[str] = set()  # A sample says nothing of how large these get.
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
            if index in counted or (node.op not in _TAME_A_SIZE and not from_integers.isdisjoint(node.reads)):
                from_integers.update(
                    name for name in node.writes if not reachable.fits(name, wiring.low) or index in counted
                )
        if ranges and self._measured:
            limit = wiring.low.limit / _HEADROOM
            self._unbounded = {
                name for name in self._unbounded if ranges.peaks.get(name, wiring.low.limit) > limit
            } - rescaled | from_integers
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
