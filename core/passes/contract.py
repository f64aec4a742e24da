"""What a pass is: a way to find repairs in a graph, and a way to make them.

A pass must keep to these rules. `pipeline.py` checks the last two on every edit.

- The edited graph computes what the given one does, and its nodes are in topological order.
- A `Repair` names nodes of the source model, and holds all that `apply` needs: a locked plan replays it with no inputs.
- Any subset of the repairs can be made, since users turn some off and an export leaves out those that it does not need.
- The graph's inputs and outputs stay as they are.
- Every node that is added or removed is in a `Replacement`, so that ids, overrides and blame still name source nodes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from ..model.facts import Facts
from ..model.graph import Graph
from ..model.ranges import Ranges
from ..targets.lowtype import LowType
from ..targets.target import Target
from .repair import Repair


@dataclass(frozen=True)
class Context:
    """What a pass looks for repairs in."""

    graph: Graph  # The source model's.
    facts: Facts
    target: Target
    low: LowType
    ranges: Ranges | None  # Measured on the source model.
    longest_sum: int  # As in `Options`.
    graph_so_far: Callable[[], Graph]  # With the repairs of the earlier passes.
    after_earlier_passes: Callable[[Ranges], Ranges]
    locked: tuple[Repair, ...]  # This pass's repairs in the locked plan that is being edited, if its ranges are gone.

    @property
    def real_ranges(self) -> Ranges | None:
        return self.ranges if self.ranges and self.ranges.are_real else None


class Proposal(NamedTuple):
    """A repair that a pass offers. One with `fixes` is made only if it lets a node at one of those values go low."""

    repair: Repair
    fixes: tuple[str, ...] = ()  # The out-of-range values that it brings into range.
    adds_work: bool = False  # Then the node that goes low must be a MatMul, a Conv or the like.


class Found(NamedTuple):
    proposals: Sequence[Proposal] = ()
    unfixed: Mapping[str, str] = {}  # For a value that stays out of range, a clause that says why.
    unfit_constants: Mapping[str, str] = {}  # For a node that needs a constant to stay out of range, the reason.


class Replacement(NamedTuple):
    """The nodes `new`, the main one first, do the work of the nodes `old`, and are decided as one.

    A node that takes over the work of others is in both. With no `old`, the new nodes stay fp32 and unlisted.
    """

    new: tuple[str, ...]
    old: tuple[str, ...] = ()
    reason: str = "A repair adds it."  # Why the new nodes are there, if they have no `old`.


@dataclass(frozen=True)
class Edit:
    """A graph with a pass's repairs made, and what planning must know about the change."""

    proto: onnx.ModelProto
    replacements: Sequence[Replacement] = ()
    copies: Mapping[str, str] = field(default_factory=dict)  # For a new value, the old one whose shape it has.
    exponents: Mapping[str, int] = field(default_factory=dict)  # A value or constant is 2^k times what it was.
    bounded: Sequence[str] = ()  # The nodes whose outputs now fit the low type on any input.
    facts_after: Callable[[Facts], Facts] = lambda facts: facts  # For changed constants. New ones are scanned.
    ranges_after: Callable[[Ranges], Ranges] = lambda ranges: ranges


@dataclass(frozen=True)
class Pass:
    """`apply` gets the graph as earlier passes left it, and raises `RepairError` for a repair that does not fit."""

    kind: str  # As plans and `skip_repairs` spell it.
    find: Callable[[Context], Found]
    apply: Callable[[Graph, tuple[Repair, ...]], Edit]
    # Its repairs answer what inputs showed. They are listed first, and an edit keeps them while it has no ranges.
    needs_ranges: bool = False
    # Its repairs help whenever anything is low. Other repairs are exported only if one of their own nodes is.
    helps_any_plan: bool = False


@dataclass(frozen=True)
class LowPass:
    """A pass that suits single nodes to their low kernels. It runs after Casts are placed, so fp32 nodes stay exact.

    `check` gets the source's graph, and raises `RepairError`. `apply` edits the mixed model in place. It also gets the
    source's graph, the repaired one, the repair, and those of its nodes that are low.
    """

    kind: str
    find: Callable[[Context], Found]
    check: Callable[[Graph, Repair], object]
    apply: Callable[[onnx.ModelProto, Graph, Graph, Repair, frozenset[str]], None]
    needs_ranges = helps_any_plan = False
