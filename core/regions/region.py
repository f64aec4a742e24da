"""What a pattern finds. Nodes are given by their indexes in the graph."""

from collections.abc import Set
from dataclasses import dataclass, replace


@dataclass(frozen=True, eq=False)
class Region:
    kind: str  # For people: LayerNorm, GELU.
    kernel: str | None  # A key of `Target.fusions`. None where the runtime does not know this spelling.
    members: tuple[int, ...]  # They take one type together.
    # A norm's statistics. They stay fp32 in the file, as they are inside the fused kernel.
    statistics: tuple[int, ...] = ()
    apart: tuple[int, ...] = ()  # Those of the statistics that stay kernels of their own.
    # Chains of nodes that the kernel also takes in, nearest first, for as long as they have its type.
    neighbours: tuple[tuple[int, ...], ...] = ()
    input: str = ""  # Of a norm or an activation.
    # Every name of a norm's input, where its kernel would swallow a Cast of that. The runtime merges their Casts.
    input_names: tuple[str, ...] = ()
    normalised: str = ""  # A norm's result before its scale.
    may_overflow: frozenset[str] = frozenset()  # Values in which infinity gives the right result.

    @property
    def own(self) -> tuple[int, ...]:
        return self.statistics + self.members

    @property
    def nodes(self) -> tuple[int, ...]:
        return self.own + tuple(index for chain in self.neighbours for index in chain)

    def without_neighbours(self, taken: Set[int]) -> "Region":
        """Each chain ends before its first node that is in `taken`."""
        ends = [next((at for at, index in enumerate(chain) if index in taken), None) for chain in self.neighbours]
        return replace(self, neighbours=tuple(filter(None, (c[:end] for c, end in zip(self.neighbours, ends)))))
