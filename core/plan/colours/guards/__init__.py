"""Guards keep a node in fp32 where the low type would be unsafe. If several apply, the first gives the reason.

A guard covers the whole path of an unsafe value. Ranges are measured in fp32 over all samples, in subgraphs too, and
are judged after rescaling. The built-in inputs are extreme, so they inform only the guards against overflow, large
scores in a fused attention, wide integers and unmeasured branches.

To add a guard, write to `Constraints` from a file here. Test where it must fire, and where it must not.
"""

from collections.abc import Callable, Sequence

from ....model.facts import Facts
from ....model.ranges import Ranges
from ....model.shapes import Sizes
from ....passes.repair import Repair
from ....proof import reachable_ranges
from .activations import guard_activations, guard_overflows
from .attention import guard_biased_scores, guard_mask_inputs
from .branches import guard_unmeasured
from .constants import guard_constants
from .constraints import Constraints
from .intermediates import guard_intermediates, guard_large_logits
from .phases import guard_phases
from .positions import guard_shapes_and_indexes
from .reachable import guard_integers, guard_reachable
from .runtime import guard_runtime
from .scales import guard_scales
from .spectra import guard_spectra
from .steep import guard_steep
from .sums import guard_epsilons, guard_small_values, guard_sums
from .tables import guard_tables


def run_guards(
    constraints: Constraints,
    facts: Facts,
    ranges: Ranges | None,
    seen: Ranges | None,
    sizes: Callable[[], Sizes],
    repairs: Sequence[Repair],
) -> None:
    """`ranges` are of real inputs. `seen` are of any inputs, with the peaks of the built-in ones.

    `sizes` gives each value's shape. That takes time, so it is called only for a target that needs it.
    """
    reachable = reachable_ranges(constraints.graph, facts)
    guard_constants(constraints, facts, reachable, ranges)
    guard_scales(constraints, facts)
    guard_mask_inputs(constraints, reachable)
    if ranges:
        guard_activations(constraints, facts, ranges)
        guard_intermediates(constraints, ranges)
        guard_small_values(constraints, ranges)
    guard_shapes_and_indexes(constraints)
    guard_phases(constraints, facts)
    guard_integers(constraints, reachable, seen)
    guard_reachable(constraints, facts)
    guard_steep(constraints, facts)
    guard_spectra(constraints, facts)
    guard_tables(constraints, facts, reachable)
    guard_biased_scores(constraints, facts)
    guard_runtime(constraints)
    guard_sums(constraints, facts, ranges, sizes, repairs)
    guard_epsilons(constraints, repairs)
    if seen:
        guard_large_logits(constraints, seen)
        guard_overflows(constraints, seen.peaks, where=" on the built-in inputs")
        guard_unmeasured(constraints, seen.peaks)
