"""Guards keep a node in fp32 where the low type would do harm. Of two that speak, the first gives the reason."""

from ...model.facts import Facts
from ...model.graph import Graph
from ...model.ranges import Ranges
from ...targets.lowtype import LowType
from ..legality import Lowering
from .activations import guard_activations
from .constants import guard_constants
from .holds import Holds
from .positions import guard_positions
from .runtime import guard_runtime
from .steep import guard_steep


def run_guards(
    graph: Graph, low: LowType, lowerings: dict[int, Lowering], facts: Facts, ranges: Ranges | None
) -> Holds:
    holds = Holds(graph, low, lowerings)
    guard_constants(holds, facts, ranges)
    if ranges:
        guard_activations(holds, facts, ranges)
    guard_positions(holds, ranges)
    guard_steep(holds, facts)
    guard_runtime(holds)
    return holds
