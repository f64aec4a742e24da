"""Rewrites a weightless graph so that a given set of nodes computes in the low type.

- A value keeps its name in the type that it is written in, and has at most one Cast, right after its writer.
  The model's outputs keep their names in the interface's type instead.
- A constant is stored in each type that is read, and is never cast at run time.
- Annotations are dropped, stale ones with them, except those that only the file can know.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from ..model import walk, wire
from ..model.graph import Graph, Node
from ..model.weights import narrow
from ..plan.flow import FIXED, INTERFACE, low_ends
from ..plan.resolve import Rules


def mix(rules: Rules, low: Collection[int], io_low: bool) -> onnx.ModelProto:
    model = walk.copy_of(rules.graph.proto)
    rewriter = _Rewriter(rules, low_ends(low, io_low))
    rewriter.rewrite(model.graph, None)
    if rewriter.cast_count and "" not in rules.graph.opsets:
        model.opset_import.add(domain="", version=13)
    return model


class _Rewriter:
    def __init__(self, rules: Rules, ends: set[int]) -> None:
        self.graph, self.wiring, self.low, self.ends = rules.graph, rules.wiring, rules.low, ends
        self.names = walk.Names(self.graph.derived(_all_names))
        self.cast_count = 0
        self.forms: dict[str, dict[bool, str]] = {}  # A value's name in the low type (True) and in fp32 (False).

    def written_low(self, name: str) -> bool:
        return self.wiring.writer.get(name, FIXED) in self.ends

    def declare(self, name: str, written_low: bool | None) -> dict[bool, str]:
        """Name each form of `name` that is needed, the written one first. A constant is written as it is read."""
        wanted = {taker in self.ends for taker in self.wiring.takers.get(name, ())}
        first = wanted == {True} if written_low is None else written_low
        keeps = INTERFACE in self.ends if name in self.graph.outputs else first
        self.forms[name] = {
            is_low: name if is_low == keeps else self.names.fresh(f"{name}_{self.low.name if is_low else 'fp32'}")
            for is_low in (first, *(wanted - {first}))
        }
        return self.forms[name]

    def casts(self, name: str) -> list[NodeProto]:
        (_, source), *others = self.declare(name, self.written_low(name)).items()
        self.cast_count += len(others)
        return [
            onnx.helper.make_node("Cast", [source], [target], self.names.fresh(f"{target}_cast"), to=self._code(is_low))
            for is_low, target in others
        ]

    def _code(self, is_low: bool) -> int:
        return self.low.code if is_low else TensorProto.FLOAT

    def rewrite(self, graph: GraphProto, owner: Node | None) -> None:
        is_fp32 = self.graph.is_fp32
        boundary_low = (owner.index if owner else INTERFACE) in self.ends
        nodes: list[NodeProto] = []
        for value in graph.input:
            if is_fp32(value.name):
                nodes += self.casts(value.name)
                value.type.tensor_type.elem_type = self._code(boundary_low)
        fed = {value.name for value in graph.input}
        for tensor in list(graph.initializer):
            if tensor.name in fed and is_fp32(tensor.name):
                self._store(tensor, boundary_low)
            elif is_fp32(tensor.name):
                (is_low, name), *others = self.declare(tensor.name, None).items()
                for other_low, other_name in others:
                    copy = graph.initializer.add()
                    copy.CopyFrom(tensor)
                    self._store(copy, other_low).name = other_name
                self._store(tensor, is_low).name = name
        for proto in graph.node:
            node = self.graph.nodes[self.graph.index_of[proto.name]]
            if node.index not in self.wiring.lowerings and node.reads == node.inputs:
                nodes.append(proto)
            elif node.index in self.wiring.constants:
                nodes += self._constant(proto)
            else:
                nodes += self._node(proto, node)
        written = {name for proto in nodes for name in proto.output}
        for value in graph.output:
            if is_fp32(value.name):
                name = self.forms[value.name][boundary_low]
                if owner and name not in written and name not in fed:  # A body must write what it returns.
                    value.name = self.names.fresh(f"{name}_returned")
                    nodes.append(onnx.helper.make_node("Identity", [name], [value.name], self.names.fresh(value.name)))
                else:
                    value.name = name
                value.type.tensor_type.elem_type = self._code(boundary_low)
        walk.replace(graph.node, nodes)
        walk.replace(graph.value_info, [value for value in graph.value_info if self._only_file_knows(value.name)])
        for value in graph.value_info:
            if value.name in self.forms:
                value.name = next(iter(self.forms[value.name].values()))

    def _only_file_knows(self, name: str) -> bool:
        node = self.graph.producer.get(name)
        return node is not None and self.graph.schema(node) is None

    def _node(self, proto: NodeProto, node: Node) -> list[NodeProto]:
        lowering = self.wiring.lowerings[node.index] if node.index in self.ends else None
        for at, name in enumerate(node.inputs):
            if name in self.forms:
                proto.input[at] = self.forms[name][lowering is not None and at in lowering.reads]
        if lowering and lowering.type_attribute == "value":
            value = walk.attribute(proto, "value") or numpy_helper.from_array(np.zeros(1, np.float32))
            walk.set_attribute(proto, "value", self._store(value, True))
        elif lowering and lowering.type_attribute:
            walk.set_attribute(proto, lowering.type_attribute, self.low.code)
        for body in walk.bodies(proto):
            self.rewrite(body, node)
        nodes = [proto]
        for at, name in enumerate(node.outputs):
            if self.graph.is_fp32(name):
                nodes += self.casts(name)
                proto.output[at] = self.forms[name][self.written_low(name)]
        return nodes

    def _constant(self, proto: NodeProto) -> list[NodeProto]:
        nodes: list[NodeProto] = []
        for is_low, name in self.declare(proto.output[0], None).items():
            copy = NodeProto()
            copy.CopyFrom(proto)
            copy.output[0] = name
            if nodes:
                copy.name = self.names.fresh(f"{proto.name}_{self.low.name}")
            self._store(copy.attribute[0].t, is_low)
            nodes.append(copy)
        return nodes

    def _store(self, tensor: TensorProto, is_low: bool) -> TensorProto:
        if is_low:
            if wire.key_of(tensor) is None:
                tensor.raw_data = narrow(numpy_helper.to_array(tensor), self.low.code).tobytes()
                tensor.ClearField("float_data")
            tensor.data_type = self.low.code
        return tensor


def _all_names(graph: Graph) -> frozenset[str]:
    stored = (tensor.name for inner in walk.graphs(graph.proto.graph) for tensor in inner.initializer)
    return frozenset((*graph.index_of, *graph.producer, *graph.inputs, *stored))
