"""Which weights may be stored in the low type though fp32 nodes read them. The runtime casts them up on loading.

A weight stays fp32 if it does not fit the type, or if it is a divisor or a variance with an element that does not. So
do constants under 1 KB, and the smallest weights.
"""

from collections.abc import Mapping
from itertools import accumulate

from ..model import blockwise, wire
from ..model.facts import Extent
from ..targets.lowtype import Precision
from .colours.guards.constants import DIVISORS
from .overrides import Override
from .rules import Rules

# These guards object only to a node's activations or its kernel. All others need its weights exact too.
_NOT_ABOUT_WEIGHTS = ("range_overflow", "range_underflow", "unmeasured", "mask_input", "no_kernel")
# The share of weight bytes left in fp32. The smallest weights, such as norm gains, cause much of the error and save
# little.
SPARED = 1 / 200
_VARIANCE = 4  # The position of BatchNormalization's variance input.


def weight_types(rules: Rules, chosen: Mapping[int, Override]) -> dict[str, Precision]:
    """The low type for each weight that fits it, and that neither a guard nor an override in `chosen` needs exact."""
    graph, low, found = rules.graph, rules.low, dict[str, int]()
    exact = {
        index for index, constraint in rules.constraints.nodes.items() if constraint.code not in _NOT_ABOUT_WEIGHTS
    }
    exact |= {index for index, override in chosen.items() if override.keep_weights}
    # Where a session does not fold the Cast of its scales, onnxruntime's CPU kernel for this op gives zeros.
    exact |= {node.index for node in graph.nodes if node.op == blockwise.PRODUCT}

    def fits(extent: Extent | None, divides: bool) -> bool:
        if extent is None:
            return False
        least = extent.least if divides else extent.peak
        return extent.peak <= low.limit and (low.smallest <= least <= extent.peak or not extent.peak)

    for name, tensor in graph.constants.items():
        readers = graph.readers.get(name, ())
        if wire.key_of(tensor) is None or not graph.is_fp32(name) or name in graph.outputs or not readers:
            continue
        if any(node.index in exact for node in readers):
            continue
        places = ((node, _VARIANCE if node.op == "BatchNormalization" else DIVISORS.get(node.op)) for node in readers)
        divides = any(at is not None and node.inputs[at] == name for node, at in places)
        # An export omits any repair that it does not benefit from, so the weight must fit with and without repairs.
        if all(fits(facts.extents.get(name), divides) for facts in (rules.facts, rules.source_facts)):
            found[name] = graph.weights.size_of(tensor)
    spared = SPARED * sum(found.values())
    smallest_first = sorted(found, key=found.__getitem__)
    totals = accumulate(map(found.__getitem__, smallest_first))
    return {name: low.name for name, total in zip(smallest_first, totals) if total > spared}
