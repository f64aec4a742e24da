"""The `value_info` that an export gets. The runtime fuses more where it knows shapes, and breaks on a wrong one."""

import onnx
from onnx import ValueInfoProto

from . import walk
from .graph import Graph
from .shapes import proved_shapes
from .types import element_type


def _stored(graph: Graph) -> dict[str, ValueInfoProto]:
    return {value.name: value for inner in walk.graphs(graph.proto.graph) for value in inner.value_info}


def of_custom_ops(graph: Graph) -> dict[str, ValueInfoProto]:
    """The source's `value_info` for the outputs of ops with no schema. It cannot be inferred, so it is kept."""
    custom = {name for node in graph.nodes if not graph.schema(node) for name in node.outputs}
    return {name: value for name, value in _stored(graph).items() if name in custom}


def annotations(graph: Graph) -> dict[str, ValueInfoProto]:
    """Each activation's type and proved shape, keeping the source's doc strings, metadata and axis names."""
    shapes, stored, found = graph.derived(proved_shapes).shapes, _stored(graph), {}
    for name in (*graph.inputs, *graph.producer):
        code = element_type(graph.types.get(name))
        if code and name in shapes and name not in graph.constants:
            source = stored.get(name, ValueInfoProto())
            found[name] = onnx.helper.make_tensor_value_info(name, code, shapes[name], source.doc_string)
            found[name].metadata_props.extend(source.metadata_props)
    return found | of_custom_ops(graph)
