"""An estimate of what a plan costs to run, for ranking plans. It is never shown as a latency.

The unit is one byte moved. A node costs its bytes and its arithmetic, and a Cast the bytes that it reads and writes.
"""

import math
from collections.abc import Collection, Mapping

from ..model import walk
from ..model.graph import Graph, Node
from ..model.shapes import typical_shapes
from ..targets.op_table import LOOKUPS, PRODUCTS, SHAPE_READERS
from .flow import FIXED, Wiring, low_ends

# Operations that a GPU of the T4's or the A10's class does while it moves one byte.
_FP32_OPS, _LOW_OPS = 30, 150
_CAST_BYTES = 4 + 2
_STORED_PER_MOVED = 16  # An embedding table is hardly read, but its size in memory and on disk counts for something.
# Far less than a kernel launch. Where cost cannot tell two plans apart, the one with more products low wins.
_TIE_BREAK = 1 << 14
_FREE = {"Constant", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "If", "Loop", "Scan", *SHAPE_READERS}
Shapes = Mapping[str, tuple[int, ...]]


class Costs:
    def __init__(self, wiring: Wiring, measured: Shapes) -> None:
        graph = wiring.graph
        self._wiring = wiring
        self._shapes = {name: tuple(tensor.dims) for name, tensor in graph.constants.items()} | dict(measured)
        if not measured or any(node.parent for node in graph.nodes):
            self._shapes = graph.derived(typical_shapes) | self._shapes
        self.operations: dict[int, float] = {}
        self.fp32: dict[int, float] = {}
        self.saving: dict[int, float] = {}  # By going low, Casts aside.
        for index, lowering in wiring.lowerings.items():
            node = graph.nodes[index]
            self._guess_shapes(graph, node)
            free = node.op in _FREE
            operations = self.operations[index] = 0 if free else self._operations(node)
            moved = 0 if free else sum(self._elements(name) for name in node.reads + node.writes if graph.is_fp32(name))
            if node.op in LOOKUPS or node.op == "Slice":
                table = self._elements(node.inputs[0]) if node.inputs[0] in graph.constants else 0
                moved = 2 * self._elements(node.outputs[0]) + table // _STORED_PER_MOVED
            tie = _TIE_BREAK * (node.op in PRODUCTS)
            self.fp32[index] = 4 * moved + operations / _FP32_OPS + tie
            self.saving[index] = 0 if lowering.refusal else self.fp32[index] - 2 * moved - operations / _LOW_OPS
        self.baseline = sum(self.fp32.values()) or 1.0

    def _guess_shapes(self, graph: Graph, node: Node) -> None:
        """Where inference gave up, a result is as large as the largest activation that went in, or as a weight says."""
        for output in node.outputs:
            if output in self._shapes:
                continue
            inputs = [name for name in node.inputs if graph.is_fp32(name) and name not in graph.constants]
            shape = self._shapes.get(max(inputs, key=self._elements, default=""), ())
            weight = self._shapes[node.inputs[1]] if node.heavy and node.inputs[1] in graph.constants else ()
            if len(weight) > 2 and node.op != "MatMul":
                stride, places = math.prod(walk.attribute(node.proto, "strides", ())), math.prod(shape[2:] or [64])
                shape = (1, weight[0], -(-places // stride)) if node.op == "Conv" else (1, weight[1], places * stride)
            elif weight:
                shape = shape[:-1] + (weight[:1] if walk.attribute(node.proto, "transB") else weight[-1:])
            self._shapes[output] = shape

    def _elements(self, name: str) -> int:
        return math.prod(self._shapes.get(name, ())) if name else 0

    def _operations(self, node: Node) -> float:
        produced = sum(map(self._elements, node.outputs))
        if node.op not in PRODUCTS or len(node.inputs) < 2:
            return produced
        first, second = (self._shapes.get(name) or (1,) for name in node.inputs[:2])
        if node.op == "ConvTranspose":
            return 2 * math.prod(first) * math.prod(second[1:])
        if node.op_type.endswith("Conv"):
            return 2 * produced * math.prod(second[1:])
        return 2 * produced * first[0 if walk.attribute(node.proto, "transA") else -1]

    def total(self, low: Collection[int], io_low: bool) -> float:
        """With fp32 as 1."""
        casts = sum(map(self._elements, cast_values(self._wiring, low, io_low))) * _CAST_BYTES
        return (self.baseline - sum(self.saving[index] for index in low) + casts) / self.baseline

    def change(self, ends: set[int], nodes: Collection[int]) -> float:
        """What it would add to `total` if each of `nodes` changed sides. `ends` is from `low_ends`."""
        graph = self._wiring.graph
        touched = {name for index in nodes for name in graph.nodes[index].reads + graph.nodes[index].writes}

        def casts() -> int:
            return sum(self._elements(name) for name in touched if _is_cast(self._wiring, name, ends))

        work = sum(self.saving[index] if index in ends else -self.saving[index] for index in nodes)
        before = casts()
        ends.symmetric_difference_update(nodes)
        after = casts()
        ends.symmetric_difference_update(nodes)
        return (work + (after - before) * _CAST_BYTES) / self.baseline


def _is_cast(wiring: Wiring, name: str, ends: set[int]) -> bool:
    takers = wiring.takers.get(name)
    if not takers or name in wiring.graph.constants:
        return False
    return not ends.issuperset(takers) if wiring.writer.get(name, FIXED) in ends else not ends.isdisjoint(takers)


def cast_values(wiring: Wiring, low: Collection[int], io_low: bool) -> list[str]:
    """The activations that some reader wants in the other type than they are written in."""
    ends = low_ends(low, io_low)
    return [name for name in wiring.takers if _is_cast(wiring, name, ends)]
