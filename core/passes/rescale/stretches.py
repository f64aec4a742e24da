"""Finds the *stretches*: sets of values that must be scaled together. It needs no measured ranges."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Set

from ...model import wire
from ...model.graph import Graph, Node
from ...regions import find_regions
from ...targets.op_table import DELICATE
from .laws import Law, ends, laws
from .system import System

# These are sensitive to their input's absolute error, which rescaling does not reduce.
_NEED_EXACT = DELICATE | {"Softmax", "LogSoftmax", "Cast", "CastLike", "Exp", "Mod"}


class ScaleEquations:
    """The constraints on a graph's exponents.

    A value is *pinned* if it must keep its true scale, as a graph input or output or for an op with no law. Inserting a
    Mul *frees* it. A *fixed* value is never scaled.
    """

    def __init__(self, graph: Graph, fixed: Set[str]) -> None:
        """The values in `fixed` must not be scaled, even with a Mul."""
        self.graph, regions = graph, graph.derived(find_regions)
        self.statistics = {index for region in regions for index in region.statistics}
        # The runtime recognises patterns such as GELU by their constants, so nothing inside one may be scaled.
        whole = [region.members for region in regions if not region.statistics and len(region.members) > 1]
        closed = {index for members in whole for index in members}
        self.laws: dict[int, Law] = {index: law for index, law in graph.derived(laws).items() if index not in closed}
        exact = {index for members in whole if graph.nodes[members[-1]].op in _NEED_EXACT for index in members}
        self.pinned = {*graph.inputs, *graph.outputs}
        self.fixed = {*fixed, *graph.defaults}
        for node in graph.nodes:
            carried = self.laws[node.index].slots if node.index in self.laws else set()
            for slot, name in enumerate(ends(node) if node.op != "Constant" else ()):
                if slot not in carried and graph.is_fp32(name):
                    self.pinned.add(name)
                    is_body_end = slot >= len(node.inputs) and name not in node.outputs
                    needs_exact = slot < len(node.inputs) and (node.op in _NEED_EXACT or node.index in exact)
                    if is_body_end or (needs_exact and name not in graph.constants):
                        self.fixed.add(name)

    def solved(self, freed: Set[str]) -> System:
        """The solved equations. Only values in `freed` may get a Mul, and only their nodes may copy a shared weight."""
        system = System()
        for name in sorted(self.fixed | (self.pinned - freed)):
            system.require_zero([(name, 1)])
        for index, law in self.laws.items():
            node = self.graph.nodes[index]
            values, may_copy = ends(node), not freed.isdisjoint(ends(node))
            for equation in law.equations:
                constants = [slot for slot in equation if values[slot] in self.graph.constants]
                tied = [slot for slot in constants if self.is_shared(values[slot]) and not may_copy]
                if not any(slot not in tied and self._absorbs(node, law, slot) for slot in constants):
                    unknowns = (slot for slot in equation if slot not in constants or slot in tied)
                    system.require_zero((values[slot], equation[slot]) for slot in unknowns)
        return system

    def is_shared(self, name: str) -> bool:
        """Whether it is a large weight with several consumers, so that scaling it for one of them needs a copy."""
        return len(self.graph.readers[name]) > 1 and wire.key_of(self.graph.constants[name]) is not None

    def _absorbs(self, node: Node, law: Law, slot: int) -> bool:
        """Whether the constant in `slot` may be scaled.

        The 1 in a norm's `1 / root` may not, or the norm won't fuse.
        """
        return ends(node)[slot] not in self.fixed and not (node.index in self.statistics and slot in law.factors)

    def alike(self, names: Iterable[str]) -> list[set[str]]:
        """The sets of activations around `names` that must share a scale, being linked by sums or data movement."""
        return self._equal.around(names)

    @functools.cached_property
    def _equal(self) -> "Links":
        pairs = (
            [ends(self.graph.nodes[index])[slot] for slot in equation]
            for index, law in self.laws.items()
            for equation in law.equations
            if sorted(equation.values()) == [-1, 1]
        )
        return Links(pair for pair in pairs if not any(name in self.graph.constants for name in pair))

    def carriers(self, names: Collection[str]) -> list[int]:
        """The nodes that consume or produce one of these values in scaled form, in graph order."""
        graph = self.graph
        near = {node for name in names for node in (graph.producer.get(name), *graph.readers.get(name, ())) if node}
        lawful = (node for node in near if node.index in self.laws)
        return sorted(
            node.index for node in lawful if any(ends(node)[at] in names for at in self.laws[node.index].slots)
        )


class Links:
    """Connected components over names. Each link connects all the names in it."""

    def __init__(self, links: Iterable[Collection[str]]) -> None:
        self._of: dict[str, list[Collection[str]]] = defaultdict(list)
        for link in links:
            for name in link:
                self._of[name].append(link)

    def around(self, starts: Iterable[str]) -> list[set[str]]:
        """The connected sets that hold any of `starts`."""
        found, seen = [], set()
        for start in starts:
            if start not in seen:
                seen.add(start)
                members = [start]
                for name in members:
                    fresh = {other for link in self._of[name] for other in link} - seen
                    seen |= fresh
                    members += fresh
                found.append(set(members))
        return found
