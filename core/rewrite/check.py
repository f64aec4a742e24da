"""Checks a model on its weightless graph: ONNX's checker, and a load in onnxruntime as users will load it."""

import onnx

from .. import runtime
from ..model import walk, wire
from ..model.graph import Graph
from ..model.hoist import weights_as_inputs
from ..model.types import tensor_type

# The runtime's fusions look at scales and biases, so the check keeps those as the constants they are.
_VECTOR_BYTES, _ALL_VECTORS_BYTES = 1 << 16, 1 << 26


def checkable(graph: Graph) -> bytes:
    model, budget = walk.copy_of(graph.proto), _ALL_VECTORS_BYTES
    for _, tensor in walk.tensors(model.graph):
        if wire.key_of(tensor) is not None and sum(length > 1 for length in tensor.dims) <= 1:
            size = graph.weights.size_of(tensor)
            if size <= min(_VECTOR_BYTES, budget):
                graph.weights.embed(tensor)
                budget -= size
    weights_as_inputs(model)
    return model.SerializeToString()


def checker_problem(model: bytes) -> str | None:
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return runtime.brief(error)
    return None


def load_problem(model: bytes, *, optimise: bool = True) -> str | None:
    try:
        runtime.new_session(model, runtime.session_options(optimise=optimise))
    except Exception as error:  # The runtime's errors share no base class.
        return runtime.brief(error)
    return None


def uses_bf16(graph: Graph) -> bool:
    """The CPU provider has almost no bf16 arithmetic, so it cannot vouch for such a model."""
    return tensor_type(onnx.TensorProto.BFLOAT16) in graph.types.values()
