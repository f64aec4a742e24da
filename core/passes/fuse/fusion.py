"""What a pattern finds: nodes that one op of onnxruntime's can stand for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ...model.graph import Node

if TYPE_CHECKING:
    from .writer import Writer

RUNTIME = "com.microsoft"  # The domain of onnxruntime's own ops.


class Unfusable(Exception):
    """The message is a clause that says why."""


class Miss(NamedTuple):
    """Something that looks like a fusion, and is left as it is."""

    kind: str
    anchor: Node
    reason: str  # A clause.
    nodes: tuple[int, ...] = ()  # All its nodes, if the match got that far.


@dataclass(frozen=True, eq=False)
class Fusion(ABC):
    """It is made if all its `members` have one type. Its nodes are given by their indexes."""

    kind: str  # A display name.
    anchor: Node  # The node that names it. The fused node takes its id.
    members: tuple[int, ...]
    result: str

    @property
    def nodes(self) -> tuple[int, ...]:
        """The members, and any node that it replaces whatever that node's type."""
        return self.members

    @property
    def optional(self) -> tuple[Node, ...]:
        """Nodes that it takes in if it may, and whose results must not be counted on before it has run."""
        return ()

    @abstractmethod
    def write(self, out: "Writer") -> None:
        """Adds the nodes that compute `result`. It may raise `Unfusable` until it has called `out.replace`."""
