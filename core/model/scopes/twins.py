"""Finds a node's counterparts in the other layers: for a query projection, the other query projections."""

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from ..graph import Graph, Node
from . import find_scopes

_RADIUS = 10  # How many edges away from two nodes their neighbourhoods are compared.
_NUMBER = re.compile(r"\d+")


class Twins:
    """Create it with `graph.derived(Twins)`, which caches it."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.scopes = graph, graph.derived(find_scopes)
        self.members: dict[str, list[Node]] = defaultdict(list)  # Of each scope, including nested scopes.
        self.families: dict[str, dict[str, None]] = defaultdict(dict)  # Scopes that differ only in their numbers.
        for node, scope in zip(graph.nodes, self.scopes):
            for name in scope:
                self.members[name].append(node)
        for name in self.members:
            self.families[_NUMBER.sub("#", name)][name] = None
        self._upstream, self._downstream = functools.cache(self._before), functools.cache(self._after)
        self._is_stack = functools.cache(self._repeats)

    def of(self, node: Node) -> list[Node]:
        """The node's counterparts and the node itself, in graph order."""
        layer = self._layer(node)
        if layer is None:
            return [node]
        own = self._alike(node, layer, layer)
        found = [node]
        for other in self.families[_NUMBER.sub("#", layer)]:
            if other != layer and (candidates := self._alike(node, layer, other)):
                found += self._counterpart(node, own, candidates)
        return sorted(found, key=lambda twin: twin.index)

    def _layer(self, node: Node) -> str | None:
        """The layer that the node is in: its innermost numbered scope that repeats, or failing that has siblings."""
        scope = self.scopes[node.index]
        numbered = [
            name
            for outer, name in reversed(list(zip(("", *scope), scope)))
            if _NUMBER.search(name.removeprefix(outer)) and len(self.families[_NUMBER.sub("#", name)]) > 1
        ]
        stacks = (name for name in numbered if self._is_stack(_NUMBER.sub("#", name), _stem(name)))
        return next(stacks, next((name for name in numbered if name.startswith("block.")), (*numbered, None)[0]))

    def _repeats(self, family: str, stem: str) -> bool:
        """Whether two sibling scopes have the same heavy nodes, and more than one.

        T5's block.3.layer.0 and block.3.layer.1 do not: one is attention, and the other an MLP.
        """
        builds = [
            sorted(self._below(node, name) for node in self.members[name] if node.heavy)
            for name in self.families[family]
            if _stem(name) == stem
        ]
        deep = [tuple(build) for build in builds if len(build) > 1]
        return len(set(deep)) < len(deep)

    def _below(self, node: Node, layer: str) -> str:
        """The node's scope relative to `layer`."""
        innermost = self.scopes[node.index][-1]
        return innermost[len(layer) :] if innermost.startswith(layer) else ""

    def _alike(self, node: Node, layer: str, other: str) -> list[Node]:
        """The nodes in the layer `other` with the same op and the same relative scope as `node`."""
        below = self._below(node, layer)
        return [one for one in self.members[other] if one.op == node.op and self._below(one, other) == below]

    def _counterpart(self, node: Node, own: Sequence[Node], candidates: Sequence[Node]) -> list[Node]:
        """The candidate whose neighbourhood best matches the node's, unless it matches another node in `own` better."""
        if len(own) == len(candidates) == 1:
            return list(candidates)
        best = self._closest(node, candidates)
        rivals = self._closest(best[0], own)
        return [best[rivals.index(node)]] if node in rivals and len(best) == len(rivals) else []

    def _closest(self, node: Node, others: Sequence[Node]) -> list[Node]:
        def likeness(other: Node) -> int:
            sides = (self._upstream, self._downstream)
            return sum(side(node, radius) == side(other, radius) for side in sides for radius in range(1, _RADIUS + 1))

        scores = list(map(likeness, others))
        return [other for other, score in zip(others, scores) if score == max(scores)]

    def _before(self, node: Node, radius: int) -> int:
        producers = map(self.graph.producer.get, node.inputs) if radius else ()
        return hash((node.op, *(producer and self._upstream(producer, radius - 1) for producer in producers)))

    def _after(self, node: Node, radius: int) -> int:
        uses = (
            (slot, reader.reads.index(name), self._downstream(reader, radius - 1))
            for slot, name in enumerate(node.outputs if radius else ())
            for reader in (self.graph.readers.get(name, ()) if name else ())
        )
        return hash((node.op, *sorted(uses)))


def _stem(name: str) -> str:
    """The name with its last number masked, which sibling scopes share."""
    return re.sub(r"\d+(?=\D*$)", "#", name)
