"""Makes repairs pass by pass, and traces each node of the result to the source model's."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import onnx

from ..model.facts import Facts, extent_of
from ..model.graph import Graph
from ..model.ranges import Ranges
from . import PASSES
from .contract import Edit, LowPass, Pass, Replacement
from .repair import Repair, RepairError


@dataclass(frozen=True)
class Repaired:
    """A graph after some passes. The properties gather the fields of their `edits`."""

    graph: Graph
    edits: tuple[Edit, ...] = ()

    @functools.cached_property
    def copies(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for edit in self.edits:
            found |= {new: found.get(old, old) for new, old in edit.copies.items()}
        return found

    @functools.cached_property
    def exponents(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for edit in self.edits:
            found |= {name: found.get(name, 0) + exponent for name, exponent in edit.exponents.items()}
        return found

    @property
    def added(self) -> dict[int, str]:
        """The nodes that stand for none of the source's, each with why it is there."""
        reasons = {node: one.reason for edit in self.edits for one in edit.replacements for node in one.new}
        return {self.graph.index_of[node]: reasons[node] for node, sources in self.graph.origins.items() if not sources}

    @property
    def bounded(self) -> set[int]:
        return {index for edit in self.edits for node in edit.bounded for index in self.graph.indexes_of(node)}

    def facts_from(self, facts: Facts) -> Facts:
        """What a scan of this graph's constants would give, from the scan of the source's."""
        for edit in self.edits:
            facts = edit.facts_after(facts)
        graph = self.graph
        new = filter(graph.is_fp32, graph.constants.keys() - facts.extents.keys())
        return replace(facts, extents=facts.extents | {name: extent_of(graph, graph.constants[name]) for name in new})

    def ranges_from(self, ranges: Ranges) -> Ranges:
        """What a run of this graph would give, as far as guards need it, from a run of the source."""
        for edit in self.edits:
            ranges = edit.ranges_after(ranges)
        return ranges


def before_casts(source: Graph, repairs: tuple[Repair, ...]) -> tuple[Repair, ...]:
    """Those that `repaired` makes. Raises `RepairError` if one of the others does not fit `source`."""
    for repair in repairs:
        if isinstance(one := PASSES.get(repair.kind), LowPass):
            source.derived(one.check, repair)
    return tuple(repair for repair in repairs if not isinstance(PASSES.get(repair.kind), LowPass))


def after_casts(
    model: onnx.ModelProto, source: Graph, graph: Graph, repairs: tuple[Repair, ...], is_low: Callable[[str], bool]
) -> None:
    """Makes the repairs of each `LowPass` in `model`, a mixed form of the repaired `graph`."""
    for repair in repairs:
        if isinstance(one := PASSES[repair.kind], LowPass) and (low := frozenset(filter(is_low, repair.nodes))):
            one.apply(model, source, graph, repair, low)


def repaired(graph: Graph, repairs: tuple[Repair, ...]) -> Repaired:
    """Raises `RepairError` for a repair that does not fit `graph`."""
    if unknown := {repair.kind for repair in repairs} - PASSES.keys():
        raise RepairError(f"'{min(unknown)}' is not a kind of repair")
    edits = []
    for kind, one in PASSES.items():
        if isinstance(one, Pass) and (own := tuple(repair for repair in repairs if repair.kind == kind)):
            edits.append(edit := one.apply(graph, own))
            before, graph = graph, Graph(edit.proto, graph.weights, _origins(graph, edit.replacements))
            _check(kind, before, graph, edit.replacements)
    return Repaired(graph, tuple(edits))


def _origins(before: Graph, replacements: Sequence[Replacement]) -> dict[str, tuple[str, ...]]:
    """`Graph.origins` after the replacements. Nodes that share a source node share all of them."""
    origins = dict(before.origins)
    groups = {
        source: [before.nodes[index].id for index in before.indexes_of(source)] for source in chain(*origins.values())
    }
    for new, old, _ in replacements:
        sources = tuple(dict.fromkeys(source for node in old for source in origins.pop(node, (node,))))
        # What remains of an earlier replacement of these sources joins this one.
        left = dict.fromkeys(node for source in sources for node in groups.get(source, ()) if node in origins)
        group = [*new, *left]
        for node in left:
            del origins[node]  # So that the new main node comes first.
        origins |= dict.fromkeys(group, sources)
        groups |= dict.fromkeys(sources, group)
    return origins


def _check(kind: str, before: Graph, after: Graph, replacements: Sequence[Replacement]) -> None:
    def ports(graph: Graph) -> list[tuple[str, str | None]]:
        return [(name, graph.types.get(name)) for name in (*graph.inputs, *graph.outputs)]

    new, old = ({node for one in replacements for node in getattr(one, side)} for side in ("new", "old"))
    if ports(before) != ports(after):
        raise RuntimeError(f"The pass {kind} changed the graph's inputs or outputs")
    if stray := ((before.index_of.keys() - old) | new) ^ after.index_of.keys():
        raise RuntimeError(f"The pass {kind} does not account for the node '{min(stray)}'")
