"""Which nodes of a model are worth drawing, and which of those fit in one drawing."""

import bisect
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import onnx

import core

from .scopes import PART, scope_tree

WHOLE_LIMIT = 1500  # Drawn nodes. Past this, Netron takes too long, and draws an excerpt.
_WHOLE_NUMBERS = {number for name, number in onnx.TensorProto.DataType.items() if "INT" in name or name == "BOOL"}


class Excerpt(NamedTuple):
    """A scope, or as much of it as fits from its `start`-th node on."""

    scope: int = 0
    start: int = 0


def graphs(top: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    pending = [top]
    while pending:
        graph = pending.pop()
        yield graph
        pending += [item.g for node in graph.node for item in node.attribute if item.type == item.GRAPH]


def shape_arithmetic(skeleton: onnx.ModelProto) -> set[str]:
    """The names of the nodes that compute whole numbers from shapes and constants alone."""
    whole: set[str] = set()
    static = {""}
    for graph in graphs(skeleton.graph):
        described = (*graph.value_info, *graph.output)
        whole.update(value.name for value in described if value.type.tensor_type.elem_type in _WHOLE_NUMBERS)
        static.update(tensor.name for tensor in graph.initializer)
    whole -= {value.name for value in skeleton.graph.output}
    found = set()
    for node in (node for graph in graphs(skeleton.graph) for node in graph.node):
        is_static = node.op_type in ("Shape", "Size") or static.issuperset(node.input)
        if is_static and not any(item.type == item.GRAPH for item in node.attribute):
            if whole.issuperset(filter(None, node.output)):
                found.add(node.name)
                static.update(node.output)
            elif node.op_type == "Constant":
                static.update(node.output)
    return found


class Outline:
    """Nodes are known by their position in `plan.graph_nodes`. Nothing here depends on the colours."""

    def __init__(self, plan: core.Plan, skeleton: onnx.ModelProto, *, shapes: bool) -> None:
        self.nodes, self.shapes = plan.graph_nodes, shapes
        self.index = {node.id: at for at, node in enumerate(self.nodes)}
        consumers: dict[str, list[int]] = defaultdict(list)
        self.bodies: dict[int, list[int]] = defaultdict(list)
        for at, node in enumerate(self.nodes):
            for name in filter(None, node.inputs):
                consumers[name].append(at)
            if node.parent is not None:
                self.bodies[self.index[node.parent]].append(at)
        # Netron draws a Constant that has one consumer inside that consumer.
        self.inlined = {
            at: consumers[node.outputs[0]][0]
            for at, node in enumerate(self.nodes)
            if node.op_type == "Constant"
            and len(consumers.get(node.outputs[0], ())) == 1
            and self.nodes[consumers[node.outputs[0]][0]].parent == node.parent
        }
        self.hidden = set() if shapes else {self.index[name] for name in shape_arithmetic(skeleton)}
        self.drawn = [at for at in range(len(self.nodes)) if self.has_box(at)]
        # The legend and the tree also count every node of the plan that has no box of its own, as the table does.
        self.counted = sorted({*self.drawn, *map(self.index.__getitem__, plan.nodes)})
        self.scopes = scope_tree(list(plan.scopes.values()), self.counted)
        for scope in self.scopes:
            scope.drawn = sorted(set(map(self.stand_in, scope.nodes)) - self.hidden)

    @property
    def fits(self) -> bool:
        return len(self.drawn) <= WHOLE_LIMIT

    def has_box(self, at: int | None) -> bool:
        return at not in self.hidden and at not in self.inlined

    def stand_in(self, at: int) -> int:
        """The node that shows this one: itself, or the consumer of a Constant."""
        return self.inlined.get(at, at)

    def shown(self, excerpt: Excerpt | None) -> list[int]:
        if excerpt is None:
            return self.drawn
        nodes = self.scopes[excerpt.scope].drawn
        is_whole = excerpt.scope > 0 and len(nodes) <= 2 * PART
        return nodes if is_whole else nodes[excerpt.start : excerpt.start + PART]

    def has(self, excerpt: Excerpt) -> bool:
        """Whether there is anything to draw there."""
        return 0 <= excerpt.scope < len(self.scopes) and bool(self.shown(excerpt))

    def paged(self, excerpt: Excerpt, step: int) -> Excerpt:
        """The next or the previous part of a scope. Neighbouring parts overlap a little."""
        last = max(0, len(self.scopes[excerpt.scope].drawn) - PART)
        return Excerpt(excerpt.scope, min(max(0, excerpt.start + step * (PART - PART // 10)), last))

    def around(self, at: int) -> Excerpt:
        start = bisect.bisect_left(self.drawn, at) - PART // 2
        return Excerpt(0, max(0, min(start, len(self.drawn) - PART)))

    def path(self, scope: int) -> str:
        """A scope's name. A part of a long list goes after that of the scope around it."""
        own, at = self.scopes[scope], scope
        while not self.scopes[at].name and (parent := self.scopes[at].parent) is not None:
            at = parent
        return own.name or ", ".join(filter(None, (self.scopes[at].name, own.label if scope else None)))
