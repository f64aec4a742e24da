"""Keeps onnxruntime from fusing a decomposed LayerNorm into a node that it then refuses to load.

The fusion swallows the Casts before the norm and between its Div and its Mul. Where that leaves the input in
one type and the scale in another, the fused node is mistyped. A Reshape to the same shape after the Div
copies nothing and changes no type, and the pattern no longer matches.
"""

import onnx

from ..model import walk
from ..model.graph import Graph, Node

_REMOVED_FIRST = ("Identity", "Dropout")


def shield_norms(graph: Graph) -> None:
    """Edits `graph.proto`, which makes `graph` stale."""
    exposed = {node.id for node in graph.nodes if node.op == "Div" and _fuses_wrongly(graph, node)}
    if not exposed:
        return
    names = walk.Names.of(graph.proto.graph)
    for inner in walk.graphs(graph.proto.graph):
        nodes = []
        for node in inner.node:
            nodes.append(node)
            if node.name in exposed:
                result = node.output[0]
                node.output[0], shape = names.fresh(f"{result}_unfused"), names.fresh(f"{result}_shape")
                for op, inputs, output in (("Shape", [], shape), ("Reshape", [shape], result)):
                    name = names.fresh(f"{node.name}_unfused_{op}")
                    nodes.append(onnx.helper.make_node(op, [node.output[0], *inputs], [output], name))
        walk.replace(inner.node, nodes)


def _behind(graph: Graph, name: str, passes: tuple[str, ...]) -> str:
    while (node := graph.producer.get(name)) and node.op in passes:
        name = node.inputs[0]
    return name


def _readers(graph: Graph, name: str, passes: tuple[str, ...]) -> list[Node]:
    found, stack = [], [name]
    while stack:
        for reader in graph.readers.get(stack.pop(), ()):
            if reader.op in passes:
                stack.append(reader.outputs[0])
            else:
                found.append(reader)
    return found


def _fuses_wrongly(graph: Graph, div: Node) -> bool:
    through = (*_REMOVED_FIRST, "Cast")
    centred, root = (graph.producer.get(_behind(graph, name, through)) for name in div.inputs)
    scales = _readers(graph, div.outputs[0], through)
    if not (centred and root and centred.op == "Sub" and root.op == "Sqrt" and scales and scales[0].op == "Mul"):
        return False
    data = _behind(graph, centred.inputs[0], _REMOVED_FIRST)
    cast = graph.producer.get(data)
    if cast and cast.op == "Cast":
        others = [node for node in _readers(graph, data, _REMOVED_FIRST) if node.op not in ("Sub", "ReduceMean")]
        data = data if others else cast.inputs[0]
    return graph.types.get(data) != graph.types.get(scales[0].outputs[0])
