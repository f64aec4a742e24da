"""The bytes that Netron draws: part of a weightless model, with each node tagged by its position."""

from collections.abc import Sequence

import onnx

from .fused import FusedGraph
from .outline import Outline, graphs
from .scopes import PART

TAG = "node_index"  # netron_adapter.js reads it.
_EXPLAINED, _UNEXPLAINED = -1, -2  # The tags of added nodes. The inspector explains Casts and the helpers of fusions.


def _with_context(outline: Outline, shown: Sequence[int]) -> set[int]:
    """Add what encloses the nodes, the small bodies that they hold, and their inlined Constants."""
    kept = set(shown)
    for at in shown:
        parent = outline.nodes[at].parent
        while parent is not None and outline.index[parent] not in kept:
            kept.add(outline.index[parent])
            parent = outline.nodes[outline.index[parent]].parent
    pending = [at for at in shown if at in outline.bodies]
    while pending:
        body = [at for at in outline.bodies[pending.pop()] if at not in outline.hidden]
        if kept.isdisjoint(body):
            kept.update(body[:PART])
            pending += [at for at in body[:PART] if at in outline.bodies]
    return kept | {constant for constant, consumer in outline.inlined.items() if consumer in kept}


def _pick(graph: onnx.GraphProto, outline: Outline, kept: set[str], hidden: set[str]) -> list[onnx.NodeProto]:
    """The kept nodes of one graph, and the added ones that touch them. Nodes are given by their names."""
    touched = {name for node in graph.node if node.name in kept for name in (*node.input, *node.output) if name}
    added = (node for node in graph.node if node.name not in outline.index and node.name not in hidden)
    touching = {node.name for node in added if not touched.isdisjoint((*node.input, *node.output))}
    return [node for node in graph.node if node.name in kept or node.name in touching]


def _main_graph(source: onnx.GraphProto, outline: Outline, kept: set[str], hidden: set[str]) -> onnx.GraphProto:
    """Edges to drawn nodes that lie outside the excerpt become inputs and outputs."""
    inside = _pick(source, outline, kept, hidden)
    names = {node.name for node in inside}
    outside = [node for node in source.node if node.name not in names and node.name not in hidden]
    read = dict.fromkeys(name for node in inside for name in node.input if name)
    holders = [node for node in inside if outline.index.get(node.name) in outline.bodies]
    for body in graphs(onnx.GraphProto(node=holders)):
        read.update((name, None) for node in body.node for name in node.input if name)
    written = dict.fromkeys(name for node in inside for name in node.output if name)
    arriving = {name for node in outside for name in node.output} | {value.name for value in source.input}
    leaving = {name for node in outside for name in node.input} | {value.name for value in source.output}
    known = {
        value.name: value
        for value in (*source.value_info, *source.input, *source.output)
        if value.name in read or value.name in written
    }

    def described(wanted: list[str]) -> list[onnx.ValueInfoProto]:
        return [known.get(name) or onnx.ValueInfoProto(name=name) for name in wanted]

    return onnx.GraphProto(
        name=source.name,
        node=inside,
        initializer=[tensor for tensor in source.initializer if tensor.name in read],
        input=described([name for name in read if name in arriving]),
        output=described([name for name in written if name in leaving]),
        value_info=[known[name] for name in written if name in known and name not in leaving],
    )


def drawing(skeleton: onnx.ModelProto, outline: Outline, shown: Sequence[int], fused: FusedGraph) -> bytes:
    """A fused node is drawn if any of the nodes that it stands for is shown."""
    hidden = {outline.nodes[at].id for at in outline.hidden}
    hidden |= {name for name, helper in fused.helpers.items() if helper.is_shape_arithmetic and not outline.shapes}
    kept = {outline.nodes[fused.stand_in(at)].id for at in _with_context(outline, shown)}
    kept |= {name for name, helper in fused.helpers.items() if helper.added_for in kept and name not in hidden}
    model = onnx.ModelProto(
        ir_version=max(skeleton.ir_version, 10),  # The first with metadata on nodes.
        opset_import=skeleton.opset_import,
        graph=_main_graph(skeleton.graph, outline, kept, hidden),
    )
    for depth, graph in enumerate(graphs(model.graph)):
        if depth:
            names = {node.name for node in _pick(graph, outline, kept, hidden)}
            for at in reversed(range(len(graph.node))):
                if graph.node[at].name not in names:
                    del graph.node[at]
        for node in graph.node:
            del node.metadata_props[:]
            is_explained = node.op_type == "Cast" or node.name in fused.helpers
            position = outline.index.get(node.name, _EXPLAINED if is_explained else _UNEXPLAINED)
            node.metadata_props.add(key=TAG, value=str(position))
    return model.SerializeToString()
