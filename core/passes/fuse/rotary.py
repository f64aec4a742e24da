"""Rotary position embeddings: x · cos + (-x₂, x₁) · sin, on all of each head or on its first channels.

The fused op looks up half-length rows of cos and sin by position. It is given the model's own rows for this run, and
the positions 0, 1, 2 and so on. So it does not matter how the model computes its angles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ...model import walk
from ...model.graph import Node
from ...model.shapes.dims import Dims
from .fusion import RUNTIME, Fusion, Miss, Unfusable
from .heads import BY_HEAD, BY_TOKEN, Heads, Order, as_heads, from_hidden_states, in_order
from .layout import MOVES, Layout, chains
from .source import Source
from .writer import Writer

_BY_ELEMENT = ("Cos", "Sin", "Cast")


@dataclass(frozen=True, eq=False)
class Rotary(Fusion):
    data: Heads
    order: Order  # Of `result`.
    cos: str
    sin: str
    size: int  # How many channels of each head it rotates.

    def write(self, out: Writer) -> None:
        dims, half = self.data.dims, self.size // 2
        span = [out.integers([number]) for number in (0, half, -1)]
        cos, sin = (
            out.op("Reshape", out.op("Slice", out.read(name), *span), out.integers([-1, half]))
            for name in (self.cos, self.sin)
        )
        rows = out.op("Gather", out.op("Shape", cos), out.integers(0))
        tokens = out.axes(out.read(self.cos), self.order.index(2) - 4)
        positions = out.op("Reshape", out.op("Range", out.integers(0), rows, out.integers(1)), out.shape([-1, tokens]))
        positions = out.op("Expand", positions, out.shape([dims[0], 1]))  # The whole batch may share its angles.
        (value,) = out.fused(
            f"{RUNTIME}.RotaryEmbedding",
            *(self.data.write_hidden_states(out), positions, cos, sin),
            num_heads=dims[1],
            rotary_embedding_dim=self.size,
        )
        out.hidden_states[Heads(self.result, self.order, dims).key] = value
        out.replace(self.result, from_hidden_states(out, value, dims, self.order, in_order(dims, self.order)))


def find(source: Source, stops: set[str]) -> Iterator[Rotary | Miss]:
    """`stops` are the results of other fusions."""
    for neg in source.view.nodes:
        swap = source.next(neg, "Concat") if neg.op == "Neg" and source.graph.is_fp32(neg.outputs[0]) else None
        by_sin = swap and source.next(swap, "Mul")
        if swap and by_sin and (add := source.next(by_sin, "Add")):
            try:
                yield _match(source, neg, swap, by_sin, add, stops)
            except Unfusable as why:
                yield Miss("rotary embedding", add, str(why))


def _padded(dims: Dims) -> Dims:
    return (1,) * (4 - len(dims)) + dims


def _is_part(source: Source, name: str, reader: Node, whole: str, start: int, length: int) -> tuple[Node, ...]:
    """The nodes that cut `name` from the last axis of `whole`. Empty unless it is that part of it."""
    wanted = Layout.of(source.dims(whole)).sliced(-1, start, length)
    found = (chain for chain in chains(source, name, reader, [whole]) if chain.base == whole)
    return next((chain.nodes for chain in found if chain.layout == wanted and chain.factor == 1), ())


def _is_on_last_axis(source: Source, concat: Node) -> bool:
    axis = walk.attribute(concat.proto, "axis")
    return len(concat.inputs) == 2 and axis in (-1, len(source.dims(concat.outputs[0])) - 1)


def _match(source: Source, neg: Node, swap: Node, by_sin: Node, add: Node, stops: set[str]) -> Rotary:
    view, dims = source.view, source.dims(swap.outputs[0])
    by_cos = source.producer(view.other(add, by_sin.outputs[0]), add, "Mul")
    if len(dims) != 4 or not isinstance(size := dims[-1], int):
        raise Unfusable("its input is not known to have four axes, with a fixed head size")
    half, (negated, first) = size // 2, (*view.inputs(swap), "")[:2]
    for at, other in permutations(range(2)) if by_cos and negated == neg.outputs[0] else ():
        assert by_cos
        data, cos = view.inputs(by_cos)[at], by_cos.inputs[other]
        if source.shape(data) == dims and _is_on_last_axis(source, swap):
            halves = (
                _is_part(source, first, add, data, 0, half),
                _is_part(source, view.inputs(neg)[0], add, data, half, half),
            )
            if all(halves) and size == 2 * half:
                break
    else:
        raise Unfusable("it does not swap the two halves of each head")
    sin = by_sin.inputs[view.inputs(by_sin)[0] == swap.outputs[0]]
    table = _padded(source.dims(cos))
    order = BY_HEAD if table[1] == 1 and (table[2] != 1 or dims[2] == 1) else BY_TOKEN
    if table != _padded(source.dims(sin)) or len(table) > 4 or table[order.index(1)] != 1 or len(source.dims(cos)) < 2:
        raise Unfusable("its angles differ from head to head")
    if table[order.index(2)] == 1 != dims[order.index(2)] or (1 in dims[:1] and table[0] != 1):
        raise Unfusable("it has not one row of angles for each token")
    if not all(_has_equal_halves(source, view.name(name), size) for name in (cos, sin)):
        raise Unfusable("the two halves of its cos and sin cannot be proved equal")
    nodes, last = [neg, swap, by_sin, by_cos, *halves[0], *halves[1]], add
    if partial := _partial(source, add, data, size):
        nodes, last, data = [*nodes, add, *partial[2]], partial[0], partial[1]
    to_heads = [order.index(axis) for axis in range(4)]
    ways = (chain._replace(layout=chain.layout.transposed(to_heads)) for chain in chains(source, data, add, stops))
    whole = Layout.of(source.dims(data)).transposed(to_heads).dims
    heads = next(one for one in as_heads(source, ways) if one.factor == 1 and one.dims == whole)
    if not isinstance(whole[1], int):
        raise Unfusable("its number of heads is not fixed")
    members = view.indexes(last, *source.only_for([*nodes, *heads.nodes], [last]))
    return Rotary("rotary embedding", add, members, last.outputs[0], heads, order, cos, sin, size)


def _partial(source: Source, add: Node, data: str, size: int) -> tuple[Node, str, tuple[Node, ...]] | None:
    """Where the rotated channels are joined to the rest of their heads: that Concat, the heads, and their Slices."""
    join, cut = source.next(add, "Concat"), source.producer(data, add, "Slice", "Split")
    if not join or not cut or not _is_on_last_axis(source, join) or source.view.inputs(join)[0] != add.outputs[0]:
        return None
    whole = source.view.inputs(cut)[0]
    if len(source.dims(whole)) != 4 or not isinstance(width := source.dims(whole)[-1], int):
        return None
    rotated = _is_part(source, data, add, whole, 0, size)
    rest = _is_part(source, source.view.inputs(join)[1], add, whole, size, width - size)
    return (join, whole, (*rotated, *rest)) if rotated and rest else None


def _has_equal_halves(source: Source, name: str, size: int) -> bool:
    """Whether the last axis, of length `size`, holds the same numbers twice."""
    graph, view, dims = source.graph, source.view, source.shape(name)
    if not dims or dims[-1] != size:
        return False
    if (tensor := source.weight(name)) is not None:
        halves = graph.weights.raw(tensor).view(np.float32).reshape(-1, 2, size // 2)
        return np.array_equal(halves[:, 0], halves[:, 1])
    if (node := graph.producer.get(name)) is None or not node.inputs:
        return False
    inputs = view.inputs(node)
    if node.op == "Concat":
        return _is_on_last_axis(source, node) and inputs[0] == inputs[1]
    if scaled := source.scaled(node):
        return _has_equal_halves(source, scaled[0], size)
    before = source.shape(inputs[0]) or ()
    if node.op == "Transpose":
        keeps_rows = (walk.attribute(node.proto, "perm") or [0])[-1] == len(before) - 1
    elif node.op == "Gather":
        keeps_rows = walk.attribute(node.proto, "axis", 0) not in (-1, len(before) - 1)
    elif node.op == "Slice":
        steps = source.integers(node.inputs[4]) if any(node.inputs[4:]) else [1]
        keeps_rows = steps is not None and set(steps) == {1}
    else:
        keeps_rows = node.op in (*MOVES, *_BY_ELEMENT)
    return keeps_rows and _has_equal_halves(source, inputs[0], size)
