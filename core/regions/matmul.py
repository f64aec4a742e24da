"""A MatMul with the neighbours that its kernel absorbs.

    scaled: a · MatMul(b · A, c · B), where A and B may come with their last two axes swapped
    Gemm:   MatMul(A, B) + bias, for matrices or for fixed shapes

The neighbours fuse if they have the MatMul's type. The MatMul's type is never changed to match theirs.
"""

from collections.abc import Iterator

from ..model import walk
from ..model.graph import Node
from .region import Region
from .view import RuntimeView


def find_gemms(view: RuntimeView) -> Iterator[Region]:
    for node in view.nodes:
        add = view.next(node, "Add") if node.op == "MatMul" else None
        if add:
            left, right = (view.shape(name) or () for name in node.inputs)
            bias = view.shape(view.other(add, node.outputs[0])) or ()
            fixed = len(left) > 2 and len(bias) == 1 and all(isinstance(dim, int) for dim in left + right)
            if len(right) == 2 and bias[-1:] == right[1:] and (fixed or len(left) == 2 >= len(bias)):
                yield Region("MatMul with bias", "Gemm", (node.index,), neighbours=((add.index,),))


def find_scaled(view: RuntimeView) -> Iterator[Region]:
    for node in view.nodes:
        if node.op == "MatMul":
            after = view.next(node, "Mul", "Div")
            chains = [_before(view, node, name) for name in dict.fromkeys(view.inputs(node))]
            chains.append((after.index,) if after and view.with_scalar(after) else ())
            if any(chains):
                scaled = any(view.graph.nodes[index].op != "Transpose" for chain in chains for index in chain)
                kind = "scaled MatMul" if scaled else "transposed MatMul"
                yield Region(kind, "FusedMatMul", (node.index,), neighbours=tuple(filter(None, chains)))


def _before(view: RuntimeView, matmul: Node, name: str) -> tuple[int, ...]:
    scale = view.previous(matmul, name, "Mul", "Div")
    if scale and (scaled := view.with_scalar(scale)):
        return (scale.index,) if scaled[0] not in view.constant else ()
    swap = view.previous(matmul, name, "Transpose")
    # The runtime merges consecutive Transposes, and the result no longer just swaps the last two axes.
    if not swap or name in view.constant or view.producer(view.inputs(swap)[0], "Transpose"):
        return ()
    order = walk.attribute(swap.proto, "perm", [])
    rank = len(order)
    return (swap.index,) if rank > 1 and order == [*range(rank - 2), rank - 1, rank - 2] else ()
