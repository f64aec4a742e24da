"""The graph as patterns read it: without no-ops and duplicates, and with exact shapes."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping

import numpy as np
from onnx import TensorProto

from ...model.graph import Graph, Node
from ...model.shapes import symbolic_shapes
from ...model.shapes.dims import Dim, Dims
from ...model.shapes.infer import Assumptions
from ...model.shapes.rules import Tensor
from ...regions.view import RuntimeView
from .fusion import Unfusable

_KEEP_A_NUMBER = ("Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze")
_ARITHMETIC: dict[str, Callable[..., np.float32]] = {
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Neg": np.negative,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
}
_MASKING = ("Add", "Sub", "Where")
_ON_SCORES = (*_MASKING, "Mul", "Div", "Max", "Reshape")
_MOST_STEPS = 12  # Between attention's first product and its Softmax.


class _View(RuntimeView):
    """It also sees through a Slice, an Expand or a Reshape that is proved to keep its input as it is."""

    def __init__(self, graph: Graph, known: Mapping[str, Tensor]) -> None:
        self._known = known
        super().__init__(graph)

    def _passes_on(self, node: Node) -> str | None:
        if node.op in ("Slice", "Expand", "Reshape"):
            before, after = (self._known.get(name, Tensor(None)).dims for name in (node.inputs[0], node.outputs[0]))
            steps = self._known.get(node.inputs[4], Tensor(None)).values if any(node.inputs[4:]) else (1,)
            if before is not None and before == after and steps and set(steps) == {1}:
                return self.name(node.inputs[0])
        return super()._passes_on(node)


class Source:
    """Values go by their canonical names, as in `RuntimeView`."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.view = graph, graph.derived(RuntimeView)
        paths = self._score_paths().values()
        masked = tuple((node.outputs[0], scores) for path in paths for node, scores in path if node.op in _MASKING)
        shapes = graph.derived(symbolic_shapes, Assumptions(bool(paths), masked))
        self._known, self.symbols = shapes.known, shapes.symbols
        self.view = _View(graph, self._known) if paths else self.view
        self.score_paths = self._score_paths()
        self.only_measured: set[int] = set()  # Nodes whose results are needed only for their shapes.
        for node in reversed(self.view.nodes):
            if all(graph.is_fp32(name) and self.is_private(name, ()) for name in node.outputs):
                self.only_measured.add(node.index)

    def _score_paths(self) -> dict[Node, list[tuple[Node, str]]]:
        """For each Softmax, the nodes from a product of two activations up to it, each with its input on that path."""
        return {
            node: path
            for node in self.view.nodes
            if node.op == "Softmax" and self.graph.is_fp32(node.outputs[0])
            if (path := self._from_product(node, self.view.inputs(node)[0], _MOST_STEPS))
        }

    def _from_product(self, reader: Node, name: str, steps: int) -> list[tuple[Node, str]]:
        node = self.producer(name, reader, "MatMul", *_ON_SCORES)
        if node and node.op == "MatMul":
            return [(node, "")] if self.view.constant.isdisjoint(self.view.inputs(node)) else []
        for given in self.view.inputs(node)[: 1 if node.op in ("Sub", "Div") else None] if node and steps else ():
            if node and self.graph.is_fp32(given) and (path := self._from_product(node, given, steps - 1)):
                return [*path, (node, given)]
        return []

    def shape(self, name: str) -> Dims | None:
        return self._known[name].dims if name in self._known else None

    def dims(self, name: str) -> Dims:
        if (dims := self.shape(name)) is None:
            raise Unfusable(f"the rank of '{name}' cannot be proved")
        return dims

    def elements(self, name: str) -> tuple[Dim, ...] | None:
        """The elements of an integer scalar or short vector, if all are known."""
        values = self._known[name].values if name in self._known else None
        found = tuple(value for value in values or () if value is not None)
        return found if values and len(found) == len(values) else None

    def integers(self, name: str) -> list[int] | None:
        """The same, if they never vary."""
        elements = self.elements(name) or ()
        found = [element for element in elements if isinstance(element, int)]
        return found if found and len(found) == len(elements) else None

    def number(self, name: str) -> float | None:
        """A single element that never varies, also one that is computed from a fixed axis, such as 1/√size."""
        if (integers := self.integers(name)) and len(integers) == 1:
            return float(integers[0])
        if (stored := self.view.scalar(name)) is not None:
            return stored
        node = self.view.producer(name, *_KEEP_A_NUMBER, *_ARITHMETIC)
        if node is None or not self.graph.is_fp32(name) or any(dim != 1 for dim in self.shape(name) or ()):
            return None
        operands = [self.number(given) for given in self.view.inputs(node)[: 1 if node.op in _KEEP_A_NUMBER else None]]
        if None in operands:
            return None
        with np.errstate(all="ignore"):
            return float(_ARITHMETIC.get(node.op, np.float32)(*np.float32(operands)))  # type: ignore[arg-type, misc]

    def scaled(self, node: Node) -> tuple[str, float] | None:
        """For a Mul or a Div by a positive number: the other input, and the factor."""
        inputs = self.view.inputs(node)
        for at in {"Mul": (1, 0), "Div": (1,)}.get(node.op, ()):
            number = self.number(inputs[at])
            if number and 0 < number < math.inf and self.shape(inputs[1 - at]) == self.shape(node.outputs[0]):
                return inputs[1 - at], 1 / number if node.op == "Div" else number
        return None

    def weight(self, name: str, *shapes: tuple[int, ...]) -> TensorProto | None:
        """The stored fp32 constant of that name, if it has one of `shapes` or none is given."""
        tensor = self.graph.constants.get(name)
        fits = tensor is not None and self.graph.is_fp32(name) and (not shapes or tuple(tensor.dims) in shapes)
        return tensor if fits else None

    def producer(self, name: str, reader: Node, *ops: str) -> Node | None:
        """The node that writes `name`, if it is one of `ops` and in the same graph as `reader`."""
        node = self.view.producer(name, *ops)
        return node if node and node.body == reader.body else None

    def uses(self, name: str) -> list[Node]:
        """The nodes that read the value's elements, and not just its shape."""
        return [node for node in self.view.readers(name) if node.op != "Shape" and node.index not in self.only_measured]

    def is_private(self, name: str, nodes: Collection[Node]) -> bool:
        return not self.view.is_returned(name) and all(node in nodes for node in self.uses(name))

    def next(self, node: Node, *ops: str) -> Node | None:
        """The only node that uses this one's result, if it is one of `ops` and in the same graph."""
        uses = self.uses(node.outputs[0])
        is_next = uses and self.is_private(node.outputs[0], uses[:1]) and uses[0].body == node.body
        return uses[0] if is_next and uses[0].op in ops else None

    def only_for(self, nodes: Iterable[Node], readers: Iterable[Node]) -> list[Node]:
        """Those of `nodes` whose results go nowhere but, through one another, to `readers`."""
        found = dict.fromkeys(readers, False)
        for node in sorted(set(nodes), key=lambda node: -node.index):
            if all(self.is_private(name, found) for name in node.outputs):
                found.setdefault(node, True)
        return [node for node, is_new in found.items() if is_new]
