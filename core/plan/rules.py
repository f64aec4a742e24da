"""The part of resolving a plan that does not depend on overrides."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ..model.facts import Facts
from ..model.graph import Graph, Node
from ..model.ranges import Ranges
from ..model.scopes import mention
from ..model.shapes import Sizes, typical_sizes
from ..passes import PASSES
from ..passes.blocks import counts_in
from ..passes.fuse.regions import large_sums, with_fusions
from ..passes.pipeline import Repaired, before_casts, repaired
from ..passes.repair import Repair
from ..proof import proved_ranges
from ..regions import find_regions
from ..regions.region import Region
from ..targets.lowtype import LOW_TYPES, LowType, Precision, is_low
from ..targets.op_table import Colour
from ..targets.target import Target
from .casts.assignment import Assignment
from .casts.cost import Costs, Workload
from .casts.placement import CastPlacer
from .casts.rounding import SafeRounding
from .casts.wiring import Wiring
from .colours.defaults import classify
from .colours.guards import run_guards
from .colours.guards.constraints import Constraint, Constraints
from .colours.guards.recorded import Recorded, guard_recorded
from .colours.guards.runtime import no_kernel
from .overrides import Override, winners
from .selectors import catalogue

T = TypeVar("T")


class Repairs(NamedTuple):
    """The repairs to make, and what the passes could not repair, as `Found` has it."""

    made: tuple[Repair, ...] = ()
    unfit_constants: Mapping[str, str] = {}
    unfixed: Mapping[str, str] = {}
    unknown: tuple[str, ...] = ()  # Names that the user turned off, and that no repair has.
    replayed: bool = False  # They come from a locked plan, so an edit must search for repairs again.
    skipped: tuple[Repair, ...] = ()  # Those that were found, and that the user turned off.


class Fusing(NamedTuple):
    """What limits `--fuse`, by the ids of the source's nodes."""

    skipped: Mapping[str, str] = {}  # As `Options.skip_fusions`.
    locked: frozenset[str] | None = None  # In a replayed plan, all the nodes that it fuses.


@dataclass(eq=False, repr=False)
class Rules:
    """`source` is the model's graph, and `graph` is that with every repair made.

    Indexes are those of `graph`, and ids are those of `source`: `index_of` and `id_of` go between them.
    """

    source: Graph
    target: Target
    low: LowType
    source_facts: Facts
    ranges: Ranges | None
    table: Mapping[str, Colour]
    found: Repairs
    recorded: Recorded
    fusing: Fusing | None = None  # None if nothing is to be fused.

    def __post_init__(self) -> None:
        source, ranges, self.repairs = self.source, self.ranges, self.found.made
        self._before_casts = before_casts(source, self.repairs)
        self.repaired: Repaired = source.derived(repaired, self._before_casts)
        graph = self.graph = self.repaired.graph
        # With a subset of the repairs. A search makes too many of these to cache them all.
        self._partly_repaired = functools.lru_cache(4)(functools.partial(repaired, source))
        self._in_type: dict[Precision, Rules] = {}
        self._derived: dict[Callable[[Rules], Any], Any] = {}
        self.added = frozenset(self.repaired.added)  # They are always fp32, and no plan lists them.
        self.facts = self.repaired.facts_from(self.source_facts)
        self.regions: tuple[Region, ...] = graph.derived(find_regions)
        if self.fusing:
            apart = {index for node in self.kept_apart for index in graph.indexes_of(node)}
            self.regions = with_fusions(self.regions, graph, self.target, apart)
        self.wiring: Wiring = graph.derived(Wiring, self.target, self.low, frozenset())
        self.lowerings = self.wiring.lowerings
        self.has_ranges = ranges is not None and ranges.are_real
        self._repaired_ranges = self.repaired.ranges_from(ranges) if ranges and self.has_ranges else None
        self.proved = functools.partial(proved_ranges, graph, self.facts)
        self.constraints = self._guarded()
        unaided = len(self.constraints.nodes)
        if not self.has_ranges:
            guard_recorded(self.constraints, self.recorded)
        self.inherited = len(self.constraints.nodes) - unaided  # Kept in fp32 only because a locked plan did so.
        rescaled = self.repaired.exponents.keys() & graph.constants.keys()
        self.defaults = classify(self.constraints, self.table, self.regions, rescaled)
        for index, main in self.wiring.tied.items():
            if self.defaults[index].colour == "never" != self.defaults[main].colour:
                self.defaults[main] = self.defaults[index]

    def _guarded(self) -> Constraints:
        graph = self.graph
        may_overflow = frozenset(name for region in self.regions for name in region.may_overflow)
        found = Constraints(
            graph, self.source, self.target, self.low, self.lowerings, may_overflow, self.found.unfixed, self.proved
        )
        for node, reason in self.found.unfit_constants.items():
            found.node(graph.nodes[self.index_of(node)], Constraint("constant_overflow", reason))
        for index, reason in self.repaired.added.items():
            found.node(graph.nodes[index], Constraint("repair", reason))
        seen = self.ranges and self.repaired.ranges_from(self.ranges.with_built_in())
        run_guards(found, self.facts, self._repaired_ranges, seen, lambda: self.sizes, self.repairs)
        return found

    def derived(self, compute: "Callable[[Rules], T]") -> T:
        """`compute(rules)`, computed once."""
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        return self._derived[compute]

    def in_type(self, precision: Precision | None) -> "Rules":
        """The rules for the same graph with that low type. For fp32 or None, these."""
        if not is_low(precision) or precision == self.low.name:
            return self
        if precision not in self._in_type:
            self._in_type[precision] = replace(self, low=LOW_TYPES[precision])
        return self._in_type[precision]

    def index_of(self, node_id: str) -> int:
        """The main node of those that stand for this node of the source."""
        return self.graph.indexes_of(node_id)[0]

    def id_of(self, index: int) -> str:
        """The id that names the node to users and in overrides: its first source node's, if it has one."""
        return self.graph.source_id(index)

    def ids_of(self, indexes: Iterable[int]) -> tuple[str, ...]:
        """All the source's nodes that these stand for."""
        return self.graph.ids_of(indexes)

    @functools.cached_property
    def listed(self) -> dict[str, int]:
        """The ids that a plan has a decision for, each with its `index_of`."""
        graph, found = self.graph, {}
        for index in self.lowerings:
            if (node := graph.nodes[index].id) not in graph.origins:
                found[node] = index
            else:
                theirs = (self.source.nodes[self.source.index_of[source]] for source in graph.origins[node])
                floats = (one.id for one in theirs if any(map(self.source.is_fp32, one.reads + one.writes)))
                found |= {source: index for source in floats if self.index_of(source) == index}
        return found

    def original(self, index: int) -> Node:
        """The source model's node with the id `id_of`, or the node itself if it is one of `added`."""
        graph = self.graph if index in self.added else self.source
        return graph.nodes[graph.index_of[self.id_of(index)]]

    def mention(self, index: int) -> str:
        """The node as messages name it, with its scope."""
        return mention(self.source, self.id_of(index))

    def winners(self, overrides: Sequence[Override], *, of_weights: bool = False) -> dict[int, Override]:
        """The override that takes precedence on each node that has one. Among merged nodes, a `never` does."""
        found: dict[int, Override] = {}
        for at, override in winners(self.source.derived(catalogue), overrides, of_weights=of_weights).items():
            if (index := self.index_of(self.source.nodes[at].id)) not in found or override.colour == "never":
                found[index] = override
        return found

    @functools.cached_property
    def region_of(self) -> dict[int, Region]:
        return {index: region for region in self.regions for index in region.nodes}

    @functools.cached_property
    def sizes(self) -> Sizes:
        """Each value's shape on the first real sample, or on typical inputs."""
        measured = self.ranges.shapes if self.ranges and self.has_ranges else {}
        given = tuple((name, measured[name]) for name in self.source.inputs if name in measured)
        sizes = {**self.source.derived(typical_sizes, given), **measured}
        return sizes | {copy: sizes[name] for copy, name in self.repaired.copies.items() if name in sizes}

    @functools.cached_property
    def kept_apart(self) -> dict[str, str]:
        """The source's nodes that no fusion may take in, each with a clause that says why."""
        skipped, locked = self.fusing or Fusing()
        seen = self.ranges and locked is None and self.repaired.ranges_from(self.ranges.with_built_in())
        large = large_sums(self.graph, self.target, self.low, seen.peaks) if seen else {}
        return {self.id_of(index): why for index, why in large.items()} | {**skipped}

    @functools.cached_property
    def blocks(self) -> dict[str, int]:
        """By id, how many blocks a layer is summed in when it is low."""
        return counts_in(self.repairs)

    @functools.cached_property
    def costs(self) -> Costs:
        """With `fusing`, each fusion counts as one kernel. That is close enough to rank plans, and quick."""
        return self._costs_with(self.regions)

    @functools.cached_property
    def unfused_costs(self) -> Costs:
        return self._costs_with(self.graph.derived(find_regions)) if self.fusing else self.costs

    def _costs_with(self, regions: Sequence[Region]) -> Costs:
        blocks = {self.index_of(node): count for node, count in self.blocks.items()}
        return Costs(self.wiring, regions, self.sizes, blocks)

    @functools.cached_property
    def fp32_work(self) -> Workload:
        """The work of an all-fp32 export, which has proved shapes but no repairs."""
        same_ops = [node.op for node in self.graph.nodes] == [node.op for node in self.source.nodes]
        return self.costs.fp32 if same_ops else self._unrepaired_work(bare=False)

    @functools.cached_property
    def source_work(self) -> Workload:
        """The work of the source model, in which the runtime may fuse less because it knows fewer shapes."""
        return self._unrepaired_work(bare=True)

    def _unrepaired_work(self, *, bare: bool) -> Workload:
        regions = self.source.derived(find_regions, bare)
        return Costs(self.source.derived(Wiring, self.target, self.low, frozenset()), regions, self.sizes, {}).fp32

    def work(self, assignment: Assignment) -> Workload:
        return self.costs.work(assignment) if assignment.low_nodes or assignment.casts else self.fp32_work

    def cost(self, assignment: Assignment) -> float:
        """The estimated cost, relative to an all-fp32 export."""
        baseline = self.costs.price(self.fp32_work)
        return self.costs.price(self.work(assignment)) / baseline if baseline else 1.0

    @functools.cached_property
    def placer(self) -> CastPlacer:
        colours = {index: classification.colour for index, classification in self.defaults.items()}
        rescaled = self.repaired.exponents.keys() - self.constraints.values.keys()
        bounded, ranges = self.repaired.bounded, self._repaired_ranges
        rounding = SafeRounding(self.wiring, self.constraints, colours, self.regions, bounded, ranges, rescaled)
        return CastPlacer(self.wiring, self.regions, self.costs, rounding)

    def repairs_for(self, low: Collection[int]) -> tuple[Repair, ...]:
        """The repairs that benefit these low nodes. With no low node there are none."""
        return tuple(
            repair
            for repair in (self.repairs if low else ())
            if PASSES[repair.kind].helps_any_plan or any(self.index_of(node) in low for node in repair.nodes)
        )

    def with_repairs(self, repairs: tuple[Repair, ...]) -> Repaired:
        repairs = before_casts(self.source, repairs)
        return self.repaired if repairs == self._before_casts else self._partly_repaired(repairs)

    def refusal(self, index: int) -> str | None:
        """Why no override can lower the node, or None if one can."""
        if not self.wiring.tied:  # An edit asks this of every low node.
            return self._own_refusal(index)
        tied = filter(self.wiring.tied.__contains__, self.graph.indexes_of(self.id_of(index)))
        return next(filter(None, map(self._own_refusal, (index, *tied))), None)

    def _own_refusal(self, index: int) -> str | None:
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
