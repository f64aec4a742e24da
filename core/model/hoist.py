"""Turns weight references into graph inputs, so that ONNX tools can process the model without its weights."""

import onnx
from onnx import TensorProto

from . import walk, wire


def weights_as_inputs(model: onnx.ModelProto) -> dict[str, TensorProto]:
    """Declare every referenced constant, of any subgraph, as an input of the main graph. Returns the references."""
    hoisted: dict[str, TensorProto] = {}
    for graph in walk.graphs(model.graph):
        found = {tensor.name: tensor for tensor in graph.initializer if wire.key_of(tensor) is not None}
        if found:
            walk.replace(graph.initializer, [tensor for tensor in graph.initializer if tensor.name not in found])
        constants = {
            node.output[0]: node.attribute[0].t
            for node in graph.node
            if node.op_type == "Constant" and node.attribute and wire.key_of(node.attribute[0].t) is not None
        }
        if constants:
            walk.replace(graph.node, [node for node in graph.node if walk.first_output(node) not in constants])
        for name, tensor in {**found, **constants}.items():
            tensor.name = name
            hoisted[name] = tensor
            for value in graph.output:
                if value.name == name and graph is not model.graph:  # A subgraph cannot return an outer value.
                    value.name = walk.Names.of(model.graph).fresh(f"{name}_returned")
                    graph.node.add(op_type="Identity", input=[name], output=[value.name])
    declared = {value.name for value in model.graph.input}
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        for name, tensor in hoisted.items()
        if name not in declared
    )
    model.ir_version = max(model.ir_version, 4)
    return hoisted
