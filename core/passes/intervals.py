"""Interval bounds on the values that switch a mask on and off, such as `1 - attention_mask`."""

import math

from onnx import TensorProto, numpy_helper

from ..model import walk, wire
from ..model.facts import Facts
from ..model.graph import Graph
from ..targets.op_table import MOVES

Interval = tuple[float, float]  # The least and the greatest.
_LONGEST_PATH = 64


def joined(*spans: Interval) -> Interval:
    return min(span[0] for span in spans), max(span[1] for span in spans)


def total(*spans: Interval) -> Interval:
    return sum(span[0] for span in spans), sum(span[1] for span in spans)


def product(first: Interval, second: Interval) -> Interval:
    corners = [a * b for a in first for b in second]
    return min(corners), max(corners)


def _span_of(tensor: TensorProto) -> Interval | None:
    if tensor.data_type == tensor.STRING:
        return None
    values = numpy_helper.to_array(tensor)
    return (float(values.min()), float(values.max())) if values.dtype.kind in "fiu" and values.size else None


class Intervals:
    """Graph inputs are assumed to lie in [0, 1], as an attention mask does.

    Callers check that against measured ranges.
    """

    def __init__(self, graph: Graph, facts: Facts) -> None:
        self.graph, self.facts = graph, facts
        self._known: dict[str, Interval | None] = {}

    def of(self, name: str, depth: int = 0) -> Interval | None:
        """None for a value that is not plain arithmetic on inputs, booleans and constants."""
        if name not in self._known:
            self._known[name] = self._compute(name, depth) if depth < _LONGEST_PATH else None
        return self._known[name]

    def _compute(self, name: str, depth: int) -> Interval | None:
        graph = self.graph
        if graph.types.get(name) == "tensor(bool)" or name in graph.inputs:
            return 0, 1
        if (tensor := graph.constants.get(name)) is not None:
            if wire.key_of(tensor) is not None:  # A large constant, such as a causal mask of ones.
                extent = self.facts.extents.get(name)
                return joined(*((level, level) for level in extent.levels)) if extent and extent.levels else None
            return _span_of(tensor)
        node = graph.producer.get(name)
        if node is None:
            return None
        if node.op == "ConstantOfShape":
            fill = walk.attribute(node.proto, "value")
            return (0, 0) if fill is None else _span_of(fill)
        if node.op in ("Add", "Sub", "Mul", "Concat", "Where", "Max", "Min"):
            data = node.inputs[node.op == "Where" :]
        elif node.op == "Neg" or (node.op in MOVES and node.op != "Pad"):
            data = node.inputs[:1]
        else:
            return None
        spans = [span for given in data if (span := self.of(given, depth + 1)) and math.isfinite(sum(span))]
        if len(spans) < len(data):
            return None
        if node.op in ("Sub", "Neg"):
            spans[-1] = product(spans[-1], (-1, -1))
        if node.op in ("Add", "Sub", "Mul"):
            return product(*spans) if node.op == "Mul" else total(*spans)
        return joined(*spans, *[(0, 0)] * (node.op == "Trilu"))
