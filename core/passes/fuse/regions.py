"""Tells a plan what will be fused, so that it gives each fusion's nodes one type."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ...model.graph import Graph
from ...regions.region import Region
from ...targets.lowtype import HEADROOM, LowType
from ...targets.target import WRITTEN, Target
from ...text import format_number
from . import Candidates
from .norms import Norm

_OWN_REGIONS = ("attention", "rotary embedding")  # The other kinds are regions with or without `--fuse`.
_ACTIVATIONS = ("GELU", "SiLU", "QuickGELU")
_OUTLIERS = 8  # A mean square that was not measured is taken to be that of so many channels at the peak.


def with_fusions(
    regions: Sequence[Region], graph: Graph, target: Target, kept_apart: Collection[int]
) -> tuple[Region, ...]:
    """`regions` are those that the runtime would fuse by itself."""
    fusions = [
        one
        for one in graph.derived(Candidates).fusions
        if one.kind not in target.never_fused and not any(index in kept_apart for index in one.members)
    ]
    found, taken = [], set[int]()
    for one in fusions:
        if one.kind in _OWN_REGIONS and taken.isdisjoint(one.members):
            found.append(Region(one.kind, WRITTEN, one.members, splits=one.kind == "attention"))
            taken.update(one.members)
    activations = {one.members for one in fusions if one.kind in _ACTIVATIONS}
    for region in regions:
        if taken.isdisjoint(region.own):
            kernel = WRITTEN if region.members in activations else region.kernel
            found.append(replace(region.without_neighbours(taken), kernel=kernel))
    return tuple(found)


def large_sums(graph: Graph, target: Target, low: LowType, peaks: Mapping[str, float]) -> dict[int, str]:
    """The residual Adds whose mean square might overflow inside a fused norm, each with a clause that says so."""
    found = {}
    for norm in graph.derived(Candidates).fusions:
        if isinstance(norm, Norm) and norm.residual and "squares" in target.intermediates.get(norm.skip_op, ()):
            guess = peaks.get(norm.residual.outputs[0], 0) ** 2 * _OUTLIERS / norm.width
            if (square := peaks.get(norm.mean_square, guess)) * HEADROOM > low.limit:
                size = format_number(square)
                found[norm.residual.index] = f"its mean square is about {size}, which older kernels hold in {low.name}"
    return found
