"""Rewrites a graph so that each node computes in the type that an assignment gives it, on the weights that it gives it.

- A value keeps its name in the type that it is produced in, and gets one Cast, right after its producer, for each other
  type that it is read in. A graph output instead keeps its name in the type that the model returns.
- A constant is stored in each type that it is read in, and is never cast at run time. One that is stored low for an
  fp32 node has a Cast, which the runtime folds on loading.
"""

from collections import ChainMap
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, numpy_helper

from ..model import walk, wire
from ..model.annotations import annotations, of_custom_ops
from ..model.elements import narrow
from ..model.graph import Graph, Node
from ..passes.pipeline import after_casts
from ..passes.repair import Repair
from ..plan.casts.assignment import Assignment
from ..plan.fusing import exported
from ..plan.integers import stored_matrices
from ..plan.rules import Rules
from ..targets.lowtype import CODES, Precision, is_low
from .quantise import quantise


class MixedGraph(NamedTuple):
    proto: onnx.ModelProto
    casts: dict[str, tuple[str, Precision]]  # By each added Cast's name: the source's value, and the type it goes to.
    assignment: Assignment  # For the graph that it was made from, with its fusions and only the repairs asked for.


def mix(
    rules: Rules,
    assignment: Assignment,
    *,
    shapes: bool = False,
    repairs: tuple[Repair, ...] | None = None,
    fuse: bool = True,
) -> MixedGraph:
    """The mixed model. With `shapes`, as for an export, it has `value_info` and the nodes keep their metadata.

    `repairs` default to those that benefit the assignment's low nodes. Without `fuse`, a plan's fusions are not made.
    """
    repairs = rules.repairs_for(assignment.low_nodes) if repairs is None else repairs
    repaired, annotated = rules.with_repairs(repairs), rules.source.derived(annotations if shapes else of_custom_ops)
    copies = {copy: annotated[name] for copy, name in repaired.copies.items() if name in annotated}
    unfused = assignment.on(repaired.graph)
    assignment = exported(rules, assignment, repairs) if fuse and rules.fusing else unfused
    graph = assignment.wiring.graph
    model = walk.copy_of(graph.proto if shapes else graph.derived(_without_metadata))
    rewriter = _Rewriter(assignment, ChainMap(copies, annotated))
    rewriter.rewrite(model.graph, None)
    if rewriter.added and "" not in graph.opsets:
        model.opset_import.add(domain="", version=13)

    def is_low_in_floats(node: str) -> bool:
        index = repaired.graph.indexes_of(node)[0]
        return unfused.is_low(index) and index not in unfused.integers

    after_casts(model, rules.source, repaired.graph, repairs, is_low_in_floats)
    if layers := {graph.nodes[index].id: one for index, one in stored_matrices(rules, assignment).items()}:
        quantise(model, layers, graph.weights, rules.target)
    return MixedGraph(model, rewriter.added, assignment)


class _Rewriter:
    def __init__(self, assignment: Assignment, annotated: Mapping[str, ValueInfoProto]) -> None:
        self.assignment, self.wiring, self.graph = assignment, assignment.wiring, assignment.wiring.graph
        self.annotated = annotated
        self.names = walk.Names(self.graph.derived(_all_names))
        self.added: dict[str, tuple[str, Precision]] = {}
        self.forms: dict[str, dict[Precision, str]] = {}  # Each value's name in each type that it is needed in.
        self.origins: dict[str, tuple[str, Precision]] = {}  # The inverse of `forms`.
        # The values that a low node or port reads or writes. Nodes that use none of them are left unchanged.
        low = (self.graph.nodes[index] for index in assignment.low_nodes)
        self.touched = assignment.low_ports.union(assignment.weight_types, *(node.reads + node.writes for node in low))

    def declare(self, name: str, types: tuple[Precision, ...]) -> dict[Precision, str]:
        """Name the value's tensor in each of `types`. The first type is the one that it is produced in."""
        keeps = self.assignment.type_of(name) if name in self.graph.outputs else types[0]
        self.forms[name] = {one: name if one == keeps else self.names.fresh(f"{name}_{one}") for one in types}
        self.origins.update((form, (name, one)) for one, form in self.forms[name].items())
        return self.forms[name]

    def stored(self, name: str) -> tuple[dict[Precision, str], list[NodeProto]]:
        """A constant's name in each type that it is stored in, and its Casts."""
        types = self.assignment.stored(name)
        casts = self.casts(name, types)
        return {precision: self.forms[name][precision] for precision in types}, casts

    def casts(self, name: str, stored: tuple[Precision, ...] = ()) -> list[NodeProto]:
        written = self.assignment.written(name)
        forms, nodes = self.declare(name, (*(stored or [written]), *self.assignment.cast_to(name))), []
        for precision in self.assignment.cast_to(name):
            label = self.names.fresh(f"{forms[precision]}_cast")
            self.added[label] = name, precision
            nodes.append(
                onnx.helper.make_node("Cast", [forms[written]], [forms[precision]], label, to=CODES[precision])
            )
        return nodes

    def rewrite(self, graph: GraphProto, owner: Node | None) -> None:
        is_fp32 = self.graph.is_fp32

        def boundary(name: str) -> Precision:
            return self.assignment.type_of(owner.index if owner else name)

        nodes: list[NodeProto] = []
        for value in graph.input:
            if is_fp32(value.name):
                nodes += self.casts(value.name)
                value.type.tensor_type.elem_type = CODES[boundary(value.name)]
        fed = {value.name for value in graph.input}
        for tensor in list(graph.initializer):
            if tensor.name in fed and is_fp32(tensor.name):
                self._store(tensor, boundary(tensor.name))
            elif tensor.name in self.touched and is_fp32(tensor.name):
                forms, casts = self.stored(tensor.name)
                (precision, name), *others = forms.items()
                nodes += casts
                for other_precision, other_name in others:
                    copy = graph.initializer.add()
                    copy.CopyFrom(tensor)
                    self._store(copy, other_precision).name = other_name
                self._store(tensor, precision).name = name
        for proto in graph.node:
            node = self.graph.nodes[self.graph.index_of[proto.name]]
            may_change = node.index in self.wiring.lowerings and not self.touched.isdisjoint(node.inputs + node.outputs)
            if not may_change and node.reads == node.inputs:
                nodes.append(proto)
            elif node.index in self.wiring.constants:
                nodes += self._constant(proto)
            else:
                nodes += self._node(proto, node)
        written = dict.fromkeys(name for proto in nodes for name in proto.output) if owner or self.annotated else {}
        for value in graph.output:
            if is_fp32(value.name):
                precision = boundary(value.name)
                name = self.forms[value.name][precision] if value.name in self.forms else value.name
                if owner and name not in written and name not in fed:  # A subgraph must produce its outputs.
                    value.name = self.names.fresh(f"{name}_returned")
                    nodes.append(onnx.helper.make_node("Identity", [name], [value.name], self.names.fresh(value.name)))
                else:
                    value.name = name
                value.type.tensor_type.elem_type = CODES[precision]
        walk.replace(graph.node, nodes)
        returned = {value.name for value in graph.output}
        self._annotate(graph, [name for name in written if name not in returned])

    def _annotate(self, graph: GraphProto, names: list[str]) -> None:
        del graph.value_info[:]
        for name in names:
            origin, precision = self.origins.get(name, (name, None))
            if origin in self.annotated:
                value = graph.value_info.add()
                value.CopyFrom(self.annotated[origin])
                value.name = name
                if precision:
                    value.type.tensor_type.elem_type = CODES[precision]

    def _node(self, proto: NodeProto, node: Node) -> list[NodeProto]:
        precision = self.assignment.type_of(node.index)
        lowering = self.wiring.lowerings[node.index] if is_low(precision) else None
        for at, name in enumerate(node.inputs):
            if name in self.forms:
                proto.input[at] = self.forms[name][precision if lowering and at in lowering.reads else "fp32"]
        if lowering and lowering.type_attribute == "value":
            value = walk.attribute(proto, "value") or numpy_helper.from_array(np.zeros(1, np.float32))
            walk.set_attribute(proto, "value", self._store(value, precision))
        elif lowering and lowering.type_attribute:
            walk.set_attribute(proto, lowering.type_attribute, CODES[precision])
        for body in walk.bodies(proto):
            self.rewrite(body, node)
        nodes = [proto]
        for at, name in enumerate(node.outputs):
            if self.graph.is_fp32(name):
                nodes += self.casts(name)
                proto.output[at] = self.forms[name][self.assignment.written(name)]
        return nodes

    def _constant(self, proto: NodeProto) -> list[NodeProto]:
        nodes: list[NodeProto] = []
        forms, casts = self.stored(proto.output[0])
        for precision, name in forms.items():
            copy = NodeProto()
            copy.CopyFrom(proto)
            copy.output[0] = name
            if nodes:
                copy.name = self.names.fresh(f"{proto.name}_{precision}")
            self._store(copy.attribute[0].t, precision)
            nodes.append(copy)
        return nodes + casts

    def _store(self, tensor: TensorProto, precision: Precision) -> TensorProto:
        if is_low(precision):
            if wire.key_of(tensor) is None:
                tensor.raw_data = narrow(numpy_helper.to_array(tensor), CODES[precision]).tobytes()
                tensor.ClearField("float_data")
            tensor.data_type = CODES[precision]
        return tensor


def _without_metadata(graph: Graph) -> onnx.ModelProto:
    """Drop metadata. torch's stack traces are most of a weightless graph, which a search copies and hashes often."""
    model = walk.copy_of(graph.proto)
    for inner in walk.graphs(model.graph):
        for item in (*inner.node, *inner.initializer, *inner.input, *inner.output):
            item.ClearField("metadata_props")
            item.ClearField("doc_string")
    return model


def _all_names(graph: Graph) -> frozenset[str]:
    stored = (tensor.name for inner in walk.graphs(graph.proto.graph) for tensor in inner.initializer)
    return frozenset((*graph.index_of, *graph.producer, *graph.inputs, *stored))
