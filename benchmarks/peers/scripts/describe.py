"""Print, as JSON, whether a model is valid and what in it is low precision: describe.py MODEL"""

import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

import onnx
import onnxruntime

HEAVY_OPS = {"MatMul", "Gemm", "Conv"}
LOW_TYPES = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}
FIRST_IR_WITH_OVERRIDABLE_INITIALIZERS = 4
LARGEST_SHAPE_TENSOR_BYTES = 1024
FATAL_ONLY = 4


def complaint(check: Callable[[str], object], path: str) -> str | None:
    try:
        check(path)
    except Exception as error:  # onnx and onnxruntime share no narrower base class.
        return " ".join(str(error).replace(path, "the model").split())
    return None


def load_with_default_optimisation(path: str) -> None:
    onnxruntime.set_default_logger_severity(FATAL_ONLY)
    onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def with_types(model: onnx.ModelProto) -> onnx.ModelProto:
    """Infer what types can be inferred. The weights are dropped first, since inference copies the model."""
    for tensor in model.graph.initializer:
        if len(tensor.raw_data) > LARGEST_SHAPE_TENSOR_BYTES:
            tensor.ClearField("raw_data")
    try:
        return onnx.shape_inference.infer_shapes(model)
    except onnx.shape_inference.InferenceError:
        return model


def low_values(graph: onnx.GraphProto) -> Iterator[str]:
    typed = (*graph.input, *graph.value_info, *graph.output)
    yield from (value.name for value in typed if value.type.tensor_type.elem_type in LOW_TYPES)
    yield from (tensor.name for tensor in graph.initializer if tensor.data_type in LOW_TYPES)


def signature(value: onnx.ValueInfoProto) -> dict[str, Any]:
    tensor = value.type.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim]
    return {"name": value.name, "type": tensor.elem_type, "shape": sizes if tensor.HasField("shape") else None}


def interface(model: onnx.ModelProto) -> dict[str, list[dict[str, Any]]]:
    """Old files must list their weights as inputs; those are not part of the interface."""
    is_old = model.ir_version < FIRST_IR_WITH_OVERRIDABLE_INITIALIZERS
    weights = {tensor.name for tensor in model.graph.initializer} if is_old else set()
    return {
        "inputs": [signature(value) for value in model.graph.input if value.name not in weights],
        "outputs": [signature(value) for value in model.graph.output],
    }


def describe(path: str) -> dict[str, Any]:
    checker_error = complaint(onnx.checker.check_model, path)
    load_error = complaint(load_with_default_optimisation, path)
    model = onnx.load(path, load_external_data=False)
    all_graphs = list(graphs(with_types(model).graph))
    nodes = [node for graph in all_graphs for node in graph.node]
    low = {name for graph in all_graphs for name in low_values(graph)}
    return {
        "checker_error": checker_error,
        "load_error": load_error,
        "interface": interface(model),
        "casts": sum(node.op_type == "Cast" for node in nodes),
        "heavy": [
            {"name": node.name, "inputs": list(node.input), "low": not low.isdisjoint(node.input)}
            for node in nodes
            if node.op_type in HEAVY_OPS
        ],
    }


if __name__ == "__main__":
    print(json.dumps(describe(sys.argv[1])))
