"""Attention, softmax(scale · Q Kᵀ + bias) V, recognised by what it computes. `attention_ops.py` writes it.

The match starts at a Softmax between two products of activations. `layout.py` proves where Q, K and V come from, so
any spelling of heads, of grouped keys and of a packed projection is the same to it.
"""

from collections.abc import Iterator, Mapping

from ...model import walk
from ...model.graph import Node
from ...model.shapes.dims import Dim, Dims, product, quotient
from .attention_ops import Attention, Cache, Output
from .fusion import Fusion, Miss, Unfusable
from .heads import BY_CHANNEL, BY_HEAD, ORDERS, Heads, Order, as_heads, stored_as
from .layout import RESHAPES, Chain, Layout, after, chains
from .linear import Linear
from .packing import PackedLayers, projections
from .rotary import Rotary
from .scores import scale_of, steps_of
from .source import Source


def find(source: Source, layers: Mapping[str, Linear], others: Mapping[str, Fusion]) -> Iterator[Fusion | Miss]:
    """`layers` and the `others` are by their results."""
    for softmax, path in source.score_paths.items():
        try:
            found = _Matcher(source, softmax, layers, {*layers, *others}).match(path)
        except Unfusable as why:
            yield Miss("attention", softmax, str(why))
            continue
        yield found
        # A cache or a rotation stands between the layers and the attention.
        operands = [found.query, *([cache.new for cache in found.caches] or (found.key, found.value))]
        operands = [other.data if isinstance(other := others.get(one.base), Rotary) else one for one in operands]
        if packing := PackedLayers.of(source, layers, operands):  # It is dropped if the attention takes the layers in.
            yield packing
    for node in source.view.nodes:
        mix = source.next(node, "MatMul", "Einsum") if node.op == "Softmax" and node not in source.score_paths else None
        if mix and source.graph.is_fp32(node.outputs[0]) and source.view.constant.isdisjoint(source.view.inputs(mix)):
            yield Miss("attention", node, "its scores are not one MatMul with scales, biases and masks")


class _Matcher:
    def __init__(self, source: Source, softmax: Node, layers: Mapping[str, Linear], stops: set[str]) -> None:
        self.source, self.view, self.softmax, self.layers, self.stops = source, source.view, softmax, layers, stops

    def match(self, path: list[tuple[Node, str]]) -> Attention:
        source, view, softmax, (first, _) = self.source, self.view, self.softmax, path[0]
        steps, scores = steps_of(source, path[1:]), source.dims(first.outputs[0])
        rank = len(source.dims(softmax.outputs[0]))
        if walk.attribute(softmax.proto, "axis", -1 if source.graph.opsets[""] >= 13 else 1) not in (-1, rank - 1):
            raise Unfusable("its Softmax is not over the keys")
        between, second = self._to_values()
        inner = [*(node for node, _ in path), softmax, *between]
        if len(source.only_for(inner, [second])) < len(inner):
            raise Unfusable("another node reads its scores or its weights")
        outputs = list(self._after(second))
        context, (queries, keys) = source.dims(second.outputs[0]), view.inputs(first)
        if min(len(source.dims(name)) for name in (queries, keys, view.inputs(second)[1])) < 2:
            raise Unfusable("one of its products is with a vector")
        heads = self._heads(scores[:-2], context[-1], outputs)
        size = source.dims(queries)[-1]
        if not all(isinstance(dim, int) for dim in (heads, size, context[-1])):
            raise Unfusable("the number or the size of its heads is not fixed")
        batch = quotient(product(*scores[:-2]), heads) or 0
        if product(*context[:-1]) != product(*scores[:-1]):
            raise Unfusable("its values are not proved to have the batch and the heads of its scores")
        query = self._operand(queries, scores[:-2], (batch, heads), BY_HEAD)
        key = self._operand(keys, scores[:-2], (batch, heads), BY_CHANNEL)
        value = self._operand(view.inputs(second)[1], context[:-2], (batch, heads), BY_HEAD)
        if query.dims[1] != heads or key.dims[1] != value.dims[1]:
            raise Unfusable("its heads are not grouped as in grouped-query attention")
        output = self._output(second, outputs, (batch, heads, scores[-2], context[-1]))
        last = output.nodes[-1] if output.nodes else second
        own = source.only_for([*inner, second, *output.nodes, *query.nodes, *key.nodes, *value.nodes], [last])
        parts = projections(source, self.layers, (query, key, value)) if key.dims[1] == heads else ()
        projecting = {node for one in parts for node in one.nodes}
        caches = tuple(filter(None, map(self._cache, (key, value))))
        return Attention(
            *("attention", softmax, view.indexes(last, *own), last.outputs[0], query, key, value),
            projections=parts if projecting <= set(source.only_for([*projecting, *own], [last])) else (),
            caches=caches if len({cache.concat for cache in caches}) == 2 else (),
            steps=tuple(steps),
            scale=scale_of(steps),
            output=output,
            zeroes_masked_rows=any(node.op == "IsNaN" for node in between),
        )

    def _to_values(self) -> tuple[list[Node], Node]:
        """The nodes between the Softmax and the product with V, and that product."""
        source, last, between = self.source, self.softmax, list[Node]()
        uses = {node.op: node for node in source.uses(last.outputs[0])}
        if uses.keys() == {"IsNaN", "Where"}:  # torch writes this for rows in which everything is masked.
            is_nan, zero, weights = self.view.inputs(uses["Where"])
            if (is_nan, source.number(zero), weights) == (uses["IsNaN"].outputs[0], 0, last.outputs[0]):
                between, last = [uses["IsNaN"], uses["Where"]], uses["Where"]
        while (node := source.next(last, *RESHAPES)) and source.dims(node.outputs[0])[-2:] == source.dims(
            last.outputs[0]
        )[-2:]:
            between.append(last := node)
        second = source.next(last, "MatMul")
        if second is None or self.view.inputs(second)[0] != last.outputs[0]:
            raise Unfusable("its weights do not go straight to a product with the values, and only there")
        return between, second

    def _after(self, node: Node) -> Iterator[Node]:
        """The nodes that only rearrange its result."""
        while moved := self.source.next(node, *RESHAPES, "Transpose"):
            yield (node := moved)

    def _heads(self, leading: Dims, size: Dim, outputs: list[Node]) -> Dim:
        """`leading` are the scores' axes before the queries. Unless they are two, it takes the width of the result."""
        if len(leading) != 2:
            for node in outputs:
                count = quotient((self.source.shape(node.outputs[0]) or (0,))[-1], size)
                if isinstance(count, int) and count > 1 and quotient(product(*leading), count):
                    return count
        return product(*leading[1:])

    def _ways(self, name: str, leading: Dims, split: Dims, order: Order) -> list[Chain]:
        """`chains`, each with its layout as [batch, heads, tokens, size].

        The value is broadcast over the axes `leading`, which are `split` into batch and heads. Its last two are in
        `order`.
        """
        found = []
        for chain in chains(self.source, name, self.softmax, self.stops):
            matrix = chain.layout.dims[-2:]
            broadcast = chain.layout.expanded((*leading, *matrix))
            if layout := broadcast and broadcast.reshaped((*split, *matrix)):
                found.append(chain._replace(layout=layout.transposed(order)))
        return found

    def _operand(self, name: str, leading: Dims, split: Dims, order: Order) -> Heads:
        if heads := next(as_heads(self.source, self._ways(name, leading, split, order)), None):
            return heads
        raise Unfusable(f"'{name}' is not proved to have the batch and the heads of its scores")

    def _cache(self, heads: Heads) -> Cache | None:
        """For keys or values that are a cache with this run's added at its end."""
        concat = self.source.producer(heads.base, self.softmax, "Concat")
        if not concat or len(concat.inputs) != 2 or self.source.dims(heads.base) != heads.dims:
            return None
        if Layout.of(heads.dims) != stored_as(heads.dims, heads.order) or walk.attribute(concat.proto, "axis") not in (
            2,
            -2,
        ):
            return None
        past, new = self.view.inputs(concat)
        own = self.source.dims(new)
        ways = [way for way in self._ways(new, own[:2], own[:2], BY_HEAD) if way.factor == 1]
        added = next((one for one in as_heads(self.source, ways) if one.dims == own), None)
        return Cache(concat, past, added) if added and own[1::2] == heads.dims[1::2] else None

    def _output(self, second: Node, outputs: list[Node], dims: Dims) -> Output:
        """Follows the result until its heads are side by side again, or as far as is proved."""
        found, nodes = Output((), BY_HEAD, dims, self.source.dims(second.outputs[0])), list[Node]()
        layout = Layout.of(dims).reshaped(found.shape)
        for node in outputs:
            if found.nodes and found.shape[-1] != dims[-1]:
                break
            nodes.append(node)
            if (layout := after(self.source, layout, node, node.outputs[0])) is None:
                break
            flat = layout.reshaped((product(*dims),))
            for order in ORDERS:
                if flat == Layout.of(dims).transposed(order).reshaped((product(*dims),)):
                    found = Output(tuple(nodes), order, dims, layout.dims)
                    break
        return found
