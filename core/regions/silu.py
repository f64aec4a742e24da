"""SiLU, x · sigmoid(x), and QuickGELU, x · sigmoid(a · x). Each fuses with all its nodes in one type."""

from collections.abc import Iterator

from ..model import walk
from ..model.graph import Node
from .region import Region
from .view import RuntimeView


def find(view: RuntimeView) -> Iterator[Region]:
    for node in view.nodes:
        if node.op == "com.microsoft.QuickGelu" and walk.attribute(node.proto, "alpha") == 1:
            yield Region("SiLU", "SiLU", (node.index,), neighbours=_gate(view, node))
        product = view.next(node, "Mul") if node.op == "Sigmoid" else None
        if not product:
            continue
        data, argument = view.other(product, node.outputs[0]), view.inputs(node)[0]
        alpha = view.previous(node, argument, "Mul")
        if argument == data:
            yield Region("SiLU", "SiLU", view.indexes(node, product), neighbours=_gate(view, product), input=data)
        elif (scaled := view.with_scalar(alpha)) and scaled[0] == data:
            yield Region("QuickGELU", "QuickGelu", view.indexes(alpha, node, product), input=data)


def _gate(view: RuntimeView, silu: Node) -> tuple[tuple[int, ...], ...]:
    """SwiGLU's Mul."""
    gated, result = view.next(silu, "Mul"), silu.outputs[0]
    return ((gated.index,),) if gated and view.shape(view.other(gated, result)) == view.shape(result) else ()
