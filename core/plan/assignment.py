"""The type of every node, port and constant, and the Casts that follow from them.

Cost, summary and rewrite all read their Casts here, so they cannot disagree.
"""

import functools
from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..targets.lowtype import Precision
from .wiring import End, Wiring


@dataclass(frozen=True, eq=False)
class Assignment:
    """Any choice of legal nodes is a valid model."""

    wiring: Wiring
    types: Mapping[End, Precision]  # Whatever it leaves out is fp32.

    @classmethod
    def lowering(cls, wiring: Wiring, ends: Iterable[End]) -> "Assignment":
        """These nodes and ports in the low type."""
        return cls(wiring, dict.fromkeys(ends, wiring.low.name))

    def type_of(self, end: End) -> Precision:
        return self.types.get(end, "fp32")

    def is_low(self, end: End) -> bool:
        return self.types.get(end, "fp32") != "fp32"

    @functools.cached_property
    def low_nodes(self) -> frozenset[int]:
        return frozenset(end for end in self.types if isinstance(end, int) and self.is_low(end))

    def flipped(self, nodes: Iterable[int]) -> "Assignment":
        """With each of `nodes` on the other side. It shares this one's data, and so is quick to make."""
        other: dict[End, Precision] = {index: "fp32" if self.is_low(index) else self.wiring.low.name for index in nodes}
        changes, *rest = self.types.maps if isinstance(self.types, ChainMap) else ({}, self.types)
        return Assignment(self.wiring, ChainMap({**changes, **other}, *rest))  # type: ignore[arg-type]

    def written(self, name: str) -> Precision:
        """The type that an activation is computed in."""
        return self.type_of(self.wiring.writer.get(name))

    def taken(self, name: str) -> tuple[Precision, ...]:
        """The types that a value is read in, fp32 first. A constant is stored in each, and never cast."""
        return tuple(sorted(set(map(self.type_of, self.wiring.takers.get(name, ()))), key="fp32".__ne__))

    def cast_to(self, name: str) -> tuple[Precision, ...]:
        """The types that an activation needs a Cast to."""
        if name in self.wiring.graph.constants:
            return ()
        written = self.written(name)
        return tuple(precision for precision in self.taken(name) if precision != written)

    @functools.cached_property
    def casts(self) -> dict[str, tuple[Precision, ...]]:
        return {name: types for name in self.wiring.takers if (types := self.cast_to(name))}
