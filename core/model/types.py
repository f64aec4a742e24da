"""Element types, inferred from the op schemas and written as ONNX type strings, such as `seq(tensor(float))`.

This is independent of shape inference, so it works where that fails. The model's `value_info` is used only for values
whose type no schema gives.
"""

import functools
from collections.abc import Mapping, Sequence

import onnx
from onnx import GraphProto, NodeProto, TensorProto, TypeProto

from . import walk
from .schemas import Schema, find_schema


@functools.cache
def tensor_type(data_type: int) -> str | None:
    known = data_type and data_type in TensorProto.DataType.values()
    return f"tensor({TensorProto.DataType.Name(data_type).lower()})" if known else None


@functools.cache
def element_type(type_string: str | None) -> int:
    """The ONNX code of a tensor type; 0 for anything else."""
    if type_string and type_string.startswith("tensor("):
        return TensorProto.DataType.Value(type_string[7:-1].upper())
    return 0


FP32 = "tensor(float)"
TYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype")  # Attributes that set an output's type.
LOW_CODES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def widen_type(declared: onnx.TypeProto) -> None:
    """Change a declared fp16 or bf16 type to fp32, in place."""
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    if kind == "tensor_type" and declared.tensor_type.elem_type in LOW_CODES:
        declared.tensor_type.elem_type = TensorProto.FLOAT


def widen_tensor(tensor: TensorProto) -> None:
    """Convert an inline fp16 or bf16 tensor to fp32, in place."""
    if tensor.data_type in LOW_CODES:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("float32"), tensor.name))


def spell(declared: TypeProto) -> str | None:
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        return tensor_type(declared.tensor_type.elem_type)
    if kind in ("sequence_type", "optional_type"):
        inner = spell(getattr(declared, kind).elem_type)
        return inner and f"{'seq' if kind == 'sequence_type' else 'optional'}({inner})"
    return kind and "other"  # Maps and sparse tensors: known, and never converted.


def type_proto(type_string: str | None) -> TypeProto:
    kind, _, inner = (type_string or "").partition("(")
    if kind == "seq":
        return onnx.helper.make_sequence_type_proto(type_proto(inner[:-1]))
    if kind == "optional":
        return onnx.helper.make_optional_type_proto(type_proto(inner[:-1]))
    return onnx.helper.make_tensor_type_proto(element_type(type_string), None) if kind == "tensor" else TypeProto()


def output_types(node: NodeProto, schema: Schema, inputs: Sequence[str | None]) -> list[str | None]:
    """The output types for these input types, for a node without subgraphs."""
    if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
        return [tensor_type(node.attribute[0].t.data_type)]
    if node.op_type == "Cast" and isinstance(target := walk.attribute(node, "to"), int):
        return [tensor_type(target)]
    bound = {
        schema.input(at).constraint: type_string
        for at, type_string in enumerate(inputs)
        if type_string and schema.input(at).shared
    }
    formals = map(schema.output, range(len(node.output)))
    found = [next(iter(one.allowed)) if len(one.allowed) == 1 else bound.get(one.constraint) for one in formals]
    if schema.native and any(name and not type_string for name, type_string in zip(node.output, found)):
        given = {name: type_proto(type_string) for name, type_string in zip(node.input, inputs) if name}
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema.native, node, given)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return found
        return [type_string or spell(inferred.get(name, TypeProto())) for name, type_string in zip(node.output, found)]
    return found


def infer_types(top: GraphProto, opsets: Mapping[str, int]) -> dict[str, str]:
    """The type of every value that has a known one, in all subgraphs of a normalised graph."""
    types: dict[str, str] = {}

    def visit(graph: GraphProto, arguments: Sequence[str | None]) -> None:
        declared = {value.name: value.type for value in (*graph.value_info, *graph.input, *graph.output)}

        def record(name: str, type_string: str | None) -> None:
            if name and (type_string := type_string or (spell(declared[name]) if name in declared else None)):
                types[name] = type_string

        for tensor in graph.initializer:
            record(tensor.name, tensor_type(tensor.data_type))
        for position, value in enumerate(graph.input):
            record(value.name, spell(value.type) or (arguments[position] if position < len(arguments) else None))
        for node in graph.node:
            inputs = [types.get(name) for name in node.input]
            found: list[str | None] = []
            if held := walk.bodies(node):
                passed = ["tensor(int64)", "tensor(bool)", *inputs[2:]] if node.op_type == "Loop" else inputs
                for body in held:
                    visit(body, passed if node.op_type in ("Loop", "Scan") else ())
                found = _returned(node, [types.get(value.name) for value in held[0].output])
            elif schema := find_schema(node.domain, node.op_type, opsets.get(node.domain, 1)):
                found = output_types(node, schema, inputs)
            for position, name in enumerate(node.output):
                record(name, found[position] if position < len(found) else None)

    visit(top, ())
    return types


def _returned(node: NodeProto, body_outputs: list[str | None]) -> list[str | None]:
    if node.domain:
        return []
    if node.op_type == "SequenceMap":
        return [type_string and f"seq({type_string})" for type_string in body_outputs]
    return body_outputs[1:] if node.op_type == "Loop" else body_outputs
