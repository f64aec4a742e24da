"""Which values must be scaled together, from the graph's structure alone."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Set

from ...model import wire
from ...model.graph import Graph, Node
from ...regions import find_regions
from ...targets.op_table import DELICATE
from .laws import Law, ends, laws
from .system import System

# These need their input to a fixed step however large it is, so rounding it would be wrong at any scale.
_NEED_EXACT = DELICATE | {"Softmax", "LogSoftmax", "Cast", "CastLike", "Exp", "Mod"}


class Structure:
    """A value is *pinned* where the model's interface or an op with no law needs it unscaled. A Mul can free it."""

    def __init__(self, graph: Graph, fixed: Set[str]) -> None:
        """No Mul frees the values in `fixed`."""
        self.graph, regions = graph, graph.derived(find_regions)
        self.statistics = {index for region in regions for index in region.statistics}
        # The runtime knows a GELU by its constants, so no scale may enter one.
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
        """Only the values in `freed` may get a Mul, and only their nodes a copy of a shared weight."""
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
        """Whether a copy would be needed to scale it for one reader, and would add to the file's size."""
        return len(self.graph.readers[name]) > 1 and wire.key_of(self.graph.constants[name]) is not None

    def _absorbs(self, node: Node, law: Law, slot: int) -> bool:
        """The 1 in a norm's `1 / root` must stay 1, or the norm would no longer fuse."""
        return ends(node)[slot] not in self.fixed and not (node.index in self.statistics and slot in law.factors)

    def alike(self, names: Iterable[str]) -> list[set[str]]:
        """For each of `names`, the activations that sums and data movement give the same scale."""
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
        """The nodes that take or give one of these values scaled, in graph order."""
        graph = self.graph
        near = {node for name in names for node in (graph.producer.get(name), *graph.readers.get(name, ())) if node}
        lawful = (node for node in near if node.index in self.laws)
        return sorted(
            node.index for node in lawful if any(ends(node)[at] in names for at in self.laws[node.index].slots)
        )


class Links:
    """Each link joins all its names."""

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
