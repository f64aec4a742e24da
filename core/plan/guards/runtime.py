"""Nodes that the runtime would run worse in the low type."""

from ...model import walk
from .holds import Hold, Holds


def guard_runtime(holds: Holds) -> None:
    graph = holds.graph
    for index, lowering in holds.lowerings.items():
        node = graph.nodes[index]
        if not lowering.has_kernel:
            text = f"CUDA has no {holds.low.name} kernel for {node.op} at opset {graph.opsets.get(node.domain, 1)}"
            advice = f"; --opset {lowering.better_opset} has one." if lowering.better_opset else "."
            holds.node(node, Hold("no_kernel", text + advice))
        if node.op in ("ScatterND", "ScatterElements") and walk.attribute(node.proto, "reduction") in (b"add", b"mul"):
            text = f"It accumulates in '{node.outputs[0]}' itself, so {holds.low.name} would round after every term."
            holds.node(node, Hold("lost_precision", text))
        producers = [graph.producer.get(name) for name in holds.rounded_by(node)[:2]]
        if node.heavy and producers and all(item and item.op_type == "DequantizeLinear" for item in producers):
            text = "Its inputs are quantised, and a Cast after DequantizeLinear would stop it running on integers."
            holds.node(node, Hold("quantised", text))
