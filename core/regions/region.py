"""What a pattern finds. Nodes are given by their indexes in the graph."""

from collections.abc import Set
from dataclasses import dataclass, replace


@dataclass(frozen=True, eq=False)
class Region:
    kind: str  # A display name, such as LayerNorm or GELU.
    kernel: str | None  # A key of `Target.fusions`. None if the runtime does not fuse this form.
    members: tuple[int, ...]  # The nodes that get one type together.
    # A norm's statistics. They stay fp32 in the file, as they are inside the fused kernel.
    statistics: tuple[int, ...] = ()
    apart: tuple[int, ...] = ()  # The statistics that are left out of the fused kernel.
    # Chains of adjacent nodes, nearest first. The kernel absorbs each chain up to its first node of another type.
    neighbours: tuple[tuple[int, ...], ...] = ()
    input: str = ""  # Of a norm or an activation.
    # All aliases of a norm's input, if its kernel would absorb a Cast of it. The runtime merges the aliases' Casts.
    input_names: tuple[str, ...] = ()
    normalised: str = ""  # A norm's result before its scale.
    may_overflow: frozenset[str] = frozenset()  # Values whose overflow to infinity does not change the result.
    splits: bool = False  # A user's override on one member leaves the others as they are, and so undoes the fusion.

    @property
    def own(self) -> tuple[int, ...]:
        return self.statistics + self.members

    @property
    def nodes(self) -> tuple[int, ...]:
        return self.own + tuple(index for chain in self.neighbours for index in chain)

    def without_neighbours(self, taken: Set[int]) -> "Region":
        """The region with each chain of neighbours cut before its first node in `taken`."""
        ends = [next((at for at, index in enumerate(chain) if index in taken), None) for chain in self.neighbours]
        return replace(self, neighbours=tuple(filter(None, (c[:end] for c, end in zip(self.neighbours, ends)))))
