"""Fuses the graph as an assignment allows, and carries the assignment over to the fused graph."""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from ..model.facts import Facts
from ..model.graph import Graph
from ..model.shapes import typical_sizes
from ..model.types import FP32
from ..passes.fuse import Candidates, Fused, fuse
from ..passes.fuse.writer import Setting
from ..passes.repair import Repair
from ..regions import find_regions
from ..targets.cpu import CPU_KERNELS
from ..targets.lowtype import LOW_TYPES, IntType, Precision, is_low
from ..targets.target import Target
from .casts.assignment import Assignment
from .casts.cost import Costs, Workload
from .casts.wiring import End, Wiring
from .colours.legality import Lowering, lowerings, placement
from .rules import Rules


@dataclass(frozen=True)
class FusedPlan:
    before: Assignment  # On the repaired graph, in which `fused` names its nodes.
    after: Assignment
    fused: Fused
    rules: Rules

    @property
    def nodes(self) -> dict[str, tuple[str, ...]]:
        """The ids of the source's nodes in each fusion, by the id of its anchor."""
        graph = self.before.wiring.graph
        return {graph.source_id(one.fusion.anchor.index): graph.ids_of(sorted(one.nodes)) for one in self.fused.made}

    @functools.cached_property
    def work(self) -> Workload:
        rules, graph = self.rules, self.after.wiring.graph
        given = tuple((name, rules.sizes[name]) for name in graph.inputs if name in rules.sizes)
        sizes = {**typical_sizes(graph, given), **rules.sizes}
        blocks = {graph.index_of[node]: count for node, count in rules.blocks.items() if node in graph.index_of}
        return Costs(self.after.wiring, find_regions(graph), sizes, blocks).work(self.after)


def fused_plan(rules: Rules, assignment: Assignment, repairs: tuple[Repair, ...] | None = None) -> FusedPlan:
    """`repairs` default to those that benefit the assignment's low nodes."""
    repairs = rules.repairs_for(assignment.low_nodes) if repairs is None else repairs
    types, weight_types = frozenset(assignment.types.items()), frozenset(assignment.weight_types.items())
    if not assignment.integers:
        return rules.derived(_cache)(assignment.wiring, types, weight_types, repairs, frozenset())
    # Few choices of integer types change what is fused, so a search over them seldom fuses anew.
    graph = rules.with_repairs(repairs).graph
    integers = assignment.on(graph).integers
    unpacked = graph.derived(Candidates).unpacked(integers)
    found = rules.derived(_cache)(assignment.wiring, types, weight_types, repairs, unpacked)
    return replace(found, after=found.after.with_integers(_integers_after(found, integers)))


def _integers_after(found: FusedPlan, integers: Mapping[int, IntType]) -> dict[int, IntType]:
    """A layer that a fusion writes anew takes the type of the fusion's anchor."""
    before, after = found.before.wiring.graph, found.after.wiring.graph
    types = {before.nodes[index].id: dtype for index, dtype in integers.items()}
    kept = {node: dtype for node, dtype in types.items() if node not in found.fused.added}
    mains = ((one.main.proto.name, one.fusion.anchor.id) for one in found.fused.made if one.main)
    written = {main: types[anchor] for main, anchor in mains if anchor in types}
    return {after.index_of[node]: dtype for node, dtype in (kept | written).items() if node in after.index_of}


def has_candidates(rules: Rules, assignment: Assignment) -> bool:
    """Whether `fused_plan` has anything to tell. It takes a third of the time."""
    candidates = rules.with_repairs(rules.repairs_for(assignment.low_nodes)).graph.derived(Candidates)
    return bool(candidates.fusions or candidates.misses)


def _cache(rules: Rules) -> Callable[..., FusedPlan]:
    @functools.lru_cache(4)
    def cached(
        wiring: Wiring, types: frozenset, weight_types: frozenset, repairs: tuple[Repair, ...], unpacked: frozenset[int]
    ) -> FusedPlan:
        return _fused_plan(rules, Assignment(wiring, dict(types), dict(weight_types)), repairs, unpacked)

    return cached


def exported(rules: Rules, assignment: Assignment, repairs: tuple[Repair, ...] | None = None) -> Assignment:
    """The assignment for the graph that is written: with only these repairs, and fused if the plan asks for that."""
    if rules.fusing:
        return fused_plan(rules, assignment, repairs).after
    return assignment.on(
        rules.with_repairs(rules.repairs_for(assignment.low_nodes) if repairs is None else repairs).graph
    )


def exported_work(rules: Rules, assignment: Assignment) -> Workload:
    return fused_plan(rules, assignment).work if rules.fusing else rules.work(assignment)


def fused_in_fp32(rules: Rules, without: Collection[str]) -> Fused:
    """The source, with no repair and with all that could be fused in any plan but the fusions at these nodes."""
    skipped = dict.fromkeys(without, "it is on trial") | dict(rules.fusing.skipped if rules.fusing else {})
    return _fuse(rules, Assignment(rules.wiring, {}).on(rules.source), rules.source_facts, (), skipped)


def _fused_plan(
    rules: Rules, assignment: Assignment, repairs: tuple[Repair, ...], unpacked: Collection[int]
) -> FusedPlan:
    repaired = rules.with_repairs(repairs)
    facts = rules.facts if repaired is rules.repaired else repaired.facts_from(rules.source_facts)
    before, kept_apart = assignment.on(repaired.graph), rules.kept_apart
    locked = rules.fusing.locked if rules.fusing else None
    while True:  # A locked plan lacks the ranges that kept some nodes apart, and may be from a release that fused less.
        fused = _fuse(rules, before, facts, repairs, kept_apart, unpacked)
        taken = set(repaired.graph.ids_of(index for made in fused.made for index in made.nodes))
        if locked is None or not (more := taken - locked - kept_apart.keys()):
            break
        kept_apart = kept_apart | dict.fromkeys(more, "the locked plan does not fuse it")
    return FusedPlan(before, _carried_over(before, fused), fused, rules)


def _fuse(
    rules: Rules,
    assignment: Assignment,
    facts: Facts,
    repairs: Collection[Repair],
    kept_apart: Mapping[str, str],
    unpacked: Collection[int] = (),
) -> Fused:
    graph = assignment.wiring.graph
    apart = {index: why for node, why in kept_apart.items() for index in graph.indexes_of(node)}
    against = functools.partial(rules.source.derived, _against_opset, rules.target)
    saturated = {name for repair in repairs if repair.bound for name in repair.constants}
    types = assignment.type_of, assignment.written
    return fuse(graph, Setting(rules.target, rules.low, *types, apart, facts, saturated, against, unpacked))


def _against_opset(graph: Graph, target: Target, opset: int) -> str | None:
    """Runtimes lag behind new opsets, so an upgrade can take a kernel away. Checks run on the CPU, so its count too."""
    current, by_type = graph.opsets[""], [graph.derived(lowerings, target, low) for low in LOW_TYPES.values()]
    examples = {(node.op, *map(graph.types.get, node.inputs)): node for node in graph.nodes if not node.domain}
    for node, runtime in itertools.product(examples.values(), (target, CPU_KERNELS)):
        forms = [(Lowering(), FP32)]
        if runtime is target:
            lows = zip(by_type, LOW_TYPES.values())
            forms += [(found[node.index], low.type_string) for found, low in lows if node.index in found]
        for form in forms:
            now, later = (placement(graph, runtime, node, version, *form) for version in (current, opset))
            if now == "gpu" != later:
                return f"{runtime.label} has no {node.op_type} at that opset"
    return None


def _carried_over(before: Assignment, fused: Fused) -> Assignment:
    old, target, low = before.wiring.graph, before.wiring.target, before.wiring.low
    graph, types = Graph(fused.proto, old.weights), dict[End, Precision]()

    def can_be(index: int, precision: Precision) -> bool:
        lowering = graph.derived(lowerings, target, LOW_TYPES[precision]).get(index) if is_low(precision) else None
        return lowering is not None and not lowering.refusal and lowering.placement == "gpu"

    types |= {port: before.type_of(port) for port in before.low_ports}
    for node in graph.nodes:
        if node.id in old.index_of and node.id not in fused.added:
            precision = before.type_of(old.index_of[node.id])
        elif node.op == "Shape":  # It takes its input in the type that it comes in.
            producer = graph.producer.get(node.inputs[0])
            precision = types.get(producer.index if producer else node.inputs[0], "fp32")
            precision = precision if can_be(node.index, precision) else "fp32"
        else:
            precision = fused.added[node.id].precision if node.id in fused.added else "fp32"
            precision = precision if can_be(node.index, precision) else "fp32"
        if is_low(precision):
            types[node.index] = precision
    own = frozenset(
        (end, one) for end, one in types.items() if isinstance(end, int) and is_low(one) and one != low.name
    )
    stored = {name: one for name, one in before.weight_types.items() if name in graph.constants}
    for name, sources in fused.weight_sources.items():
        if name in graph.constants and sources and all(source in before.weight_types for source in sources):
            stored[name] = before.weight_types[sources[0]]
    return Assignment(Wiring(graph, target, low, own), types, stored)
