"""Repairs: edits that preserve what a model computes, and let more of it run fast in a low type.

Node ids and value names stay the same. Only a rescaling adds nodes, and no repair removes any.
"""

from dataclasses import replace

from ..model import walk
from ..model.facts import Facts
from ..model.graph import Graph
from ..model.ranges import Ranges
from . import canonical_norms, masks
from .repair import Repair
from .rescale import scaling

_EDITS = {"saturate_mask": masks.apply, "rescale": scaling.apply, "respell_norm": canonical_norms.apply}


def repaired(graph: Graph, repairs: tuple[Repair, ...]) -> Graph:
    """A new graph. Raises `RepairError` for a repair that does not fit it."""
    if not repairs:
        return graph
    model = walk.copy_of(graph.proto)
    for kind, apply in _EDITS.items():
        apply(model, graph, [repair for repair in repairs if repair.kind == kind])
    return Graph(model, graph.weights)


def scaling_of(graph: Graph, repairs: tuple[Repair, ...]) -> scaling.Scaling:
    return graph.derived(scaling.scaling, tuple(repair for repair in repairs if repair.kind == "rescale"))


def repaired_facts(graph: Graph, facts: Facts, repairs: tuple[Repair, ...]) -> Facts:
    """What a scan of the repaired graph's constants would give."""
    extents = dict(facts.extents)
    for repair in repairs:
        for name in repair.constants if repair.kind == "saturate_mask" else ():
            old, bound = extents[name], repair.bound or extents[name].peak
            extents[name] = replace(old, peak=min(old.peak, bound), least=min(old.least, bound))
    return scaling.facts_after(replace(facts, extents=extents), scaling_of(graph, repairs))


def repaired_ranges(graph: Graph, ranges: Ranges, repairs: tuple[Repair, ...]) -> Ranges:
    """The ranges that a run of the repaired graph would give, as far as guards need them."""
    for repair in repairs:
        if repair.kind == "saturate_mask":
            ranges = masks.ranges_after(graph, ranges, repair)
    return scaling.ranges_after(graph, ranges, scaling_of(graph, repairs))
