"""What real inputs once showed, where a locked plan kept the conclusions and not the ranges behind them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...repairs.repair import Repair
from .holds import Hold, Holds

FROM_RANGES = ("range_overflow", "range_underflow", "lost_precision")


class Recorded(NamedTuple):
    """The nodes that a plan in the type `low` kept in fp32 for their values, by id."""

    low: str = ""
    holds: Mapping[str, Hold] = {}
    rescales: tuple[Repair, ...] = ()  # What let it lower the others.

    @classmethod
    def of(cls, low: str, fp32_nodes: Mapping[str, Hold], repairs: Iterable[Repair]) -> "Recorded":
        holds = {node: hold for node, hold in fp32_nodes.items() if hold.code in FROM_RANGES}
        return cls(low, holds, tuple(repair for repair in repairs if repair.kind == "rescale"))


def guard_recorded(holds: Holds, recorded: Recorded) -> None:
    graph = holds.graph
    for node, hold in recorded.holds.items():
        # bf16 has fp32's range, so there only a lack of digits still counts.
        if node in graph.index_of and (holds.low.name in (recorded.low, "fp16") or hold.code == "lost_precision"):
            holds.node(graph.nodes[graph.index_of[node]], hold)
