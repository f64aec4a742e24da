"""Nodes that the runtime would run worse in the low type."""

from ...diagnostics import Diagnostic, Option
from ...model import walk
from ...model.graph import Node
from .holds import Hold, Holds


def no_kernel(holds: Holds, node: Node) -> Diagnostic:
    opset, better = holds.graph.opsets.get(node.domain, 1), holds.lowerings[node.index].better_opset
    form = f"with {cause}" if (cause := holds.target.declines(node.proto)) else f"at opset {opset}"
    return Diagnostic(
        "no_kernel",
        "{target} has no {low} kernel for {op} {form}" + (";" if better else "."),
        "{opset} has one." if better else "",
        target=holds.target.label,
        low=holds.low.name,
        op=node.op,
        form=form,
        opset=Option("opset", better),
    )


def guard_runtime(holds: Holds) -> None:
    graph = holds.graph
    for index, lowering in holds.lowerings.items():
        node = graph.nodes[index]
        if lowering.placement != "gpu":
            holds.node(node, Hold("no_kernel", no_kernel(holds, node)))
        if node.op in ("ScatterND", "ScatterElements") and walk.attribute(node.proto, "reduction") in (b"add", b"mul"):
            text = f"It accumulates in '{node.outputs[0]}' itself, so {holds.low.name} would round after every term."
            holds.node(node, Hold("lost_precision", text))
        producers = [graph.producer.get(name) for name in holds.rounded_by(node)[:2]]
        if node.heavy and producers and all(item and item.op_type == "DequantizeLinear" for item in producers):
            text = "Its inputs are quantised, and a Cast after DequantizeLinear would stop it running on integers."
            holds.node(node, Hold("quantised", text))
