"""The type of every node, port (graph input or output) and weight, and the Casts that follow from them.

Cost, summary and rewrite all read their Casts here, so they cannot disagree.
"""

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ...model.graph import Graph
from ...model.weight_matrices import Matrix, weight_matrices
from ...targets.lowtype import IntType, NodePrecision, Precision, is_integer, is_low
from .wiring import End, Wiring


@dataclass(frozen=True, eq=False)
class Assignment:
    """Lowering any subset of the nodes that can legally go low gives a valid model."""

    wiring: Wiring
    types: Mapping[End, Precision]  # The compute types. Whatever it leaves out is fp32.
    # A weight is stored in each type that it is read in. One that is listed here is stored in this type for its fp32
    # consumers, and cast.
    weight_types: Mapping[str, Precision] = field(default_factory=dict)
    integers: Mapping[int, IntType] = field(default_factory=dict)  # The nodes whose weight matrix is quantised.

    @classmethod
    def lowering(
        cls, wiring: Wiring, ends: Iterable[End], weight_types: Mapping[str, Precision] | None = None
    ) -> "Assignment":
        """An assignment with each of `ends` in its low type."""
        types: dict[End, Precision] = {end: wiring.low.name for end in ends if end not in wiring.tied}
        types |= {index: dtype for index, dtype in wiring.own_types.items() if index in types}
        types |= {index: types[main] for index, main in wiring.tied.items() if main in types}
        return cls(wiring, types, weight_types or {})

    def with_integers(self, integers: Mapping[int, IntType]) -> "Assignment":
        return replace(self, integers=integers) if integers or self.integers else self

    @functools.cached_property
    def matrices(self) -> dict[int, Matrix]:
        """Those of `integers`."""
        found = self.wiring.graph.derived(weight_matrices) if self.integers else {}
        return {index: matrix for index in self.integers if isinstance(matrix := found.get(index), Matrix)}

    @functools.cached_property
    def quantised(self) -> frozenset[str]:
        """The constants and their views that only nodes with integer weights read. The export has no floats of them."""
        graph = self.wiring.graph
        found = {name for matrix in self.matrices.values() for name in (matrix.name, *matrix.views)}

        def is_unread(name: str) -> bool:
            others = (node for node in graph.readers[name] if node.index not in self.matrices)
            return all(found.issuperset(node.outputs) and all(map(is_unread, node.outputs)) for node in others)

        return frozenset(filter(is_unread, found))

    def type_of(self, end: End) -> Precision:
        return self.types.get(end, "fp32")

    def is_low(self, end: End) -> bool:
        return is_low(self.types.get(end))

    def narrowed_weights(self, index: int) -> list[str]:
        """The node's weights that are stored in a narrower type than it computes in."""
        reads = () if self.is_low(index) else self.wiring.graph.nodes[index].reads
        return [name for name in dict.fromkeys(reads) if name in self.weight_types and name not in self.quantised]

    def precision_of(self, index: int) -> NodePrecision:
        compute, narrowed = self.type_of(index), self.narrowed_weights(index)
        stored = self.weight_types[narrowed[0]] if narrowed else compute
        return NodePrecision(compute, self.integers.get(index, stored))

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
        return replace(self, types=ChainMap({**changes, **other}, *rest))  # type: ignore[arg-type]

    def only(self, precisions: Mapping[int, NodePrecision]) -> "Assignment":
        """With these nodes in these precisions, and all else in fp32."""
        stored = ((index, one.weights) for index, one in precisions.items() if one.weights != one.compute)
        weight_types = {
            name: dtype for index, dtype in stored if is_low(dtype) for name in self.narrowed_weights(index)
        }
        integers = {index: one.weights for index, one in precisions.items() if is_integer(one.weights)}
        low = (index for index, precision in precisions.items() if is_low(precision.compute))
        return Assignment.lowering(self.wiring, low, weight_types).with_integers(integers)

    def on(self, graph: Graph) -> "Assignment":
        """This assignment for the same model with other repairs or at another opset, through the source's node ids."""
        own = self.wiring
        if graph is own.graph:
            return self

        def moved(index: int) -> list[int]:
            return [other for source in own.graph.source_ids(index) for other in graph.indexes_of(source)]

        own_types = frozenset((other, dtype) for index, dtype in own.own_types.items() for other in moved(index))
        wiring = graph.derived(Wiring, own.target, own.low, own_types)
        nodes = (other for index in self.low_nodes for other in moved(index))
        legal = (index for index in nodes if index in wiring.lowerings and not wiring.lowerings[index].refusal)
        weight_types = {name: stored for name, stored in self.weight_types.items() if name in graph.constants}
        integers = {moved(index)[0]: dtype for index, dtype in self.integers.items()}
        return Assignment.lowering(wiring, [*legal, *self.low_ports], weight_types).with_integers(integers)

    def written(self, name: str) -> Precision:
        """The type that an activation is computed in, or that a weight is cast from."""
        return self.stored(name)[0] if name in self.weight_types else self.type_of(self.wiring.producer.get(name))

    def taken(self, name: str) -> tuple[Precision, ...]:
        """The types that a value is read in, fp32 first."""
        return tuple(sorted(set(map(self.type_of, self.wiring.consumers.get(name, ()))), reverse=True))

    def stored(self, name: str) -> tuple[Precision, ...]:
        """The types that a constant is stored in. If it is cast, that is from the first."""
        taken = self.taken(name) or ("fp32",)
        return tuple(dict.fromkeys(one if is_low(one) else self.weight_types.get(name, one) for one in taken))

    def cast_to(self, name: str) -> tuple[Precision, ...]:
        """The types that a value needs a Cast to."""
        if name in self.wiring.graph.constants and name not in self.weight_types:
            return ()
        has = self.stored(name) if name in self.weight_types else (self.written(name),)
        return tuple(precision for precision in self.taken(name) if precision not in has)

    @functools.cached_property
    def casts(self) -> dict[str, tuple[Precision, ...]]:
        names = (name for name in self.wiring.consumers if name not in self.quantised)
        return {name: types for name in names if (types := self.cast_to(name))}
