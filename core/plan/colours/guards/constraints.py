"""What guards record: the nodes and values that must stay in fp32, each with its reason."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ....model.graph import Graph, Node
from ....model.scopes import mention
from ....proof import ProvedRanges
from ....targets.lowtype import LowType
from ....targets.op_table import SHAPE_READERS
from ....targets.target import Target
from ..legality import Lowering


class Constraint(NamedTuple):
    code: str
    reason: str


@dataclass
class Constraints:
    graph: Graph
    source: Graph  # Without repairs.
    target: Target
    low: LowType
    lowerings: dict[int, Lowering]
    may_overflow: frozenset[str]  # Values inside regions whose overflow does not change the result.
    unscaled: Mapping[str, str]  # For an out-of-range value, a clause that says why it is not rescaled.
    proved: Callable[[], ProvedRanges]  # Proving reads the weights, so it waits until a guard needs it.
    nodes: dict[int, Constraint] = field(default_factory=dict)
    values: dict[str, Constraint] = field(default_factory=dict)  # Those that must not be stored in the low type.

    def mention(self, node: Node) -> str:
        return mention(self.source, self.graph.source_id(node.index))

    def node(self, node: Node, constraint: Constraint) -> None:
        if node.index in self.lowerings and node.op != "Constant":
            self.nodes.setdefault(node.index, constraint)

    def value(self, name: str, constraint: Constraint) -> None:
        """Keep in fp32 every node that would write or read `name` in the low type."""
        self.producer(name, constraint)
        for reader in self.graph.readers.get(name, ()):
            if name in self.rounded_by(reader):
                self.node(reader, constraint)

    def producer(self, name: str, constraint: Constraint) -> None:
        self.values.setdefault(name, constraint)
        if name in self.graph.producer:
            self.node(self.graph.producer[name], constraint)

    def path(
        self, starts: Iterable[str], enters: Callable[[Node, str], bool], seen: set[str], constraint: Constraint
    ) -> None:
        """Keep in fp32 the producer of every value `upstream` of `starts`."""
        for name in self.upstream(starts, enters, seen):
            self.producer(name, constraint)

    def rounded_by(self, node: Node) -> list[str]:
        """The inputs that are rounded if `node` goes low. Inputs that only give a shape do not count."""
        lowering = self.lowerings.get(node.index)
        return [node.reads[at] for at in lowering.reads if at != SHAPE_READERS.get(node.op)] if lowering else []

    def upstream(self, starts: Iterable[str], enters: Callable[[Node, str], bool], seen: set[str]) -> list[str]:
        """`starts` and the fp32 activations that they come from, as far back as `enters(producer, input)` is true."""
        graph, found, stack = self.graph, [], list(starts)
        while stack:
            name = stack.pop()
            if name in seen or not graph.is_fp32(name) or name in graph.constants:
                continue
            seen.add(name)
            found.append(name)
            if node := graph.producer.get(name):
                stack += [source for source in contents(graph, node, name) if enters(node, source)]
        return found


def contents(graph: Graph, node: Node, output: str) -> list[str]:
    """The values that `output` is computed from, except those that only give a shape."""
    return [name for at, name in enumerate(graph.sources(output)) if name and at != SHAPE_READERS.get(node.op)]
