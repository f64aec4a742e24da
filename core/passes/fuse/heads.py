"""Tensors of [batch, heads, tokens, size], and the orders in which a model stores those four axes."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from ...model.graph import Node
from ...model.shapes.dims import Dims, product
from .layout import Chain, Layout
from .source import Source
from .writer import Writer

Order = tuple[int, int, int, int]  # The stored axes, the outermost first.
BY_TOKEN, BY_HEAD, BY_POSITION, BY_CHANNEL = (0, 2, 1, 3), (0, 1, 2, 3), (2, 0, 1, 3), (0, 1, 3, 2)
ORDERS = (BY_TOKEN, BY_HEAD, BY_POSITION, BY_CHANNEL)


def in_order(dims: Dims, order: Order) -> Dims:
    return tuple(dims[axis] for axis in order)


def stored_as(dims: Dims, order: Order) -> Layout:
    """The layout of a tensor of `dims` whose base has its axes in `order`."""
    return Layout.of(in_order(dims, order)).transposed([order.index(axis) for axis in range(4)])


def hidden_states(dims: Dims) -> Dims:
    """[batch, tokens, heads * size], the form that fused ops take and give."""
    return dims[0], dims[2], product(dims[1], dims[3])


class Heads(NamedTuple):
    """All of the value `base`, as a tensor of `dims`. The source makes that with `nodes`, times `factor`."""

    base: str
    order: Order
    dims: Dims
    nodes: tuple[Node, ...] = ()
    factor: float = 1.0
    origin: Chain | None = None  # The longest way to it, which may start at a part of a larger value.

    @property
    def key(self) -> Hashable:
        """In `Writer.hidden_states`."""
        return self.base, self.order, self.dims

    def write(self, out: Writer, order: Order) -> str:
        """With its four axes in `order`."""
        value = out.reshape(self.base, out.source.dims(self.base), in_order(self.dims, self.order))
        return out.transpose(value, [self.order.index(axis) for axis in order])

    def write_hidden_states(self, out: Writer) -> str:
        if known := out.hidden_states.get(self.key):
            return known
        if self.order == BY_TOKEN:
            return out.reshape(self.base, out.source.dims(self.base), hidden_states(self.dims))
        return out.reshape(self.write(out, BY_TOKEN), in_order(self.dims, BY_TOKEN), hidden_states(self.dims))


def as_heads(source: Source, chains: Iterable[Chain]) -> Iterator[Heads]:
    """Those of the chains, each with a layout of four axes, that only reorder the whole of their base.

    Heads that are each repeated, as grouped-query attention's keys are, count once.
    """
    origin = None
    for base, nodes, layout, factor in chains:
        batch, heads, tokens, size = layout.axes
        layout = Layout((batch, heads[:-1] if heads and heads[-1].stride == 0 else heads, tokens, size), layout.offset)
        origin = origin or Chain(base, nodes, layout, factor)
        if product(*layout.dims) == product(*source.dims(base)):
            for order in ORDERS:
                if layout == stored_as(layout.dims, order):
                    yield Heads(base, order, layout.dims, nodes, factor, origin)
                    break


def from_hidden_states(out: Writer, value: str, dims: Dims, order: Order, wanted: Dims) -> str:
    """Gives a fused op's result the order and the shape that the source's has."""
    if order == BY_TOKEN:
        return out.reshape(value, hidden_states(dims), wanted)
    value = out.reshape(value, hidden_states(dims), in_order(dims, BY_TOKEN))
    return out.reshape(out.transpose(value, [BY_TOKEN.index(axis) for axis in order]), in_order(dims, order), wanted)
