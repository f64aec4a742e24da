"""An estimate of what a plan costs to run: the kernels left after fusion, their launches, bytes and arithmetic.

It ranks plans, and is never shown as a latency. The unit of cost is one byte moved.

A fused op counts as one kernel, though it may make several launches. The runtime's reordering of Transposes is not
modelled.
"""

import functools
import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from onnx import TensorProto

from ...model import blockwise, walk
from ...model.elements import numpy_type
from ...model.graph import CONTROL_FLOW, Graph, Node
from ...model.shapes import Sizes
from ...model.types import element_type
from ...regions.region import Region
from ...regions.view import RuntimeView
from ...targets.lowtype import BYTES, Precision, is_low
from ...targets.op_table import LOOKUPS, PRODUCTS
from .assignment import Assignment
from .fusion import fused_nodes, norm_input, swallowed_casts, swallows_casts
from .wiring import End, Wiring

_CAST_BYTES = 4 + 2
# Little of an embedding table is read, but its size matters: this many stored bytes cost as much as one byte moved.
_STORED_PER_MOVED = 16
_TIE_BREAK = 1 << 16  # Far less than a launch. Between otherwise equal plans, it favours more low MatMuls.
# Launches would dominate a small model on small inputs. Assume that it is batched, so that they cost at most this
# share.
_MOST_FOR_LAUNCHES = 0.25
_TWO_TO_A_BYTE = (TensorProto.INT4, TensorProto.UINT4, TensorProto.FLOAT4E2M1)
_NO_KERNEL = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape", "Size", *CONTROL_FLOW}
_FILLS = ("Range", "ConstantOfShape", "Expand", "Tile")  # They make a large tensor out of a few numbers.


class Workload(NamedTuple):
    kernels: int = 0
    traffic: float = 0  # The bytes that they read and write.
    rest: float = 0  # The cost of their arithmetic, and of storing tables.


def _total(parts: Iterable[Workload]) -> Workload:
    return Workload(*map(sum, zip(Workload(), *parts)))


def _launching(graph: Graph) -> frozenset[int]:
    """The nodes that would be GPU kernels if nothing were fused."""
    view, found = graph.derived(RuntimeView), set()
    on_host: set[str] = set()  # The runtime does shape arithmetic on the CPU.
    folded = set(view.constant)  # And it knows how long a shape is, so it folds what depends only on that.
    for node in view.nodes:
        reads = [view.name(name) for name in node.reads if name]  # With those that an If's branches read.
        inputs = [name for name in reads if name not in folded]
        follows = not inputs and not view.constant.issuperset(reads)
        if follows or (node.op == "Shape" and on_host.issuperset(inputs)):
            folded.update(node.outputs)
        elif node.op in ("Shape", "Size") or (on_host.issuperset(inputs) and node.op not in _FILLS and inputs):
            on_host.update(node.outputs)
        elif node.op not in _NO_KERNEL and node.outputs[0] not in folded:
            folds = node.op == "BatchNormalization" and view.previous(node, inputs[0], "Conv")
            if not folds and not (node.op == "Transpose" and view.next(node, "Transpose")):
                found.add(node.index)
    return frozenset(found)


class _TrackedTypes(dict[End, Precision]):
    """A view of an assignment's types that records which of them were read."""

    def __init__(self, assignment: Assignment) -> None:
        self._type_of = assignment.type_of

    def __missing__(self, end: End) -> Precision:
        return self.setdefault(end, self._type_of(end))

    def __contains__(self, end: object) -> bool:
        return True

    def get(self, end: End, default: object = None) -> Precision:
        return self[end]


class Costs:
    def __init__(self, wiring: Wiring, regions: Sequence[Region], sizes: Sizes, blocks: Mapping[int, int]) -> None:
        """`blocks` has the number of blocks that a layer is summed in when it is low."""
        graph = self._graph = wiring.graph
        self._wiring, self._regions, self._view = wiring, regions, graph.derived(RuntimeView)
        self._shapes = {name: tuple(tensor.dims) for name, tensor in graph.constants.items()} | dict(sizes)
        for node in graph.nodes:
            self._guess_shapes(node)
        self._launching, self._blocks = graph.derived(_launching), blocks
        # Layers that read the same value share its Transpose, which is counted for one of them.
        self._transposing = set({self._view.inputs(graph.nodes[index])[0]: index for index in blocks}.values())
        self.operations = {index: self._operations(graph.nodes[index]) for index in self._launching}
        self._region_of = {index: region for region in regions for index in region.nodes}
        self._norms_on: dict[str, list[Region]] = {}
        for region in filter(swallows_casts, regions):
            for name in region.input_names:
                self._norms_on.setdefault(name, []).append(region)
        self._plain = sorted(self._launching - self._region_of.keys())
        self._changes: dict[Hashable, tuple[dict[End, Precision], float]] = {}
        self._kernel = functools.cache(self._kernel_work)
        self.fp32 = self.work(Assignment(wiring, {}))
        average = (self.fp32.traffic + self.fp32.rest) / (self.fp32.kernels or 1)
        self.launch = min(wiring.target.launch_bytes, _MOST_FOR_LAUNCHES * average)

    def price(self, work: Workload) -> float:
        return work.kernels * self.launch + work.traffic + work.rest

    def work(self, assignment: Assignment) -> Workload:
        """The work of one inference. Each If branch and each loop body counts once."""
        return self._work(assignment, self._plain, self._regions, assignment.casts)

    def change(self, assignment: Assignment, nodes: Collection[int]) -> float:
        """The change in cost, relative to fp32's, if each of `nodes` switched between fp32 and low.

        A search asks this of the same nodes many times, so the answer is cached until a type that it read changes.
        """
        key = tuple(nodes), assignment.wiring, frozenset(assignment.weight_types.items())
        read, found = self._changes.get(key, (None, 0.0))
        if read is None or any(assignment.type_of(end) != precision for end, precision in read.items()):
            read = _TrackedTypes(assignment)
            found = self._change(Assignment(assignment.wiring, read, assignment.weight_types), nodes)
            self._changes[key] = dict(read), found
        return found

    def _change(self, assignment: Assignment, nodes: Collection[int]) -> float:
        values = {name for index in nodes for name in self._graph.nodes[index].reads + self._graph.nodes[index].writes}
        regions = {self._region_of[index] for index in nodes if index in self._region_of}
        regions.update(region for name in values for region in self._norms_on.get(name, ()))
        regions.update(
            self._region_of[reader.index]
            for index in nodes
            for name in self._graph.nodes[index].outputs
            for reader in self._graph.readers.get(name, ())
            if reader.index in self._region_of
        )
        plain = [index for index in nodes if index in self._launching and index not in self._region_of]
        before, after = (self._work(one, plain, regions, values) for one in (assignment, assignment.flipped(nodes)))
        return (self.price(after) - self.price(before)) / (self.price(self.fp32) or 1)

    def saving(self, index: int) -> float:
        """The cost that one node saves by going low, ignoring Casts and fusions."""
        if index not in self._launching:
            return 0
        return self.price(self._kernel((index,), "fp32")) - self.price(self._kernel((index,), self._wiring.low.name))

    def storage_saving(self, assignment: Assignment, index: int) -> float:
        """The bytes of file that a node saves by having its weights in a narrower type than it computes in."""
        wide, names = BYTES[assignment.type_of(index)], assignment.narrowed_weights(index)
        return sum((wide - BYTES[assignment.weight_types[name]]) * self._elements(name) for name in names)

    def cast(self, name: str) -> Workload:
        """The work of casting a value. A constant's Cast is free, since the runtime folds it on loading."""
        return (
            Workload()
            if self._view.name(name) in self._view.constant
            else Workload(1, _CAST_BYTES * self._elements(name))
        )

    def _work(
        self, assignment: Assignment, plain: Iterable[int], regions: Iterable[Region], values: Iterable[str]
    ) -> Workload:
        parts = [self._kernel((index,), assignment.type_of(index)) for index in plain]
        parts += [self.cast(name) for name in values for _ in assignment.cast_to(name)]
        for region in regions:
            fused = fused_nodes(assignment, region)
            apart = (index for index in region.nodes if index not in fused and index in self._launching)
            parts += [self._kernel((index,), assignment.type_of(index)) for index in apart]
            if not self._launching.isdisjoint(fused):
                precision = assignment.type_of(region.members[0])
                parts.append(self._kernel(fused, precision))
                if swallows_casts(region):  # The kernel reads its input in the type that it comes in.
                    wider = BYTES[norm_input(assignment, region)] - BYTES[precision]
                    parts.append(Workload(0, wider * self._elements(region.input)))
            swallowed = (self.cast(name) for name in swallowed_casts(assignment, region) if assignment.cast_to(name))
            parts += [Workload(-cast.kernels, -cast.traffic) for cast in swallowed]
        return _total(parts)

    def _kernel_work(self, indexes: tuple[int, ...], precision: Precision) -> Workload:
        """The work of these nodes as one fused kernel, whose intermediate values cause no memory traffic."""
        graph, target, low = self._graph, self._wiring.target, is_low(precision)
        nodes = [graph.nodes[index] for index in indexes if index in self._launching]
        read = [name for node in nodes for name in self._view.inputs(node) if name]
        written = {name for node in nodes for name in node.outputs if name}
        moved = [*read, *written] if len(nodes) == 1 else list(written.symmetric_difference(read))
        stored = 0.0
        if nodes[0].op in LOOKUPS or nodes[0].op == "Slice":  # It reads no more than it writes.
            moved = list(written) * 2
            table = [nodes[0].inputs[0], *(nodes[0].inputs[2:] if nodes[0].op == blockwise.LOOKUP else ())]
            stored = sum(self._bytes(name, precision) for name in table if name in graph.constants) / _STORED_PER_MOVED
        rate = target.low_operations if low else target.fp32_operations
        arithmetic = sum(self.operations[node.index] for node in nodes) / rate
        tie = 0 if low else _TIE_BREAK * sum(node.op in PRODUCTS for node in nodes)
        work = Workload(1, sum(self._bytes(name, precision) for name in moved), arithmetic + stored + tie)
        split = [node for node in nodes if low and node.index in self._blocks]
        return _total([work, *(self._for_blocks(node, precision, is_fused=len(nodes) > 1) for node in split)])

    def _for_blocks(self, node: Node, precision: Precision, *, is_fused: bool) -> Workload:
        """What summing in blocks adds: a Transpose, a ReduceSum of partial results, and the Add of a fused bias."""
        read, written = (self._bytes(name, precision) for name in (node.inputs[0], node.outputs[0]))
        transposes, adds = node.index in self._transposing, is_fused or any(node.inputs[2:])
        return Workload(1 + transposes + adds, 2 * (transposes * read + (self._blocks[node.index] + adds) * written))

    def _bytes(self, name: str, precision: Precision) -> int:
        code = element_type(self._graph.types.get(name))
        width = BYTES[precision] if self._graph.is_fp32(name) else numpy_type(code).itemsize if code else 4
        return width * self._elements(name) // (2 if code in _TWO_TO_A_BYTE else 1)

    def _elements(self, name: str) -> int:
        return math.prod(self._shapes.get(name, ())) if name else 0

    def _guess_shapes(self, node: Node) -> None:
        """Guess the output shapes that inference did not give, from the largest input and the node's weight."""
        graph = self._graph
        for output in node.outputs:
            if output in self._shapes:
                continue
            inputs = [name for name in node.inputs if graph.is_fp32(name) and name not in graph.constants]
            shape = self._shapes.get(max(inputs, key=self._elements, default=""), ())
            weight = self._shapes[node.inputs[1]] if node.heavy and node.inputs[1] in graph.constants else ()
            if node.op == blockwise.PRODUCT:
                shape = (*shape[:-1], walk.attribute(node.proto, "N", 1))
            elif len(weight) > 2 and node.op != "MatMul":
                stride, places = math.prod(walk.attribute(node.proto, "strides", ())), math.prod(shape[2:] or [64])
                shape = (1, weight[0], -(-places // stride)) if node.op == "Conv" else (1, weight[1], places * stride)
            elif weight:
                shape = shape[:-1] + (weight[:1] if walk.attribute(node.proto, "transB") else weight[-1:])
            self._shapes[output] = shape

    def _operations(self, node: Node) -> float:
        produced = sum(map(self._elements, node.outputs))
        if node.op not in PRODUCTS or len(node.inputs) < 2:
            return produced
        if node.op == blockwise.PRODUCT:
            return 2 * produced * int(walk.attribute(node.proto, "K", 1))
        first, second = (self._shapes.get(name) or (1,) for name in node.inputs[:2])
        if node.op == "ConvTranspose":
            return 2 * math.prod(first) * math.prod(second[1:])
        if node.op_type.endswith("Conv"):
            return 2 * produced * math.prod(second[1:])
        return 2 * produced * first[0 if walk.attribute(node.proto, "transA") else -1]
