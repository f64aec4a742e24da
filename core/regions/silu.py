"""SiLU, x · sigmoid(x), and QuickGELU, x · sigmoid(a · x). Each fuses with all its nodes in one type."""

from collections.abc import Iterator

from .region import Region
from .view import RuntimeView


def find(view: RuntimeView) -> Iterator[Region]:
    for sigmoid in view.nodes:
        product = view.next(sigmoid, "Mul") if sigmoid.op == "Sigmoid" else None
        if not product:
            continue
        data, argument = view.other(product, sigmoid.outputs[0]), view.inputs(sigmoid)[0]
        alpha = view.previous(sigmoid, argument, "Mul")
        if argument == data:
            gated = view.next(product, "Mul")  # SwiGLU.
            alike = gated and view.shape(view.other(gated, product.outputs[0])) == view.shape(data)
            neighbours = ((gated.index,),) if gated and alike else ()
            yield Region("SiLU", "SiLU", view.indexes(sigmoid, product), neighbours=neighbours, input=data)
        elif (scaled := view.with_scalar(alpha)) and scaled[0] == data:
            yield Region("QuickGELU", "QuickGelu", view.indexes(alpha, sigmoid, product), input=data)
