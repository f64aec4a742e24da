"""Rejects a malformed graph when the model is opened."""

from onnx import numpy_helper
from onnx.defs import OpSchema

from ..errors import InputError
from . import walk, wire
from .graph import CONTROL_FLOW, Graph, Node

_REMEDY = "The model is invalid or damaged: download or export it again."


def _against_schema(node: Node, schema: OpSchema) -> str | None:
    if len(node.inputs) > schema.max_input:
        return f"has {len(node.inputs)} inputs, and takes at most {schema.max_input}"
    if "" in node.inputs:
        for at, name in enumerate(node.inputs):
            formal = schema.inputs[min(at, len(schema.inputs) - 1)]
            if not name and formal.is_homogeneous and formal.option != OpSchema.FormalParameterOption.Optional:
                return f"lacks its input {formal.name}"
    declared = schema.attributes if node.proto.attribute else {}
    for held in node.proto.attribute:
        if held.name in declared and held.type != declared[held.name].type.value:  # type: ignore[attr-defined]
            return f"has an attribute {held.name} of the wrong type"
    return None


def validate(graph: Graph) -> None:
    # Protobuf gives bytes for a string that is not UTF-8.
    texts = [*graph.opsets, *graph.types]
    for node in graph.nodes:
        texts += [node.id, node.op_type, node.domain, *(held.name for held in node.proto.attribute)]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"A name in the model is not valid UTF-8. {_REMEDY}")
    for name, tensor in walk.tensors(graph.proto.graph):
        if wire.key_of(tensor) is None and tensor.data_type != tensor.STRING:
            try:
                numpy_helper.to_array(tensor)
            except ValueError:
                raise InputError(f"The data of the tensor '{name}' does not fit its shape or type. {_REMEDY}") from None
    for node in graph.nodes:
        schema = graph.schema(node)
        if untyped := next((held for held in node.proto.attribute if not held.type), None):
            raise InputError(f"The attribute {untyped.name} of '{node.id}' has no type. {_REMEDY}")
        if schema and len(node.inputs) < schema.least_inputs:
            raise InputError(
                f"{node.op} takes {schema.least_inputs} inputs, and '{node.id}' has {len(node.inputs)}. {_REMEDY}"
            )
        if schema and schema.native and (fault := _against_schema(node, schema.native)):
            raise InputError(f"The {node.op} '{node.id}' {fault}. {_REMEDY}")
        if node.op in CONTROL_FLOW:
            held = walk.bodies(node.proto)
            results = [len(body.output) - (node.op == "Loop") for body in held]
            if len(held) != (2 if node.op == "If" else 1) or min(results) < len(node.outputs):
                raise InputError(f"The subgraphs of '{node.id}' do not give what the node returns. {_REMEDY}")
        if schema and not node.outputs:
            raise InputError(f"The node '{node.id}' has no output. {_REMEDY}")
