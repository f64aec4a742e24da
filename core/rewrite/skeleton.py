"""The copy of a model that a viewer draws."""

import onnx

from ..model import walk, wire
from ..model.shapes import symbolic_shapes
from ..model.types import element_type
from ..plan.plan import Plan, low_nodes, rules_of
from .export import build


def skeleton(plan: Plan, converted: bool = False, shapes: bool = True) -> onnx.ModelProto:
    """The fp32 graph, or the mixed one: each node named by its id, without large weights.

    Values have types, and with `shapes` also shapes, whose inference takes a while the first time.
    """
    rules = rules_of(plan)
    graph = build(rules, low_nodes(plan), plan.io == "low") if converted else rules.graph
    known = dict(rules.graph.derived(symbolic_shapes)) if shapes else {}
    for node in graph.nodes if converted else ():
        if node.id not in rules.graph.index_of and node.op == "Cast" and node.inputs[0] in known:
            known[node.outputs[0]] = known[node.inputs[0]]
    model = walk.copy_of(graph.proto)
    for _, tensor in walk.tensors(model.graph):
        if wire.key_of(tensor) is not None:
            wire.without_data(tensor)
    for inner in walk.graphs(model.graph):
        returned = {value.name for value in inner.output}
        written = [name for node in inner.node for name in node.output if name not in returned]
        walk.replace(
            inner.value_info,
            [
                onnx.helper.make_tensor_value_info(name, code, known.get(name))
                for name in written
                if (code := element_type(graph.types.get(name)))
            ],
        )
    return model
