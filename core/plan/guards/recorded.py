"""Keeps a locked plan's range-based decisions when the ranges behind them are not available."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...repairs.repair import Repair
from .holds import Hold, Holds

FROM_RANGES = ("range_overflow", "range_underflow", "lost_precision")


class Recorded(NamedTuple):
    """The nodes, by id, that a plan in the type `low` kept in fp32 because of their values."""

    low: str = ""
    holds: Mapping[str, Hold] = {}
    rescales: tuple[Repair, ...] = ()  # The rescalings that let it lower other nodes.

    @classmethod
    def of(cls, low: str, fp32_nodes: Mapping[str, Hold], repairs: Iterable[Repair]) -> "Recorded":
        holds = {node: hold for node, hold in fp32_nodes.items() if hold.code in FROM_RANGES}
        return cls(low, holds, tuple(repair for repair in repairs if repair.kind == "rescale"))


def guard_recorded(holds: Holds, recorded: Recorded) -> None:
    graph = holds.graph
    for node, hold in recorded.holds.items():
        # bf16 has fp32's range, so of an fp16 plan's holds only those about precision apply to it.
        if node in graph.index_of and (holds.low.name in (recorded.low, "fp16") or hold.code == "lost_precision"):
            holds.node(graph.nodes[graph.index_of[node]], hold)
