"""Keeps a locked plan's range-based decisions when the ranges behind them are not available."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ....passes import PASSES
from ....passes.repair import Repair
from .constraints import Constraint, Constraints

FROM_RANGES = ("range_overflow", "range_underflow", "lost_precision", "unmeasured")


class Recorded(NamedTuple):
    """The nodes, by id, that a plan in the type `low` kept in fp32 because of their values."""

    low: str = ""
    constraints: Mapping[str, Constraint] = {}
    repairs: tuple[Repair, ...] = ()  # Those that it found by its ranges, and that let it lower other nodes.

    @classmethod
    def of(cls, low: str, fp32_nodes: Mapping[str, Constraint], repairs: Iterable[Repair]) -> "Recorded":
        constraints = {node: constraint for node, constraint in fp32_nodes.items() if constraint.code in FROM_RANGES}
        return cls(
            low, constraints, tuple(one for one in repairs if one.kind in PASSES and PASSES[one.kind].needs_ranges)
        )


def guard_recorded(constraints: Constraints, recorded: Recorded) -> None:
    graph = constraints.graph
    for node, constraint in recorded.constraints.items():
        # bf16 has fp32's range, so of an fp16 plan's constraints only those about precision apply to it.
        if constraints.low.name in (recorded.low, "fp16") or constraint.code == "lost_precision":
            for index in graph.indexes_of(node):
                constraints.node(graph.nodes[index], constraint)
