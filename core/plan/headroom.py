"""How safe each node is from overflow: proved for every input, measured on some, or unknown."""

import decimal
import math
from collections import deque
from collections.abc import Mapping
from typing import Literal, NamedTuple

from ..model.graph import Node
from ..model.ranges import Ranges
from ..passes.masks import before_softmax
from ..proof import fits, proved_ranges
from ..targets.op_table import SHAPE_READERS
from .rules import Rules

THIN = 16  # Less headroom than this is pointed out.
_LARGEST_WHOLE = 2.0**31  # From here on, an integer's range is just its type's.


class Headroom(NamedTuple):
    """Of one node, against the plan's low type. It covers the values that the node reads and writes, after repairs."""

    status: Literal["proved", "measured", "unknown"]
    peak: float | None = None  # The largest that is proved, or else the largest that is measured and not proved.
    times: float | None = None  # How many times the peak fits. None if it is unknown, or only a mask's fill.
    proved_max: float | None = None  # As in the plan file: of its outputs, in the source model.

    @property
    def is_thin(self) -> bool:
        return self.status == "measured" and self.times is not None and self.times < THIN


def proved_maxima(rules: Rules) -> dict[str, float]:
    """By id, a number that no element of the node's outputs exceeds in the source model, where one is proved."""
    graph, proved, found = rules.source, proved_ranges(rules.source, rules.source_facts), {}
    rounded_up = decimal.Context(3, decimal.ROUND_UP).create_decimal_from_float
    for node in graph.nodes:
        peaks = {name: proved.peak(name) for name in node.outputs if name}
        if all(peak < (math.inf if graph.is_fp32(name) else _LARGEST_WHOLE) for name, peak in peaks.items()):
            found[node.id] = float(rounded_up(max(peaks.values(), default=0.0)))
    return found


def headroom_on(rules: Rules, ranges: Ranges | None) -> Mapping[str, Headroom]:
    """By id, given these ranges of the source model. The workbench asks after every click, so results are kept."""
    kept = rules.derived(_kept)
    if (found := next((rooms for known, rooms in tuple(kept) if known is ranges), None)) is None:
        kept.append((ranges, found := _headroom(rules, ranges)))
    return found


def _kept(_: Rules) -> deque[tuple[Ranges | None, Mapping[str, Headroom]]]:
    return deque(maxlen=2)  # For the plan's own ranges, and those of the inputs in use.


def _headroom(rules: Rules, ranges: Ranges | None) -> Mapping[str, Headroom]:
    seen = ranges and rules.repaired.ranges_from(ranges.with_built_in())
    graph, low, proved, maxima = rules.graph, rules.low, rules.proved(), rules.derived(proved_maxima)
    masks = graph.derived(before_softmax)  # They are large on purpose if they hold a mask's fill.

    def of_node(node: Node) -> tuple[Literal["proved", "measured", "unknown"], float | None, float | None]:
        names = [name for at, name in enumerate(node.reads + node.writes) if at != SHAPE_READERS.get(node.op)]
        names = [name for name in names if graph.is_fp32(name) and name not in rules.constraints.may_overflow]
        weights = {name: rules.facts.extents[name].peak for name in names if name in graph.constants}
        limits = {name: weights.get(name, proved.peak(name)) for name in names}
        measured = {name: weights.get(name, seen.peak(name) if seen else None) for name in names}
        if stored := rules.target.intermediates.get(node.op):  # "" names what a fused op holds inside.
            inside = seen.insides.get(node.outputs[0], {}) if seen else {}
            limits[""] = proved.inside(node.outputs[0])
            measured[""] = max(
                (inside[kind] for kind in stored if kind in inside), default=measured.get(node.outputs[0])
            )
        elif rules.target.summation(node.proto):  # Its kernel's running sum is low, and may pass the result.
            limits[""], measured[""] = math.inf, measured.get(node.outputs[0])
        unproved = {name: measured[name] for name, limit in limits.items() if not fits(limit, low)}
        if not unproved:
            peak = max(limits.values(), default=0.0)
            return "proved", peak, low.limit / peak if peak else math.inf
        peaks = {name: peak for name, peak in unproved.items() if peak is not None}
        if len(peaks) < len(unproved):
            return "unknown", None, None
        telling = max((peak for name, peak in peaks.items() if name not in masks or peak > low.limit), default=0)
        return "measured", max(peaks.values()), low.limit / telling if telling else None

    return {node: Headroom(*of_node(graph.nodes[index]), maxima.get(node)) for node, index in rules.listed.items()}
