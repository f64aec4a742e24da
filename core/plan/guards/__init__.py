"""Guards keep a node in fp32 where the low type would do harm. Of two that speak, the first gives the reason."""

from ...model.facts import Facts
from ...model.ranges import Ranges
from .activations import guard_activations
from .constants import guard_constants
from .holds import Holds
from .positions import guard_positions
from .runtime import guard_runtime
from .steep import guard_steep


def run_guards(holds: Holds, facts: Facts, ranges: Ranges | None) -> None:
    guard_constants(holds, facts, ranges)
    if ranges:
        guard_activations(holds, facts, ranges)
    guard_positions(holds, facts, ranges)
    guard_steep(holds, facts)
    guard_runtime(holds)
