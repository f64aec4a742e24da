"""Upgrades a weightless graph to a later opset."""

import onnx
import onnx.version_converter

from ..errors import InputError
from . import walk
from .graph import Graph
from .hoist import weights_as_inputs
from .normalise import normalise


def upgraded(graph: Graph, opset: int) -> Graph:
    return Graph(upgraded_proto(graph.proto, opset), graph.weights)


def upgraded_proto(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    current = next((imported.version for imported in model.opset_import if not imported.domain), opset)
    newest = onnx.defs.onnx_opset_version()
    if not current <= opset <= newest:
        raise InputError(f"The model is at opset {current} and cannot go to {opset}. Choose {current} to {newest}.")
    source = walk.copy_of(model)
    hoisted = weights_as_inputs(source)
    try:
        converted = onnx.version_converter.convert_version(source, opset).graph
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        cause = str(error).strip().rpartition("failed: ")[2]
        raise InputError(
            f"ONNX cannot upgrade this model from opset {current} to {opset}: {cause} "
            "Export the model at that opset, or keep the model's own."
        ) from None

    # The converter drops metadata and rewrites the graph's inputs and outputs, so take only its nodes and initializers.
    result = walk.copy_of(model)
    walk.replace(result.graph.node, converted.node)
    walk.replace(result.graph.initializer, [*converted.initializer, *hoisted.values()])
    before = {node.name: node for inner in walk.graphs(model.graph) for node in inner.node}
    for inner in walk.graphs(result.graph):
        for node in inner.node:
            if (old := before.get(node.name)) is not None:
                walk.replace(node.metadata_props, old.metadata_props)
                for ours, theirs in zip(walk.bodies(node), walk.bodies(old)):
                    walk.replace(ours.metadata_props, theirs.metadata_props)
    for imported in result.opset_import:
        if imported.domain == "":
            imported.version = opset
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    result.ir_version = max(result.ir_version, needed, 4)
    normalise(result)
    return result
