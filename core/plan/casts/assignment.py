"""The type of every node, port (graph input or output) and constant, and the Casts that follow from them.

Cost, summary and rewrite all read their Casts here, so they cannot disagree.
"""

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...model.graph import Graph
from ...targets.lowtype import Precision, other_type
from .wiring import End, Wiring


@dataclass(frozen=True, eq=False)
class Assignment:
    """Lowering any subset of the nodes that can legally go low gives a valid model."""

    wiring: Wiring
    types: Mapping[End, Precision]  # Whatever it leaves out is fp32.
    stored_low: frozenset[str] = frozenset()  # Weights that are stored low, and cast for their fp32 readers.

    @classmethod
    def lowering(cls, wiring: Wiring, ends: Iterable[End], stored_low: frozenset[str] = frozenset()) -> "Assignment":
        """An assignment with `ends` in the low type, or in the other low type for those in `wiring.seconds`."""
        first, second = wiring.low.name, other_type(wiring.low).name
        return cls(wiring, {end: second if end in wiring.seconds else first for end in ends}, stored_low)

    def type_of(self, end: End) -> Precision:
        return self.types.get(end, "fp32")

    def is_low(self, end: End) -> bool:
        return self.types.get(end, "fp32") != "fp32"

    @functools.cached_property
    def low_nodes(self) -> frozenset[int]:
        return frozenset(end for end in self.types if isinstance(end, int) and self.is_low(end))

    @functools.cached_property
    def low_ports(self) -> frozenset[str]:
        return frozenset(end for end in self.types if isinstance(end, str) and self.is_low(end))

    def flipped(self, nodes: Iterable[int]) -> "Assignment":
        """With each of `nodes` switched between fp32 and low. It overlays this assignment, so it is cheap to make."""
        other: dict[End, Precision] = {index: "fp32" if self.is_low(index) else self.wiring.low.name for index in nodes}
        changes, *rest = self.types.maps if isinstance(self.types, ChainMap) else ({}, self.types)
        return Assignment(self.wiring, ChainMap({**changes, **other}, *rest), self.stored_low)  # type: ignore[arg-type]

    def on(self, graph: Graph) -> "Assignment":
        """This assignment for the same model with other repairs or at another opset. Nodes are matched by id."""
        own, target, low = self.wiring.graph, self.wiring.target, self.wiring.low
        if graph is own:
            return self
        ids = {index: own.nodes[index].id for index in (*self.low_nodes, *self.wiring.seconds)}
        moved = {index: graph.index_of[node] for index, node in ids.items() if node in graph.index_of}
        wiring = graph.derived(
            Wiring, target, low, frozenset(moved[index] for index in self.wiring.seconds & moved.keys())
        )
        nodes = (moved[index] for index in self.low_nodes & moved.keys())
        legal = (index for index in nodes if index in wiring.lowerings and not wiring.lowerings[index].refusal)
        return Assignment.lowering(wiring, [*legal, *self.low_ports], self.stored_low.intersection(graph.constants))

    def written(self, name: str) -> Precision:
        """The type that an activation is computed in, or that a weight is cast from."""
        if name in self.stored_low:
            return self.stored(name)[0]
        return self.type_of(self.wiring.producer.get(name))

    def taken(self, name: str) -> tuple[Precision, ...]:
        """The types that a value is read in, fp32 first."""
        return tuple(sorted(set(map(self.type_of, self.wiring.consumers.get(name, ()))), reverse=True))

    def stored(self, name: str) -> tuple[Precision, ...]:
        """The types that a constant is stored in: each type that it is read in, unless it is in `stored_low`."""
        taken = self.taken(name) or ("fp32",)
        if name not in self.stored_low or taken[0] != "fp32":
            return taken
        return tuple(sorted({self.wiring.low.name, *taken[1:]}, key=self.wiring.low.name.__ne__))

    def cast_to(self, name: str) -> tuple[Precision, ...]:
        """The types that a value needs a Cast to."""
        if name in self.wiring.graph.constants:
            return ("fp32",) if name in self.stored_low and "fp32" in self.taken(name) else ()
        written = self.written(name)
        return tuple(precision for precision in self.taken(name) if precision != written)

    @functools.cached_property
    def casts(self) -> dict[str, tuple[Precision, ...]]:
        return {name: types for name in self.wiring.consumers if (types := self.cast_to(name))}
