"""Sums a wide linear layer in blocks, on a target whose kernels hold the running sum in the low type.

    x [..., M, K] → Reshape, Transpose → [..., B, M, K/B] → MatMul with [B, K/B, N] → [..., B, M, N] → ReduceSum

The rounding error of such a sum grows with the root of its length, so B blocks divide it by √B. The weight keeps its
bytes. The price is two more kernels, however many blocks there are.

The number of terms needs a divisor from 2 to 31. Storing fp16 weights under an fp32 sum would be more exact, but the
runtime widens them as it loads, so that saves no time. `benchmarks/webgpu.py` compares the forms.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper, numpy_helper

from ..model import walk
from ..model.graph import Graph, Node
from ..model.shapes import proved_shapes
from ..regions.view import RuntimeView
from ..targets.target import Target
from .contract import Context, Found, LowPass, Proposal
from .repair import Repair, RepairError

SHORTEST = 64  # Of `longest_sum`.
_BLOCK = 256  # A layer that is split at all gets blocks this short, since their partial sums cost little.
_MOST_BLOCKS = 31  # From 32 on, WebGPU's ReduceSum may first transpose its input, which is one more kernel.
_ADDED = "_blocks_"  # Between a layer's id and the op type, in the id of a node that is added.
_VECTOR = 4  # A MatMul's fast kernel needs a multiple of this many terms.


class _Layer(NamedTuple):
    rank: int  # Of its input.
    blocks: int
    length: int  # Of a block.


def block_counts(graph: Graph, target: Target, longest: int) -> dict[str, int]:
    """By id, the number of equal blocks for each layer whose running sums have more than `longest` steps."""
    found = {}
    for node in graph.nodes:
        if (summation := target.summation(node.proto)) and (terms := _terms(graph, node)):
            counts = [count for count in range(2, _MOST_BLOCKS + 1) if terms % count == 0]
            counts = [count for count in counts if terms // count % _VECTOR == 0] or counts
            count = next((count for count in counts if terms <= min(longest, _BLOCK) * count), max(counts, default=1))
            if summation.most_steps(terms) > max(longest, terms / count):
                found[node.id] = count
    return found


def counts_in(repairs: Iterable[Repair]) -> dict[str, int]:
    """By id, the number of blocks that the repairs give a layer if it is low."""
    return {node: count for repair in repairs for node, count in zip(repair.nodes, repair.blocks)}


def layer_of(node_id: str) -> str:
    """The id of the layer that a node was added for, if this pass added it."""
    return node_id.rpartition(_ADDED)[0]


def _terms(graph: Graph, node: Node) -> int | None:
    """The length of the node's sums, if it is a linear layer: a MatMul or a plain Gemm with a constant matrix."""
    if node.op not in ("MatMul", "Gemm") or not graph.is_fp32(node.inputs[0]) or graph.opsets[""] < 7:
        return None
    factors = {walk.attribute(node.proto, name, 1) for name in ("alpha", "beta")}
    if walk.attribute(node.proto, "transA") or factors != {1}:
        return None
    view, shapes = graph.derived(RuntimeView), graph.derived(proved_shapes).shapes
    data, weight = (shapes.get(name, ()) for name in node.inputs[:2])
    is_constant = [name in view.constant for name in view.inputs(node)[:2]]
    if is_constant != [False, True] or len(data) < 2 or len(weight) != 2 or not all(isinstance(n, int) for n in weight):
        return None
    return int(weight[walk.attribute(node.proto, "transB", 0)])


def _find(context: Context) -> Found:
    counts = context.graph.derived(block_counts, context.target, context.longest_sum)
    reason = (
        f"Each {context.low.name} layer with over {context.longest_sum:,} terms is summed in blocks, because "
        f"{context.target.label} rounds its running sum after every term."
    )
    return Found([Proposal(Repair(PASS.kind, tuple(counts), reason, blocks=tuple(counts.values())))] if counts else [])


def _layers(source: Graph, repair: Repair) -> dict[str, _Layer]:
    if len(repair.nodes) != len(repair.blocks):
        raise RepairError("it needs a number of blocks for each of its nodes")
    found = {}
    for node_id, count in zip(repair.nodes, repair.blocks):
        node = source.nodes[source.index_of[node_id]] if node_id in source.index_of else None
        if not node or not (terms := _terms(source, node)) or count < 2 or terms % count:
            raise RepairError(f"'{node_id}' is not a linear layer that has {count} equal blocks")
        found[node_id] = _Layer(len(source.derived(proved_shapes).shapes[node.inputs[0]]), count, terms // count)
    return found


def _apply(model: onnx.ModelProto, source: Graph, _: Graph, repair: Repair, low: frozenset[str]) -> None:
    layers, writer = source.derived(_layers, repair), _Writer(model)
    for graph in list(walk.graphs(model.graph))[::-1]:  # Inner ones first, since replacing nodes copies their bodies.
        writer.enter(graph)
        for node in graph.node:
            if node.name in low:
                writer.split(node, layers[node.name])
            else:
                writer.nodes.append(node)
        walk.replace(graph.node, writer.nodes)


class _Writer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.opset = next(one.version for one in model.opset_import if not one.domain)
        self.names, graphs = walk.Names.of(model.graph), list(walk.graphs(model.graph))
        self.reads = Counter(name for graph in graphs for node in graph.node for name in node.input)
        self.reads.update(value.name for graph in graphs for value in graph.output)
        self.weights = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}

    def enter(self, graph: GraphProto) -> None:
        self.graph, self.nodes = graph, list[NodeProto]()
        self.in_blocks: dict[tuple[str, int], str] = {}  # Layers that read the same value share its Transpose.

    def split(self, node: NodeProto, layer: _Layer) -> None:
        """The MatMul keeps the node's name, and the last of the new nodes writes its output."""
        (data, weight, *bias), output, axis = node.input, node.output[0], layer.rank - 2
        if (data, layer.blocks) not in self.in_blocks:
            shape = self._integers(node, [0] * (axis + 1) + [layer.blocks, layer.length])
            order = [*range(axis), axis + 1, axis, axis + 2]
            parts = self._op(node, "Reshape", data, shape)
            self.in_blocks[data, layer.blocks] = self._op(node, "Transpose", parts, perm=order)
        result = self._op(node, "MatMul", self.in_blocks[data, layer.blocks], self._weight(node, weight, layer))
        self.nodes[-1].name = node.name
        self.nodes[-1].metadata_props.extend(node.metadata_props)
        if self.opset < 13:
            result = self._op(node, "ReduceSum", result, axes=[axis], keepdims=0)
        else:
            result = self._op(node, "ReduceSum", result, self._integers(node, [axis]), keepdims=0)
        if any(bias):
            self._op(node, "Add", result, *bias)
        self.nodes[-1].output[0] = output

    def _weight(self, node: NodeProto, name: str, layer: _Layer) -> str:
        """One that is shared or transposed gets nodes, which the runtime folds on loading, so it is stored once."""
        if walk.attribute(node, "transB"):
            name = self._op(node, "Transpose", name)
        elif name in self.weights and self.reads[name] == 1:
            self.weights[name].dims[:1] = layer.blocks, layer.length
            return name
        return self._op(node, "Reshape", name, self._integers(node, [layer.blocks, layer.length, -1]))

    def _op(self, node: NodeProto, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self.names.fresh(f"{node.name}{_ADDED}{op_type}")
        self.nodes.append(helper.make_node(op_type, inputs, [self.names.fresh(f"{name}_output")], name, **attributes))
        return self.nodes[-1].output[0]

    def _integers(self, node: NodeProto, values: list[int]) -> str:
        self.graph.initializer.append(
            numpy_helper.from_array(np.array(values, np.int64), self.names.fresh(f"{node.name}_blocks"))
        )
        return self.graph.initializer[-1].name


PASS = LowPass("sum_in_blocks", _find, _layers, _apply)
