"""Gives the nodes of a mixed model their integer weights, after the Casts are placed.

A MatMul or a Gemm becomes a MatMulNBits, and a Gather a GatherBlockQuantized. Each keeps its name and its compute type.
The weights stay references, with a recipe that rounds them as they are read.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..model import recipes, walk
from ..model.weights import Weights
from ..plan.integers import Stored
from ..targets import CUDA, Target
from ..targets.lowtype import CODES

_DOMAIN = "com.microsoft"
# onnxruntime 1.23's CUDA kernel silently misreads a quantised table. This IR version makes it refuse the file.
_IR_FOR_TABLES_ON_CUDA = 12


def quantise(model: onnx.ModelProto, layers: Mapping[str, Stored], weights: Weights, target: Target) -> None:
    """Edits `model` in place. `layers` are by node name."""
    writer, floats = _Writer(model, weights, target.accuracy_level or 0), list[str]()
    for graph in walk.graphs(model.graph):
        for at in reversed([at for at, node in enumerate(graph.node) if node.name in layers]):
            node = graph.node[at]
            floats.append(node.input[0 if node.op_type == "Gather" else 1])
            for offset, added in enumerate(writer.rewrite(node, layers[node.name])):
                graph.node.insert(at + offset + 1, added)
    for at, view in enumerate(writer.views):
        model.graph.node.insert(at, view)
    _drop_unread(model, floats)
    if writer.views and target is CUDA:
        model.ir_version = max(model.ir_version, _IR_FOR_TABLES_ON_CUDA)
    if all(opset.domain != _DOMAIN for opset in model.opset_import):
        model.opset_import.add(domain=_DOMAIN, version=1)


class _Writer:
    """Tensors go in the main graph, and equal ones are added once, so all branches and tied layers share them."""

    def __init__(self, model: onnx.ModelProto, weights: Weights, accuracy_level: int) -> None:
        self._graph, self._weights, self._accuracy_level = model.graph, weights, accuracy_level
        self._names, self._known = walk.Names.of(model.graph), dict[Hashable, str]()
        self.views: list[NodeProto] = []

    def rewrite(self, node: NodeProto, layer: Stored) -> list[NodeProto]:
        """Changes `node` in place, and returns the nodes that must follow it."""
        codes, *others = (self._tensor(layer, part, key) for part, key, _ in layer.parts())
        settings, (first, second, *bias) = {"bits": layer.scheme.bits, "block_size": layer.scheme.block}, node.input
        if layer.matrix.is_table:
            node.op_type, node.input[:] = "GatherBlockQuantized", [self._as_rows(codes, layer), second, *others]
            settings |= {"gather_axis": 0, "quantize_axis": 1}
        else:
            node.op_type, node.input[:] = "MatMulNBits", [first, codes, *others]
            settings |= {"K": layer.matrix.terms, "N": layer.matrix.rows}
            settings |= {"accuracy_level": self._accuracy_level} if self._accuracy_level else {}
        node.domain = _DOMAIN
        walk.replace(node.attribute, (helper.make_attribute(*pair) for pair in sorted(settings.items())))
        if not any(bias):
            return []
        # Only some providers take a bias as an input, and those fuse this Add themselves.
        result, node.output[0] = node.output[0], self._names.fresh(f"{node.name}_product")
        return [helper.make_node("Add", [node.output[0], *bias], [result], self._names.fresh(f"{node.name}_bias"))]

    def _tensor(self, layer: Stored, part: str, key: Hashable) -> str:
        if key not in self._known:
            recipe: recipes.Recipe = recipes.Quantise(layer.content.recipe, layer.content.by_row, layer.scheme, part)
            if part == "scales" and layer.content.factor != 1:
                recipe = recipes.Scale(recipe, layer.content.factor)
            if part == "scales" and layer.precision != "fp32":
                recipe = recipes.Cast(recipe, CODES[layer.precision])
            name = self._known[key] = self._names.fresh(f"{layer.matrix.name}_int{layer.scheme.bits}_{part}")
            self._graph.initializer.append(self._weights.store(TensorProto(name=name), recipe))
        return self._known[key]

    def _as_rows(self, codes: str, layer: Stored) -> str:
        """MatMulNBits wants an axis of blocks and a lookup does not. The runtime folds this Reshape as it loads."""
        if codes not in self._known:
            shape, rows = (self._names.fresh(f"{codes}_{what}") for what in ("shape", "rows"))
            self._graph.initializer.append(numpy_helper.from_array(np.array([layer.matrix.rows, -1], np.int64), shape))
            self.views.append(helper.make_node("Reshape", [codes, shape], [rows], self._names.fresh(f"{rows}_view")))
            self._known[codes] = rows
        return self._known[codes]


def _drop_unread(model: onnx.ModelProto, names: Iterable[str]) -> None:
    """Removes those of these values that nothing reads any more, with the Casts, views and constants behind them."""
    graphs = list(walk.graphs(model.graph))
    reads = Counter(name for graph in graphs for node in graph.node for name in node.input)
    reads.update(value.name for graph in graphs for value in graph.output)
    sources = {node.output[0]: node.input for graph in graphs for node in graph.node if node.output}
    gone, stack = set[str](), list(names)
    while stack:
        if not reads[name := stack.pop()] and name not in gone:
            gone.add(name)
            reads.subtract(sources.get(name, ()))
            stack += sources.get(name, ())
    for graph in reversed(graphs):
        for field in (graph.initializer, graph.value_info):
            for at in reversed([at for at, item in enumerate(field) if item.name in gone]):
                del field[at]
        for at in reversed([at for at, node in enumerate(graph.node) if node.output and node.output[0] in gone]):
            del graph.node[at]
