"""The part of resolving a plan that does not depend on overrides, and the decisions for any given overrides."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model.facts import Facts
from ..model.graph import Graph, Node
from ..model.ranges import Ranges
from ..model.scopes import mention
from ..model.shapes import Sizes, typical_sizes
from ..passes import repaired, repaired_facts, repaired_ranges, scaling_of
from ..passes.repair import Repair
from ..regions import find_regions
from ..regions.region import Region
from ..targets.lowtype import LowType, Precision, other_type
from ..targets.op_table import Colour
from ..targets.target import Target
from .casts.assignment import Assignment
from .casts.cost import Costs, Work
from .casts.placement import CastPlacer
from .casts.rounding import Rounding
from .casts.second_type import spread
from .casts.wiring import Wiring
from .colours.defaults import Verdict, default_verdicts
from .colours.guards import run_guards
from .colours.guards.activations import guard_overflows
from .colours.guards.constraints import Constraint, Constraints
from .colours.guards.recorded import Recorded, guard_recorded
from .colours.guards.runtime import no_kernel
from .overrides import Override, winners
from .selectors import catalogue


class Decision(NamedTuple):
    colour: Colour
    precision: Precision
    reason: str
    reason_code: str


class Repairs(NamedTuple):
    made: tuple[Repair, ...] = ()
    unsaturated: Mapping[str, str] = {}  # By a Softmax's id, why its mask is left alone.
    unscaled: Mapping[str, str] = {}  # By value, why it is not rescaled.
    unknown: tuple[str, ...] = ()  # Names that the user turned off, and that no repair has.
    replayed: bool = False  # They come from a locked plan, so an edit must search for repairs again.


class Rules:
    """`source` is the model's graph, and `graph` is that with every repair made. Indexes are those of `graph`."""

    def __init__(
        self,
        source: Graph,
        target: Target,
        low: LowType,
        facts: Facts,
        ranges: Ranges | None,
        table: Mapping[str, Colour],
        repairs: Repairs,
        recorded: Recorded,
    ) -> None:
        self.source, self.target, self.low, self.table = source, target, low, table
        self.source_facts, self.ranges, self.recorded = facts, ranges, recorded
        self.found, self.repairs = repairs, repairs.made
        self.graph: Graph = source.derived(repaired, self.repairs)
        # Graphs with a subset of the repairs. A search makes too many to cache them all.
        self._partly_repaired = functools.lru_cache(4)(functools.partial(repaired, source))
        self.scaling = scaling_of(source, self.repairs)
        # The Muls that rescalings add. They are always fp32, and no plan lists them.
        self.added = frozenset(self.graph.index_of[mul.name] for mul in self.scaling.muls.values())
        self.facts = repaired_facts(source, facts, self.repairs)
        self.regions: tuple[Region, ...] = self.graph.derived(find_regions)
        self.wiring: Wiring = self.graph.derived(Wiring, target, low, frozenset())
        self.lowerings = self.wiring.lowerings
        may_overflow = frozenset(name for region in self.regions for name in region.may_overflow)
        self.constraints = Constraints(self.graph, source, target, low, self.lowerings, may_overflow, repairs.unscaled)
        for node, reason in repairs.unsaturated.items():
            self.constraints.node(self.graph.nodes[self.graph.index_of[node]], Constraint("constant_overflow", reason))
        for index in self.added:
            self.constraints.node(
                self.graph.nodes[index],
                Constraint("rescale", "A rescaling adds it, to apply or undo a scale."),
            )
        self.has_ranges = ranges is not None and ranges.are_evidence
        self._repaired_ranges = repaired_ranges(source, ranges, self.repairs) if ranges and self.has_ranges else None
        run_guards(self.constraints, self.facts, self._repaired_ranges, lambda: self.sizes)
        if ranges and (ranges.built_in_peaks or not self.has_ranges):
            peaks = repaired_ranges(source, ranges.with_built_in(), self.repairs).peaks
            guard_overflows(self.constraints, peaks, " on the built-in inputs")
        unaided = len(self.constraints.nodes)
        if not self.has_ranges:
            guard_recorded(self.constraints, recorded)
        self.inherited = (
            len(self.constraints.nodes) - unaided
        )  # Nodes kept in fp32 only because a locked plan kept them so.
        self.defaults = default_verdicts(self.constraints, table, self.regions, self.scaling.constants.keys())

    @functools.cached_property
    def second(self) -> "Rules":
        """The rules for the same graph in the other low type."""
        low, facts = other_type(self.low), self.source_facts
        return Rules(self.source, self.target, low, facts, self.ranges, self.table, self.found, self.recorded)

    def in_type(self, precision: Precision | None) -> "Rules":
        return self if precision in (None, "fp32", self.low.name) else self.second

    def original(self, index: int) -> Node:
        """The node as it is in the source model, or the node itself if a repair added it."""
        node = self.graph.nodes[index]
        return node if index in self.added else self.source.nodes[self.source.index_of[node.id]]

    def mention(self, index: int) -> str:
        """The node as messages name it, with its scope."""
        return mention(self.source, self.graph.nodes[index].id)

    def winners(self, overrides: Sequence[Override]) -> dict[int, Override]:
        """The override that takes precedence on each node that has one."""
        found = winners(self.source.derived(catalogue), overrides).items()
        return {self.graph.index_of[self.source.nodes[index].id]: override for index, override in found}

    @functools.cached_property
    def region_of(self) -> dict[int, Region]:
        return {index: region for region in self.regions for index in region.nodes}

    @functools.cached_property
    def sizes(self) -> Sizes:
        """Each value's shape on the first real sample, or on typical inputs."""
        measured = self.ranges.shapes if self.ranges and self.has_ranges else {}
        given = tuple((name, measured[name]) for name in self.source.inputs if name in measured)
        sizes = {**self.source.derived(typical_sizes, given), **measured}
        return sizes | {twin: sizes[name] for name, twin in self.scaling.twins.items() if name in sizes}

    @functools.cached_property
    def costs(self) -> Costs:
        return Costs(self.wiring, self.regions, self.sizes)

    @functools.cached_property
    def fp32_work(self) -> Work:
        """The work of an all-fp32 export, which has proved shapes but no repairs."""
        respelt = any(repair.kind == "respell_norm" for repair in self.repairs)
        return self._unrepaired_work(bare=False) if respelt or self.added else self.costs.fp32

    @functools.cached_property
    def source_work(self) -> Work:
        """The work of the source model, in which the runtime may fuse less because it knows fewer shapes."""
        return self._unrepaired_work(bare=True)

    def _unrepaired_work(self, *, bare: bool) -> Work:
        regions = self.source.derived(find_regions, bare)
        return Costs(self.source.derived(Wiring, self.target, self.low, frozenset()), regions, self.sizes).fp32

    def work(self, assignment: Assignment) -> Work:
        return self.costs.work(assignment) if assignment.low_nodes or assignment.casts else self.fp32_work

    def cost(self, assignment: Assignment) -> float:
        """The estimated cost, relative to an all-fp32 export."""
        baseline = self.costs.price(self.fp32_work)
        return self.costs.price(self.work(assignment)) / baseline if baseline else 1.0

    @functools.cached_property
    def placer(self) -> CastPlacer:
        colours = {index: verdict.colour for index, verdict in self.defaults.items()}
        rescaled = {
            self.scaling.twins.get(name, name) for name in self.scaling.exponents
        } - self.constraints.values.keys()
        rounding = Rounding(
            self.wiring, self.constraints, colours, self.regions, self.repairs, self._repaired_ranges, rescaled
        )
        return CastPlacer(self.wiring, self.regions, self.costs, rounding)

    @functools.cached_property
    def unedited(self) -> Assignment:
        """The types with no override."""
        return self.assign(self._unedited)

    def assign(
        self, decisions: Mapping[str, Decision], ports: Iterable[str] = (), stored_low: frozenset[str] = frozenset()
    ) -> Assignment:
        types = {self.graph.index_of[node]: one.precision for node, one in decisions.items() if one.precision != "fp32"}
        seconds = frozenset(index for index, precision in types.items() if precision != self.low.name)
        wiring = self.graph.derived(Wiring, self.target, self.low, seconds)
        return Assignment.lowering(wiring, [*types, *ports], stored_low)

    def repairs_for(self, low: Collection[int]) -> tuple[Repair, ...]:
        """The repairs that benefit these low nodes. With no low node there are none."""
        index_of = self.graph.index_of
        return tuple(
            repair
            for repair in self.repairs
            if (low if repair.kind == "respell_norm" else any(index_of[node] in low for node in repair.nodes))
        )

    def graph_with(self, repairs: tuple[Repair, ...]) -> Graph:
        return self.graph if repairs == self.repairs else self._partly_repaired(repairs)

    def bar(self, index: int) -> str | None:
        """Why no override can lower the node, or None if one can."""
        lowering = self.lowerings.get(index)
        if lowering is None:
            return "It has no fp32 input or output."
        if not self.target.computes_low:
            return self.defaults[index].reason
        if self.low.name not in self.target.low_types:
            return f"{self.target.label} has no {self.low.name}."
        if lowering.placement == "nowhere" and self.low.name == "bf16":  # The CPU fallback casts up fp16, but not bf16.
            return no_kernel(self.constraints, self.graph.nodes[index])
        return lowering.refusal and lowering.refusal[1]

    @functools.cached_property
    def _unedited(self) -> dict[str, Decision]:
        return self._decide((), frozenset())

    def decide(self, overrides: Sequence[Override], low_ports: frozenset[str]) -> Mapping[str, Decision]:
        return self._decide(overrides, low_ports) if overrides or low_ports else self._unedited

    def _decide(self, overrides: Sequence[Override], low_ports: frozenset[str]) -> dict[str, Decision]:
        obeyed = {
            index: override
            for index, override in self.winners(overrides).items()
            if index in self.defaults and not self.in_type(override.dtype).bar(index)
            if not self._is_outdated(index, override)
        }
        chosen = {
            index: Verdict(override.colour, "tuned" if override.tuned else "override", _reason(override))
            for index, override in obeyed.items()
        }
        verdicts = dict(self.defaults)
        given = {index for index, override in obeyed.items() if self.in_type(override.dtype) is not self}
        for region in dict.fromkeys(self.region_of[index] for index in chosen if index in self.region_of):
            is_second = not given.isdisjoint(region.members)
            along = self._taken_along(region, obeyed, self.second.defaults if is_second else self.defaults)
            verdicts |= along
            given.update(along.keys() - obeyed.keys() if is_second else ())
        verdicts |= chosen
        seconds: set[int] = set()
        if given:
            wishes = {index: override.colour for index, override in obeyed.items()}
            seconds = spread(self.second.placer.following, self.second.defaults, wishes, given)
        yielding = {index for index, verdict in verdicts.items() if self._yields(index, verdict)} - seconds
        colours: dict[int, Colour] = {index: verdict.colour for index, verdict in verdicts.items()}
        # To its neighbours, a node in the other low type is like an fp32 node: it needs a Cast.
        colours |= dict.fromkeys(seconds - self.wiring.constants.keys(), "never")
        assignment, why = self.placer.place_casts(colours, low_ports, yielding)

        decisions, name = {}, self.low.name
        for index, (colour, code, reason) in verdicts.items():
            node, precision = self.graph.nodes[index], assignment.type_of(index)
            if index in seconds:
                precision = self.second.low.name
                if index not in given:
                    colour, code, reason = chosen.get(index) or self.second.defaults[index]
                    reason = f"{reason.removesuffix('.')}, and the nodes that it follows are in {precision}."
            elif index in self.wiring.constants and colour != "never":
                readers = f"which all take {name}" if precision != "fp32" else f"and not all of them take {name}"
                code, reason = "constant", f"A constant is stored in its readers' type, {readers}."
            elif index in why and precision == "fp32" and not seconds.isdisjoint(self.wiring.producers(index)):
                reason = f"{reason.removesuffix('.')}, and it cannot follow its input into {self.second.low.name}."
            elif index in why:
                reason = f"{reason.removesuffix('.')}, and {why[index]}."
            elif index in yielding and precision != "fp32":
                colour = "follow"
                reason = f"{node.op} computes in fp32 inside and its result fits {name}, so fp32 would only add Casts."
            if index not in self.added:
                decisions[node.id] = Decision(colour, precision, reason, code)
        return decisions

    def _is_outdated(self, index: int, override: Override) -> bool:
        """Whether the search lowered a node that a guard now objects to, as can happen with new weights or inputs."""
        if not override.tuned or override.colour == "never":
            return False
        region = self.region_of.get(index)
        together = region.members if region and index in region.members else (index,)
        return any(other in self.constraints.nodes for other in together)

    def _yields(self, index: int, verdict: Verdict) -> bool:
        op = self.graph.nodes[index].op
        return op in self.target.tame and verdict[:2] == ("never", "op_table") and self.target.op_table[op] == "never"

    def _taken_along(
        self, region: Region, obeyed: Mapping[int, Override], defaults: Mapping[int, Verdict]
    ) -> dict[int, Verdict]:
        """Extend an override on one member of a region to the other members, so that the region still fuses."""
        members = (index for index in region.members if index in obeyed and obeyed[index].colour != "follow")
        decided = {(obeyed[index].colour, obeyed[index].dtype or self.low.name): index for index in members}
        if len(decided) != 1:
            return {}
        (((colour, _), leader),) = decided.items()
        says = obeyed[leader].dtype or colour
        reason = f"Its {region.kind} is decided as one, and an override makes {self.mention(leader)} {says}."
        followers = (index for index in region.members if defaults[index].code == "region")
        return dict.fromkeys(followers, Verdict(colour, "region", reason))


def _reason(override: Override) -> str:
    note = override.note.removesuffix(".")
    if override.tuned and note:
        return f"{note}."
    return f"The override '{override.selector}' says {override.dtype or override.colour}" + (
        f" ({note})." if note else "."
    )
