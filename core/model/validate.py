"""Refuses, on opening, a graph too malformed to reason about."""

from ..errors import InputError
from . import walk
from .graph import CONTROL_FLOW, Graph

_REMEDY = "The model is invalid or damaged: download or export it again."


def validate(graph: Graph) -> None:
    # Protobuf gives bytes for a string that is not UTF-8.
    texts = [
        *graph.opsets,
        *graph.types,
        *(text for node in graph.nodes for text in (node.id, node.op_type, node.domain)),
    ]
    texts += [held.name for node in graph.nodes for held in node.proto.attribute]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"A name in the model is not valid UTF-8. {_REMEDY}")
    for node in graph.nodes:
        schema = graph.schema(node)
        if schema and len(node.inputs) < schema.least_inputs:
            raise InputError(
                f"{node.op} takes {schema.least_inputs} inputs, and '{node.id}' has {len(node.inputs)}. {_REMEDY}"
            )
        if node.op in CONTROL_FLOW:
            held = walk.bodies(node.proto)
            results = [len(body.output) - (node.op == "Loop") for body in held]
            if len(held) != (2 if node.op == "If" else 1) or min(results) < len(node.outputs):
                raise InputError(f"The subgraphs of '{node.id}' do not give what the node returns. {_REMEDY}")
        if schema and not node.outputs:
            raise InputError(f"The node '{node.id}' has no output. {_REMEDY}")
