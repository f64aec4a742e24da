"""Keeps onnxruntime's optimiser from making a model that it then cannot load.

A *barrier* is a Reshape of a value to its own shape. It copies nothing, and no fusion matches across it.

What the runtime's clean-up makes of a CastLike that reads a norm's input is unpredictable, so both outcomes are
covered.
"""

from collections.abc import Collection, Iterator

import onnx

from ..model import walk
from ..model.graph import Graph, Node
from ..model.shapes import stated_shapes
from ..model.types import FP32
from ..regions import norm
from ..regions.view import RuntimeView
from ..targets.lowtype import LOW_NAMES
from ..targets.target import Target

Edge = tuple[str, str]  # A value, and the id of a node that reads it.
_PASSED_THROUGH = ("Cast", "Identity", "Dropout", "Transpose")


def known_faults(graph: Graph, target: Target) -> set[Edge]:
    """The edges that need a barrier, in a mixed graph that has its `value_info`."""
    if LOW_NAMES.keys().isdisjoint(graph.types.values()):
        return set()
    ops, edges = {node.op for node in graph.nodes}, set(_batch_transposes(graph))
    if "ReduceMean" in ops:
        for early in {False, "CastLike" in ops}:
            edges.update(_mistyped_norms(RuntimeView(graph, early).knowing(stated_shapes), target))
    return edges


def _mistyped_norms(view: RuntimeView, target: Target) -> Iterator[Edge]:
    """A fused norm absorbs the Casts around its statistics, and fails to load if its input and scale types then differ.

    The default plan avoids that, so only an override can cause it.
    """
    graph = view.graph
    for found in norm.matches(view):
        kernel = norm.kernel_of(view, found)
        if kernel is None or found.scale is None:
            continue
        data = found.data if kernel == norm.LAYER_NORM else view.inputs(found.square)[0]
        cast = (
            view.producer(data, "Cast")
            if view.is_private(data, found.statistics) and view.is_local(data, found.square)
            else None
        )
        types = {graph.types.get(name) for name in (cast.inputs[0] if cast else data, found.scale.outputs[0])}
        if len(types) == 1 or all(
            one == FP32 or LOW_NAMES.get(one or "") in target.mixed_fusions.get(kernel, ()) for one in types
        ):
            continue
        # A barrier after the first Cast keeps the norm fused. Otherwise it must separate the scale from the norm.
        keeps_fusion = graph.types.get(data) == graph.types.get(found.scale.outputs[0])
        value = data if keeps_fusion else found.apply[0].outputs[0]
        for index in view.indexes(*view.readers(value)):
            node = graph.nodes[index]
            yield from ((name, node.id) for name in node.inputs if view.name(name) == value)


def _batch_transposes(graph: Graph) -> Iterator[Edge]:
    """The runtime tries to fold a Transpose of the first axis into a MatMul, and swaps it with any Cast between them.

    If the MatMul's inputs differ in rank, it aborts half-way through, and then fails or crashes. The Cast may be one
    that the CPU provider inserts itself.
    """
    for node in graph.nodes:
        for name in node.inputs if node.op == "MatMul" else ():
            chain = list(_chain(graph, name))
            order: list[int] = []
            for step in (step for step in chain if step.op == "Transpose"):
                perm = walk.attribute(step.proto, "perm", [])
                order = [perm[axis] for axis in order] if len(perm) == len(order) else perm
            touches_low = any(
                graph.types.get(one) in LOW_NAMES for step in chain for one in (*step.inputs, *step.outputs)
            )
            if len(order) > 2 and order[0] == 1 and touches_low:
                shapes = graph.derived(stated_shapes)
                if any(len(shapes.get(operand, ())) != len(order) for operand in node.inputs):
                    yield name, node.id


def _chain(graph: Graph, name: str) -> Iterator[Node]:
    while (node := graph.producer.get(name)) and node.op in _PASSED_THROUGH:
        yield node
        name = node.inputs[0]


def low_edges(graph: Graph) -> list[list[Edge]]:
    """Every edge that the conversion may have changed, grouped by the ops at its two ends."""
    groups: dict[tuple[str, str], list[Edge]] = {}
    for node in graph.nodes:
        for name in node.inputs:
            producer = graph.producer.get(name)
            changed = graph.types.get(name) in LOW_NAMES or (producer and producer.op == "Cast" and graph.is_fp32(name))
            if producer and changed and name not in graph.constants:
                groups.setdefault((producer.op, node.op), []).append((name, node.id))
    return list(groups.values())


def with_barriers(graph: Graph, edges: Collection[Edge]) -> Graph:
    if not edges:
        return graph
    model = walk.copy_of(graph.proto)
    names = walk.Names.of(model.graph)
    for inner in walk.graphs(model.graph):
        nodes, behind = [], dict[str, str]()
        annotated = {value.name: value for value in inner.value_info}
        for node in inner.node:
            for at, name in enumerate(node.input):
                if (name, node.name) not in edges:
                    continue
                if name not in behind:
                    shape, behind[name] = names.fresh(f"{name}_shape"), names.fresh(f"{name}_unfused")
                    for op, inputs, output in (("Shape", [name], shape), ("Reshape", [name, shape], behind[name])):
                        nodes.append(onnx.helper.make_node(op, inputs, [output], names.fresh(f"{behind[name]}_{op}")))
                    if name in annotated:
                        inner.value_info.add(name=behind[name], type=annotated[name].type)
                node.input[at] = behind[name]
            nodes.append(node)
        walk.replace(inner.node, nodes)
    return Graph(model, graph.weights, graph.origins)
