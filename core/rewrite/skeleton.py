"""The copy of a model that a viewer draws."""

import onnx

from ..model import walk, wire
from ..model.shapes import ProvedShapes, proved_shapes
from ..model.types import element_type
from ..plan.plan import Plan, assignment_of, rules_of
from .export import build


def skeleton(plan: Plan, converted: bool = False, shapes: bool = True) -> onnx.ModelProto:
    """The fp32 graph, or the mixed one: each node named by its id, without large weights.

    Values have types, and with `shapes` also shapes.
    """
    rules = rules_of(plan)
    graph = build(rules, assignment_of(plan)) if converted else rules.source
    proved = graph.derived(proved_shapes) if shapes else ProvedShapes({}, frozenset(), {})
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
                onnx.helper.make_tensor_value_info(name, code, proved.for_display(name))
                for name in written
                if (code := element_type(graph.types.get(name)))
            ],
        )
    return model
