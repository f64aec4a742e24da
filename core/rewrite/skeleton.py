"""The copy of a model that a viewer draws."""

import onnx

from ..model import walk, wire
from ..model.shapes import ProvedShapes, proved_shapes
from ..model.types import element_type
from ..plan.fusing import fused_plan
from ..plan.plan import Plan, assignment_of, rules_of
from .export import build


def skeleton(plan: Plan, converted: bool = False, shapes: bool = True) -> onnx.ModelProto:
    """The fp32 graph, or the mixed one: each node named by its id, without large weights.

    Values have types, and with `shapes` also shapes. With `fuse`, the mixed graph is the fused one. A node that fusing
    adds has `added_for` in its metadata: the id of its fusion, or else of the node whose shape arithmetic it does.
    """
    rules = rules_of(plan)
    graph = build(rules, assignment_of(plan)) if converted else rules.source
    proved = graph.derived(proved_shapes) if shapes else ProvedShapes({}, frozenset(), {})
    model = walk.copy_of(graph.proto)
    for _, tensor in walk.tensors(model.graph):
        if wire.key_of(tensor) is not None:
            wire.without_data(tensor)
    purposes = _purposes(plan) if converted and rules.fusing else {}
    for inner in walk.graphs(model.graph):
        for node in inner.node:
            if node.name in purposes:
                node.metadata_props.add(key="added_for", value=purposes[node.name])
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


def _purposes(plan: Plan) -> dict[str, str]:
    """By the name of each node that fusing adds, the id of the source's node that it is for."""
    found = fused_plan(rules_of(plan), assignment_of(plan))
    graph = found.before.wiring.graph
    return {name: graph.source_id(new.added_for.index) for name, new in found.fused.added.items()}
