"""All of a resolution that overrides do not change, and the decisions that it gives with any overrides."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model.facts import Facts
from ..model.graph import Graph
from ..model.ranges import Ranges
from ..model.shapes import Sizes, typical_sizes
from ..regions import find_regions
from ..regions.region import Region
from ..repairs import masks, repaired, repaired_facts, repaired_ranges, spelling
from ..repairs.repair import Repair
from ..targets.lowtype import LowType, Precision
from ..targets.op_table import TAME, Colour
from ..targets.target import Target
from .assignment import Assignment
from .cost import Costs, Work
from .defaults import Verdict, default_verdicts
from .guards import run_guards
from .guards.holds import Hold, Holds
from .guards.recorded import Recorded, guard_recorded
from .guards.runtime import no_kernel
from .overrides import Override, winners
from .rounding import Rounding
from .settle import Settler
from .wiring import End, Wiring


class Decision(NamedTuple):
    colour: Colour
    precision: Precision
    reason: str
    reason_code: str


class Rules:
    """`source` is the model's graph. `graph` is that with every repair made, and has the same nodes and values."""

    def __init__(
        self,
        source: Graph,
        target: Target,
        low: LowType,
        facts: Facts,
        ranges: Ranges | None,
        table: Mapping[str, Colour],
        repairs: tuple[Repair, ...] | None,
        recorded: Recorded,
    ) -> None:
        """With `repairs` None, all that apply are found."""
        self.source, self.target, self.low, self.table = source, target, low, table
        self.source_facts, self.ranges, self.recorded = facts, ranges, recorded
        self.finds_repairs, declined = repairs is None, dict[int, str]()
        if repairs is None:
            saturations, declined = masks.find(source, facts, ranges, low)
            repairs = (*saturations, *source.derived(spelling.find))
        self.repairs = repairs
        self.graph: Graph = source.derived(repaired, repairs)
        self.facts = repaired_facts(facts, repairs)
        self.regions: tuple[Region, ...] = self.graph.derived(find_regions)
        self.wiring: Wiring = self.graph.derived(Wiring, target, low)
        self.lowerings = self.wiring.lowerings
        may_overflow = frozenset(name for region in self.regions for name in region.may_overflow)
        self.holds = Holds(self.graph, target, low, self.lowerings, may_overflow)
        for index, reason in declined.items():
            self.holds.node(self.graph.nodes[index], Hold("constant_overflow", reason))
        self._repaired_ranges = ranges and repaired_ranges(source, ranges, repairs)
        run_guards(self.holds, self.facts, self._repaired_ranges)
        self.has_ranges = ranges is not None and ranges.are_evidence
        unaided = len(self.holds.nodes)
        if not self.has_ranges:
            guard_recorded(self.holds, recorded)
        self.inherited = len(self.holds.nodes) - unaided  # How many nodes only the record keeps in fp32.
        self.defaults = default_verdicts(self.holds, table, self.regions)

    @functools.cached_property
    def region_of(self) -> dict[int, Region]:
        return {index: region for region in self.regions for index in region.nodes}

    @functools.cached_property
    def sizes(self) -> Sizes:
        """Each value's shape on the first sample, or on typical inputs."""
        measured = self.ranges.shapes if self.ranges else {}
        given = tuple((name, measured[name]) for name in self.source.inputs if name in measured)
        return {**self.source.derived(typical_sizes, given), **measured}

    @functools.cached_property
    def costs(self) -> Costs:
        return Costs(self.wiring, self.regions, self.sizes)

    @functools.cached_property
    def fp32_work(self) -> Work:
        """Of an export with nothing low, which has annotations and no repair."""
        respelt = any(repair.kind == "respell_norm" for repair in self.repairs)
        return self._unrepaired_work(bare=False) if respelt else self.costs.fp32

    @functools.cached_property
    def source_work(self) -> Work:
        """Of the source model, in which the runtime may fuse less for want of shapes."""
        return self._unrepaired_work(bare=True)

    def _unrepaired_work(self, *, bare: bool) -> Work:
        regions = self.source.derived(find_regions, bare)
        return Costs(self.source.derived(Wiring, self.target, self.low), regions, self.sizes).fp32

    def work(self, assignment: Assignment) -> Work:
        return self.costs.work(assignment) if assignment.low_nodes or assignment.casts else self.fp32_work

    def cost(self, assignment: Assignment) -> float:
        """With fp32 as 1."""
        baseline = self.costs.price(self.fp32_work)
        return self.costs.price(self.work(assignment)) / baseline if baseline else 1.0

    @functools.cached_property
    def settler(self) -> Settler:
        colours = {index: verdict.colour for index, verdict in self.defaults.items()}
        rounding = Rounding(self.wiring, self.holds, colours, self.regions, self.repairs, self._repaired_ranges)
        return Settler(self.wiring, self.regions, self.costs, rounding)

    @functools.cached_property
    def unedited(self) -> Assignment:
        """The types with no override."""
        decisions = self._unedited
        return self.assign(
            (self.graph.index_of[node] for node, one in decisions.items() if one.precision != "fp32"), False
        )

    def assign(self, low: Iterable[int], io_low: bool) -> Assignment:
        ports: Iterable[End] = self.wiring.ports if io_low else ()
        return Assignment.lowering(self.wiring, [*low, *ports])

    def repairs_for(self, low: Collection[int]) -> tuple[Repair, ...]:
        """Those that these low nodes gain by. With none low, the export is the source."""
        index_of = self.graph.index_of
        return tuple(
            repair
            for repair in self.repairs
            if (any(index_of[node] in low for node in repair.nodes) if repair.constants else low)
        )

    def bar(self, index: int) -> str | None:
        """Why no override can lower the node."""
        lowering = self.lowerings.get(index)
        if lowering is None:
            return "It has no fp32 input or output."
        if lowering.placement == "nowhere" and self.low.name == "bf16":  # The runtime widens only fp16 for the CPU.
            return no_kernel(self.holds, self.graph.nodes[index])
        return lowering.refusal and lowering.refusal[1]

    @functools.cached_property
    def _unedited(self) -> dict[str, Decision]:
        return self._decide((), False)

    def decide(self, overrides: Sequence[Override], io_low: bool) -> Mapping[str, Decision]:
        return self._decide(overrides, io_low) if overrides or io_low else self._unedited

    def _decide(self, overrides: Sequence[Override], io_low: bool) -> dict[str, Decision]:
        verdicts, chosen = dict(self.defaults), {}
        for index, override in winners(self.source, overrides).items():
            if index in verdicts and not self.bar(index):
                chosen[index] = Verdict(override.colour, "tuned" if override.tuned else "override", _reason(override))
        for region in dict.fromkeys(self.region_of[index] for index in chosen if index in self.region_of):
            verdicts |= self._taken_along(region, chosen)
        verdicts |= chosen
        yielding = {index for index, verdict in verdicts.items() if self._yields(index, verdict)}
        colours = {index: verdict.colour for index, verdict in verdicts.items()}
        assignment, why = self.settler.settle(colours, self.wiring.ports if io_low else (), yielding)

        decisions, name = {}, self.low.name
        for index, (colour, code, reason) in verdicts.items():
            node, is_low = self.graph.nodes[index], assignment.is_low(index)
            if index in self.wiring.constants and colour != "never":
                readers = f"which all take {name}" if is_low else f"and not all of them take {name}"
                code, reason = "constant", f"A constant is stored in its readers' type, {readers}."
            elif index in why:
                reason = f"{reason.removesuffix('.')}, and {why[index]}."
            elif index in yielding and is_low:
                colour = "follow"
                reason = f"{node.op} computes in fp32 inside and its result fits {name}, so fp32 would only add Casts."
            decisions[node.id] = Decision(colour, assignment.type_of(index), reason, code)
        return decisions

    def _yields(self, index: int, verdict: Verdict) -> bool:
        op = self.graph.nodes[index].op
        return op in TAME and verdict[:2] == ("never", "op_table") and self.target.op_table[op] == "never"

    def _taken_along(self, region: Region, chosen: Mapping[int, Verdict]) -> dict[int, Verdict]:
        """A region's followers go with an override on one of its members, so that it still fuses."""
        decided = {chosen[index].colour: index for index in region.members if index in chosen}
        decided.pop("follow", None)
        if len(decided) != 1:
            return {}
        ((colour, leader),) = decided.items()
        reason = f"Its {region.kind} is decided as one, and an override makes '{self.graph.nodes[leader].id}' {colour}."
        followers = (index for index in region.members if self.defaults[index].code == "region")
        return dict.fromkeys(followers, Verdict(colour, "region", reason))


def _reason(override: Override) -> str:
    note = override.note.removesuffix(".")
    if override.tuned and note:
        return f"{note}."
    return f"The override '{override.selector}' says {override.colour}" + (f" ({note})." if note else ".")
