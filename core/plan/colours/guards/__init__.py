"""Guards keep a node in fp32 where the low type would be unsafe. If several apply, the first gives the reason."""

from collections.abc import Callable

from ....model.facts import Facts
from ....model.ranges import Ranges
from ....model.shapes import Sizes
from .activations import guard_activations
from .constants import guard_constants
from .constraints import Constraints
from .intermediates import guard_intermediates
from .phases import guard_phases
from .positions import guard_shapes_and_indexes, guard_wide_casts
from .runtime import guard_runtime
from .steep import guard_steep
from .sums import guard_small_values, guard_sums


def run_guards(constraints: Constraints, facts: Facts, ranges: Ranges | None, sizes: Callable[[], Sizes]) -> None:
    """`sizes` gives each value's shape. That takes time, so it is called only for a target that needs it."""
    guard_constants(constraints, facts, ranges)
    if ranges:
        guard_activations(constraints, facts, ranges)
        guard_intermediates(constraints, ranges)
        guard_small_values(constraints, ranges)
    guard_shapes_and_indexes(constraints)
    guard_phases(constraints, facts)
    guard_wide_casts(constraints, ranges)
    guard_steep(constraints, facts)
    guard_runtime(constraints)
    if constraints.target.longest_sums:
        guard_sums(constraints, facts, ranges, sizes())
