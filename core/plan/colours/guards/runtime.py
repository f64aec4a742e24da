"""Nodes that the runtime would run worse in the low type.

Emulation would not show that a Scatter which adds or multiplies accumulates in its output's type. For WebGPU's
ConvTranspose, see https://github.com/microsoft/onnxruntime/issues/28976.
"""

from ....diagnostics import Diagnostic, Option
from ....model import walk
from ....model.graph import Node
from ....model.shapes import proved_shapes
from .constraints import Constraint, Constraints


def no_kernel(constraints: Constraints, node: Node) -> Diagnostic:
    opset, better = constraints.graph.opsets.get(node.domain, 1), constraints.lowerings[node.index].better_opset
    form = f"with {cause}" if (cause := constraints.target.declines(node.proto)) else f"at opset {opset}"
    return Diagnostic(
        "no_kernel",
        "{target} has no {low} kernel for {op} {form}" + (";" if better else "."),
        "{opset} has one." if better else "",
        target=constraints.target.label,
        low=constraints.low.name,
        op=node.op,
        form=form,
        opset=Option("opset", better),
    )


def guard_runtime(constraints: Constraints) -> None:
    graph = constraints.graph
    for index, lowering in constraints.lowerings.items():
        node = graph.nodes[index]
        if lowering.placement != "gpu":
            constraints.node(node, Constraint("no_kernel", no_kernel(constraints, node)))
        if form := constraints.target.fails_low(node.proto):
            text = f"{constraints.target.label}'s {constraints.low.name} kernel for {form} fails as it runs."
            constraints.node(node, Constraint("no_kernel", text))
        if node.op in constraints.target.low_positions and not _is_short(constraints, node):
            low = constraints.low
            text = f"{constraints.target.label} computes its positions in {low.name}, which is wrong beyond"
            text += f" {low.whole:,}, and its result may be that long."
            constraints.node(node, Constraint("integer_range", text))
        if node.op in ("ScatterND", "ScatterElements") and walk.attribute(node.proto, "reduction") in (b"add", b"mul"):
            text = (
                f"It accumulates in '{node.outputs[0]}' itself, so {constraints.low.name} would round after every term."
            )
            constraints.node(node, Constraint("lost_precision", text))
        producers = [graph.producer.get(name) for name in constraints.rounded_by(node)[:2]]
        if node.heavy and producers and all(item and item.op_type == "DequantizeLinear" for item in producers):
            text = "Its inputs are quantised, and a Cast after DequantizeLinear would stop it running on integers."
            constraints.node(node, Constraint("quantised", text))


def _is_short(constraints: Constraints, node: Node) -> bool:
    """Whether every position in the node's result, before padding is cut off, is proved to be exact in the low type."""
    lengths = constraints.graph.derived(proved_shapes).shapes.get(node.outputs[0], ())[2:]
    most = constraints.low.whole - 2 * max(walk.attribute(node.proto, "pads", ()), default=0)
    return bool(lengths) and all(isinstance(length, int) and length <= most for length in lengths)
