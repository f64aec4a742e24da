"""Checks a model without its large weights: ONNX's checker, and a load in onnxruntime with default options."""

from collections.abc import Iterator

import onnx

from ..model import walk, wire
from ..model.graph import Graph
from ..model.hoist import weights_as_inputs
from ..model.interfaces import with_interfaces
from ..model.types import infer_types, tensor_type, type_proto
from ..system import sessions
from .loader import try_load

# The runtime's fusions inspect scales and biases, so vectors stay initializers, up to these sizes each and in total.
_VECTOR_BYTES, _ALL_VECTORS_BYTES = 1 << 16, 1 << 26
_WHOLE_NODES, _SLICE_NODES, _OVERLAP_NODES = 8000, 1000, 100  # The overlap is longer than any fused pattern.


def checkable(graph: Graph) -> bytes:
    model, budget = walk.copy_of(graph.proto), _ALL_VECTORS_BYTES
    for _, tensor in walk.tensors(model.graph):
        if wire.key_of(tensor) is not None and sum(length > 1 for length in tensor.dims) <= 1:
            size = graph.weights.size_of(tensor)
            if size <= min(_VECTOR_BYTES, budget):
                graph.weights.embed(tensor)
                budget -= size
    weights_as_inputs(model)
    return with_interfaces(model).SerializeToString()


def checker_problem(model: bytes) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return sessions.brief(error)
    return None


def load_problem(model: bytes, *, cpu_layouts: bool = True) -> str | None:
    return next(filter(None, (try_load(part, cpu_layouts=cpu_layouts) for part in _slices(model))), None)


def _slices(data: bytes) -> Iterator[bytes]:
    """The whole model, or overlapping slices of a large one, since load time is quadratic in the number of nodes."""
    model = onnx.ModelProto.FromString(data)
    if len(model.graph.node) <= _WHOLE_NODES:
        yield data
        return
    top = model.graph
    described = {
        value.name: value for value in (*onnx.shape_inference.infer_shapes(model).graph.value_info, *top.input)
    }
    types = infer_types(top, {opset.domain: opset.version for opset in model.opset_import})
    stored = {tensor.name: tensor for tensor in top.initializer}
    constants = {node.output[0]: node for node in top.node if node.op_type == "Constant"}
    nodes = [node for node in top.node if node.op_type != "Constant"]
    for start in range(0, len(nodes), _SLICE_NODES):
        part = onnx.GraphProto(name=top.name, node=nodes[start : start + _SLICE_NODES + _OVERLAP_NODES])
        inner = list(walk.graphs(part))
        read = {name for graph in inner for node in graph.node for name in node.input}
        read |= {value.name for graph in inner for value in graph.output}
        own = {name for graph in inner for node in graph.node for name in node.output}
        own |= {value.name for graph in inner for value in (*graph.input, *graph.initializer)}
        outer = sorted(read - own - {""})
        part.output.extend(
            onnx.ValueInfoProto(name=name) for node in part.node for name in node.output if name and name not in read
        )
        part.initializer.extend(stored[name] for name in outer if name in stored)
        part.input.extend(
            described.get(name) or onnx.helper.make_value_info(name, type_proto(types.get(name)))
            for name in outer
            if name not in stored and name not in constants
        )
        walk.replace(part.node, [*(constants[name] for name in outer if name in constants), *part.node])
        yield onnx.ModelProto(
            ir_version=model.ir_version, opset_import=model.opset_import, graph=part
        ).SerializeToString()


def uses_bf16(graph: Graph) -> bool:
    """The CPU provider has almost no bf16 kernels, so it cannot load-test such a model."""
    return tensor_type(onnx.TensorProto.BFLOAT16) in graph.types.values()
