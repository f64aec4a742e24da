"""Guards keep a node in fp32 where the low type would be unsafe. If several apply, the first gives the reason."""

from collections.abc import Callable

from ...model.facts import Facts
from ...model.ranges import Ranges
from ...model.shapes import Sizes
from .activations import guard_activations
from .constants import guard_constants
from .holds import Holds
from .insides import guard_insides
from .phases import guard_phases
from .positions import guard_shapes_and_indexes, guard_wide_casts
from .runtime import guard_runtime
from .steep import guard_steep
from .sums import guard_small_values, guard_sums


def run_guards(holds: Holds, facts: Facts, ranges: Ranges | None, sizes: Callable[[], Sizes]) -> None:
    """`sizes` gives each value's shape. That takes time, so it is called only for a target that needs it."""
    guard_constants(holds, facts, ranges)
    if ranges:
        guard_activations(holds, facts, ranges)
        guard_insides(holds, ranges)
        guard_small_values(holds, ranges)
    guard_shapes_and_indexes(holds)
    guard_phases(holds, facts)
    guard_wide_casts(holds, ranges)
    guard_steep(holds, facts)
    guard_runtime(holds)
    if holds.target.longest_sums:
        guard_sums(holds, facts, ranges, sizes())
