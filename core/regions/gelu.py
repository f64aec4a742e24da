"""GELU, decomposed into elementary ops.

    exact:   x/2 · (1 + erf(x / √2))
    by tanh: x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))

It fuses only with all its nodes in one type. All-fp16 is safe unfused too: x³ overflows from 41 on, but tanh has
saturated to ±1 long before, and is ±1 at infinity as well.
"""

import math
from collections.abc import Iterator

from ..model.graph import Node
from .region import Region
from .view import RuntimeView

_LONGEST_ARGUMENT = 7  # The most nodes between x and the Erf or Tanh.


def find(view: RuntimeView, tolerance: float = 5e-3) -> Iterator[Region]:
    """`tolerance` is how far, relatively, a coefficient may be from the formula's."""
    for node in view.nodes:
        if node.op in ("Erf", "Tanh") and (region := _match(view, node, tolerance)):
            yield region
        elif node.op in ("Gelu", "com.microsoft.Gelu") and (bias := view.bias_before(view.inputs(node)[0], [node])):
            yield Region("GELU", "BiasGelu", (node.index,), neighbours=((bias.index,),))


def _match(view: RuntimeView, curve: Node, tolerance: float) -> Region | None:
    plus_one = view.next(curve, "Add")
    gate = view.next(plus_one, "Mul")
    if not plus_one or not gate or view.scalar(view.other(plus_one, curve.outputs[0])) != 1:
        return None
    # The three factors x, 1/2 and (1 + curve) come in any order.
    factor, known_order = view.other(gate, plus_one.outputs[0]), True
    if view.scalar(factor) == 0.5:
        half, known_order = view.next(gate, "Mul"), curve.op == "Tanh"
        data = view.other(half, gate.outputs[0]) if half else ""
    elif (halved := view.with_scalar(half := view.previous(gate, factor, "Mul"))) and halved[1] == 0.5:
        data = halved[0]
    else:
        halved = view.with_scalar(half := view.next(gate, "Mul"))
        data = factor if halved and halved[1] == 0.5 else ""
    argument: list[Node] = []
    powers = _polynomial(view, view.inputs(curve)[0], data, argument) if data else None
    slope = math.sqrt(0.5) if curve.op == "Erf" else math.sqrt(2 / math.pi)
    wanted = {1: slope} if curve.op == "Erf" else {1: slope, 3: slope * 0.044715}
    if not half or not powers or powers.keys() != wanted.keys():
        return None
    if not all(math.isclose(powers[n], wanted[n], rel_tol=tolerance) for n in wanted):
        return None
    if not all(view.is_private(node.outputs[0], [*argument, curve]) for node in argument):
        return None
    nodes = [*argument, curve, plus_one, gate, half]
    ops = sorted(node.op for node in argument)
    if curve.op == "Erf":
        kernel = "Gelu" if ops == ["Div"] and known_order else None
    else:
        kernel = "FastGelu" if ops in (["Add", "Mul", "Mul", "Pow"], ["Add", "Mul", "Mul", "Mul", "Mul"]) else None
    bias = view.bias_before(data, nodes)
    steps = (view.graph.nodes[index] for index in view.indexes(*argument, curve))
    return Region(
        "GELU",
        kernel,
        view.indexes(*nodes),
        neighbours=((bias.index,),) if bias and kernel else (),
        input=data,
        may_overflow=frozenset(node.outputs[0] for node in steps if node.op != curve.op),
    )


def _polynomial(view: RuntimeView, name: str, data: str, nodes: list[Node]) -> dict[int, float] | None:
    """`name` as a polynomial in `data`: each power's coefficient. Adds the nodes that compute it to `nodes`."""
    if name == data:
        return {1: 1.0}
    if (number := view.scalar(name)) is not None:
        return {0: number}
    node = view.producer(name, "Add", "Mul", "Div", "Pow")
    if node is None or len(nodes) >= _LONGEST_ARGUMENT:
        return None
    nodes.append(node)
    left, right = (_polynomial(view, given, data, nodes) for given in view.inputs(node))
    if left is None or right is None:
        return None
    if node.op == "Pow":
        return {int(right[0]): 1.0} if left == {1: 1.0} and right in ({0: 2}, {0: 3}) else None
    if node.op == "Div":
        return {power: value / right[0] for power, value in left.items()} if right.keys() == {0} and right[0] else None
    terms = [(m + n, a * b) for m, a in left.items() for n, b in right.items()]
    terms = terms if node.op == "Mul" else [*left.items(), *right.items()]
    return {power: sum(value for same, value in terms if same == power) for power, _ in terms}
