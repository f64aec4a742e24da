"""Brings a model into the one form that the rest of Halfwise relies on.

Afterwards local functions are inlined, each node's name is its id, value names are unique across all
subgraphs, nodes are in topological order, and a float Constant holds a dense `value` tensor.
"""

import heapq
import math
from collections import ChainMap, defaultdict

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, numpy_helper

from ..errors import InputError
from . import walk
from .functions import BODY, attach_bodies
from .ids import assign_ids
from .interfaces import note_interfaces

_REMEDY = "The model is invalid: export it again."
_MAX_DENSE_BYTES = 1 << 30
Sparse = dict[str, int]  # The tensors that the file stores as sparse, each with its bytes when dense.


def normalise(model: onnx.ModelProto) -> Sparse:
    for owner in (model, *model.functions):
        for opset in owner.opset_import:
            if opset.domain == "ai.onnx":
                opset.domain = ""
    attach_bodies(model)
    sparse: Sparse = {}
    for graph in walk.graphs(model.graph):
        _refuse_repeats(graph)
        _densify(graph, sparse)
        note_interfaces(graph)
    if model.ir_version < 4:  # Before IR version 4, initializers are listed as inputs but are constants.
        weights = {tensor.name for tensor in model.graph.initializer}
        walk.replace(model.graph.input, [value for value in model.graph.input if value.name not in weights])
    assign_ids(model.graph)
    _rename(model.graph, ChainMap(), walk.Names(), {})
    sort_nodes(model.graph)
    return sparse


def _refuse_repeats(graph: GraphProto) -> None:
    """Reject duplicate attributes. ONNX forbids them, and tools disagree on which one counts."""
    for node in graph.node:
        given = [held.name for held in node.attribute]
        if len(given) > 1 and (len(set(given)) < len(given) or (node.op_type == "Constant" and not node.domain)):
            what = "its value" if node.op_type == "Constant" else "an attribute"
            raise InputError(f"The {node.op_type} that writes '{walk.first_output(node)}' has {what} twice. {_REMEDY}")


def _densify(graph: GraphProto, found: Sparse) -> None:
    graph.initializer.extend(_dense(sparse, sparse.values.name, found) for sparse in graph.sparse_initializer)
    del graph.sparse_initializer[:]
    first: dict[str, int] = {}
    for at, tensor in enumerate(graph.initializer):
        if at != first.setdefault(tensor.name, at):  # Of two weights with one name, onnxruntime takes the first.
            tensor.CopyFrom(graph.initializer[first[tensor.name]])
    for node in graph.node:
        if node.domain == "ai.onnx":
            node.domain = ""
        if node.op_type == "Constant" and not node.domain and node.attribute:
            form = node.attribute[0].name
            if form in ("value_float", "value_floats", "sparse_value"):
                value = walk.attribute(node, form)
                if form == "sparse_value":
                    tensor = _dense(value, walk.first_output(node), found)
                else:
                    tensor = numpy_helper.from_array(np.array(value, "f"))
                walk.replace(node.attribute, [onnx.helper.make_attribute("value", tensor)])


def _dense(sparse: onnx.SparseTensorProto, name: str, found: Sparse) -> onnx.TensorProto:
    remedy = "Save the model with that tensor dense, as external data."
    if onnx.TensorProto.EXTERNAL in (sparse.values.data_location, sparse.indices.data_location):
        raise InputError(f"The sparse tensor '{name}' keeps its data in another file. {remedy}")
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    found[name] = math.prod(sparse.dims) * values.itemsize
    if sum(found.values()) > _MAX_DENSE_BYTES:
        raise InputError(f"With '{name}', the sparse tensors take over 1 GB when dense, Halfwise's limit. {remedy}")
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return numpy_helper.from_array(dense, sparse.values.name)


def _rename(graph: GraphProto, outer: ChainMap[str, str], names: walk.Names, bound: dict[str, str]) -> None:
    """Make value names unique, and inline function calls. `bound` maps a function body's names to its caller's."""
    local = {"": "", **bound}
    written = [name for node in graph.node for name in node.output if name]
    declared = dict.fromkeys(value.name for value in (*graph.input, *graph.initializer))
    seen = set(declared)
    for name in written:
        if name in seen:
            raise InputError(f"The value '{name}' is defined twice. {_REMEDY}")
        seen.add(name)
    for name in (*declared, *written):
        if name not in local:
            local[name] = names.fresh(name)
    scope = outer.new_child(local)

    def renamed(name: str, reader: str) -> str:
        if name in local:
            return local[name]
        if name in scope:
            return scope[name]
        raise InputError(f"'{reader}' reads the value '{name}', which nothing defines. {_REMEDY}")

    for value in (*graph.input, *graph.initializer, *graph.output):
        value.name = renamed(value.name, graph.name)
    for value in graph.value_info:
        value.name = local.get(value.name, "")
    flat: list[NodeProto] = []
    inlined = False
    for node in graph.node:
        node.input[:] = [renamed(name, node.name) for name in node.input]
        node.output[:] = [local[name] for name in node.output]
        if node.attribute and node.attribute[0].name == BODY:
            body, inlined = node.attribute[0].g, True
            arguments = dict.fromkeys((value.name for value in body.input), "")
            arguments.update((value.name, name) for value, name in zip(body.input, node.input))
            arguments.update((value.name, name) for value, name in zip(body.output, node.output) if name)
            _rename(body, ChainMap(), names, arguments)
            flat += body.node
            graph.value_info.extend(body.value_info)
        else:
            for body in walk.bodies(node):
                _rename(body, scope, names, {})
            flat.append(node)
    if inlined:
        walk.replace(graph.node, flat)


def sort_nodes(graph: GraphProto) -> set[str]:
    """Sort topologically, keeping the stored order if it is valid. Returns the names that `graph` reads."""
    nodes = list(graph.node)
    reads = [set(node.input).union(*map(sort_nodes, walk.bodies(node))) for node in nodes]
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = [{producer[name] for name in names if name in producer} for names in reads]
    if any(needed and max(needed) >= index for index, needed in enumerate(needs)):
        needed_by = defaultdict(list)
        for index, needed in enumerate(needs):
            for other in needed:
                needed_by[other].append(index)
        ready, order = [index for index, needed in enumerate(needs) if not needed], []
        while ready:
            order.append(heapq.heappop(ready))
            for index in needed_by[order[-1]]:
                needs[index].remove(order[-1])
                if not needs[index]:
                    heapq.heappush(ready, index)
        if len(order) < len(nodes):
            stuck = next(node for node, needed in zip(nodes, needs) if needed)
            raise InputError(f"The graph has a cycle that '{stuck.name}' depends on. {_REMEDY}")
        walk.replace(graph.node, [nodes[index] for index in order])
    return {value.name for value in graph.output}.union(*reads)
