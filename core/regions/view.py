"""A graph as the runtime's fusion passes see it: no-ops removed, and duplicate nodes and constants merged."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from onnx import TensorProto, numpy_helper

from ..model import walk, wire
from ..model.graph import Graph, Node
from ..model.shapes import Shapes, proved_shapes
from ..targets.op_table import RANDOM

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_NUMBERS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.INT64, TensorProto.INT32)
_SHARED_ELEMENTS = 8  # The runtime merges equal constants up to this size.


def _proved(graph: Graph) -> Shapes:
    return graph.derived(proved_shapes).shapes


class RuntimeView:
    """Values that are known to be equal share one canonical name: that of the first of them."""

    def __init__(self, graph: Graph, early: bool = False) -> None:
        """With `early`, the graph as the first fusion passes see it, before CastLike is turned into Cast."""
        self.graph, self._early = graph, early
        self._shapes: Callable[[Graph], Shapes] = _proved
        self.nodes: list[Node] = []  # The remaining nodes, except Constants.
        self.constant: set[str] = set(graph.constants)  # Including the results of constant folding.
        self._same: dict[str, str] = {}
        self._twins: dict[int, list[int]] = defaultdict(list)
        self._readers: dict[str, list[Node]] = defaultdict(list)
        first: dict[Hashable, str] = {}
        for name, tensor in graph.constants.items():
            is_small = wire.key_of(tensor) is None and math.prod(tensor.dims) <= _SHARED_ELEMENTS
            if is_small and tensor.data_type in _NUMBERS:
                contents = tensor.data_type, tuple(tensor.dims), numpy_helper.to_array(tensor).tobytes()
                self._same[name] = first.setdefault(contents, name)
        originals: dict[Hashable, Node] = {}
        for node in graph.nodes:
            if node.op == "Constant":
                continue
            if source := self._passes_on(node):
                self._same[node.outputs[0]] = source
            elif (original := originals.setdefault(self._signature(node), node)) is not node:
                self._same.update(zip(node.outputs, original.outputs))
                self._twins[original.index].append(node.index)
            else:
                self._keep(node)
        self._aliases: dict[str, tuple[str, ...]] = {}
        for alias, name in self._same.items():
            if alias not in graph.constants:
                self._aliases[name] = (*self.names(name), alias)
        self._returned = {self.name(name) for name in graph.outputs}

    def _keep(self, node: Node) -> None:
        self.nodes.append(node)
        names = dict.fromkeys(self.name(name) for name in node.reads if name)
        for name in names:
            self._readers[name].append(node)
        if names and self.constant.issuperset(names) and node.op not in RANDOM and node.op != "DequantizeLinear":
            self.constant.update(node.outputs)

    def _passes_on(self, node: Node) -> str | None:
        """The input that `node` returns unchanged, if that is all it does."""
        inputs, types = self.inputs(node), self.graph.types
        if node.op == "Cast" or (node.op == "CastLike" and not self._early):
            return inputs[0] if types.get(inputs[0]) == types.get(node.outputs[0]) else None
        if node.op == "Identity" or (node.op == "Dropout" and not any((*node.inputs[2:], *node.outputs[1:]))):
            return inputs[0]
        if node.op in _NEUTRAL:
            for at in (1, 0) if node.op in ("Add", "Mul") else (1,):
                if self.scalar(inputs[at]) == _NEUTRAL[node.op] and not self.graph.constants[inputs[at]].dims:
                    return inputs[1 - at]
        return None

    def _signature(self, node: Node) -> Hashable:
        if node.op in RANDOM or node.reads != node.inputs or node.writes != node.outputs or not node.inputs:
            return node.index
        if not self.graph.outputs.keys().isdisjoint(node.outputs) or not self.graph.schema(node):
            return node.index
        attributes = tuple(sorted(held.SerializeToString() for held in node.proto.attribute))
        return node.body, node.op, self.inputs(node), attributes, tuple(map(bool, node.outputs))

    def name(self, value: str) -> str:
        return self._same.get(value, value)

    def names(self, value: str) -> tuple[str, ...]:
        """All aliases of the value."""
        return self._aliases.get(value, (value,))

    def is_local(self, name: str, node: Node) -> bool:
        """Whether the value is defined in the same graph as `node`, not in an enclosing one."""
        producer = self.graph.producer.get(name)
        return node.parent == (producer and (producer.parent if name in producer.outputs else producer.id))

    def inputs(self, node: Node) -> tuple[str, ...]:
        return tuple(self._same.get(name, name) for name in node.inputs)

    def scalar(self, name: str) -> float | None:
        """The value of a constant with one element."""
        tensor = self.graph.constants.get(name)
        if tensor is None or math.prod(tensor.dims) != 1 or tensor.data_type not in _NUMBERS:
            return None
        return float(numpy_helper.to_array(tensor).item())

    def shape(self, name: str) -> tuple[int | str, ...] | None:
        return self.graph.derived(self._shapes).get(name)

    def knowing(self, shapes: Callable[[Graph], Shapes]) -> "RuntimeView":
        """A copy of the view that uses these shapes instead of the proved ones."""
        view = copy.copy(self)
        view._shapes = shapes
        return view

    def producer(self, name: str, *ops: str) -> Node | None:
        """The node that writes `name`, if it is one of `ops`."""
        node = self.graph.producer.get(name)
        return node if node and node.op in ops else None

    def readers(self, name: str) -> list[Node]:
        return self._readers.get(name, [])

    def is_merged(self, constant: str) -> bool:
        """Whether the constant is so small that it stands for all that equal it, in any subgraph."""
        return constant in self._same

    def is_returned(self, name: str) -> bool:
        return name in self._returned

    def is_private(self, name: str, nodes: Iterable[Node]) -> bool:
        """Whether `nodes` are the value's only consumers, and it is not a graph output."""
        return name not in self._returned and set(self.readers(name)) <= set(nodes)

    def next(self, node: Node | None, *ops: str) -> Node | None:
        """The only consumer of the node's output, if it is one of `ops` and in the same graph."""
        readers = self.readers(node.outputs[0]) if node else []
        if node is None or len(readers) != 1 or node.outputs[0] in self._returned:
            return None
        return readers[0] if readers[0].op in ops and readers[0].body == node.body else None

    def previous(self, node: Node, name: str, *ops: str) -> Node | None:
        """The producer of `name`, if it is one of `ops` and `node` is its only consumer."""
        producer = self.producer(name, *ops)
        return producer if self.next(producer, node.op) is node else None

    def other(self, node: Node, name: str) -> str:
        """Of a node's two inputs, the one that is not `name`."""
        first, second = self.inputs(node)[:2]
        return second if first == name else first

    def with_scalar(self, node: Node | None) -> tuple[str, float] | None:
        """For an Add, a Mul or a Div with a scalar constant: the other input, and the scalar."""
        inputs = self.inputs(node) if node else ()
        for at in (1, 0)[: len(inputs) - bool(node and node.op == "Div")]:
            if (number := self.scalar(inputs[at])) is not None:
                return inputs[1 - at], number
        return None

    def bias_before(self, name: str, readers: Iterable[Node]) -> Node | None:
        """The bias Add that produces `name`, if `readers` are its only consumers."""
        add = self.producer(name, "Add")
        vectors = [given for given in self.inputs(add) if len(self.shape(given) or ()) == 1] if add else []
        return add if len(vectors) == 1 and self.is_private(name, readers) else None

    def indexes(self, *nodes: Node | None) -> tuple[int, ...]:
        """The indexes of `nodes`, of their duplicates, and of the no-ops between them."""
        found = {index for node in nodes if node for index in (node.index, *self._twins.get(node.index, ()))}
        written = {name for node in nodes if node for name in node.outputs}
        names = [name for index in found for name in self.graph.nodes[index].inputs]
        for name in names:
            producer = self.graph.producer.get(name)
            if producer and self.name(name) in written and producer.index not in found:
                found.add(producer.index)
                names += producer.inputs
        return tuple(sorted(found))


def reduces_last_axis(view: RuntimeView, node: Node) -> bool:
    """Whether a ReduceMean works on the last axis alone."""
    axes = walk.attribute(node.proto, "axes") or [view.scalar(name) for name in view.inputs(node)[1:]]
    return axes == [-1] or (len(axes) == 1 and axes == [len(view.shape(node.inputs[0]) or ()) - 1])
