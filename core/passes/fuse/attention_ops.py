"""Writes an attention as the fastest op that is right for every length.

- onnxruntime's Attention, if Q, K and V are linear layers on one input. It takes that input and their packed weights.
- MultiHeadAttention, with no cache and no grouped heads. With a bias it must have as many keys as queries, since on
  CUDA it fails whenever 8 divides the queries and not the keys.
- The standard Attention of opset 23, for all else.

GroupQueryAttention is never used: it takes lengths in place of a mask, and so assumes padding on the right.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from ...model.graph import Node
from ...model.shapes.dims import Dims
from ...targets.intermediates import ATTENTION, MULTI_HEAD, PROJECTING_ATTENTION
from .fusion import Fusion
from .heads import BY_HEAD, BY_TOKEN, Heads, Order, from_hidden_states, hidden_states, in_order
from .packing import Projection, packed
from .scores import Step, magnitude, write_bias, write_live_rows
from .writer import Writer

_STANDARD_SINCE = 23


class Cache(NamedTuple):
    concat: Node
    past: str
    new: Heads


class Output(NamedTuple):
    """`nodes` turn the product with V, of `dims`, into a value of `shape` that has those axes in `order`."""

    nodes: tuple[Node, ...]
    order: Order
    dims: Dims
    shape: Dims


@dataclass(frozen=True, eq=False)
class Attention(Fusion):
    query: Heads
    key: Heads
    value: Heads
    projections: tuple[Projection, ...]  # Of Q, K and V, if nothing else reads them.
    caches: tuple[Cache, ...]  # Of K and V, or none.
    steps: tuple[Step, ...]
    scale: float  # Of the scores. Each operand has a factor of its own.
    output: Output
    zeroes_masked_rows: bool

    @property
    def optional(self) -> tuple[Node, ...]:
        cached = (node for cache in self.caches for node in (cache.concat, *cache.new.nodes))
        return *cached, *(node for one in self.projections for node in one.nodes)

    @property
    def _heads(self) -> int:
        return cast(int, self.output.dims[1])

    def write(self, out: Writer) -> None:
        dims = self.output.dims
        bias = write_bias(out, self.steps, (*dims[:3], self.key.dims[2]))
        presents: list[tuple[str, str]] = []
        if self._takes_projections(out):
            value, factor = self._projecting(out, bias.value), self.projections[2].chain.factor
        else:
            value, factor = self._on_heads(out, bias.value, presents), self.value.factor
        if factor != 1:
            value = out.op("Mul", value, out.number(factor))
        if bias.value and self.zeroes_masked_rows and magnitude(out.source, self.steps) == math.inf:
            value = out.op(
                "Mul", out.reshape(value, hidden_states(dims), in_order(dims, BY_TOKEN)), write_live_rows(out, bias)
            )
            value = out.reshape(value, in_order(dims, BY_TOKEN), hidden_states(dims))
        out.replace(self.result, from_hidden_states(out, value, dims, self.output.order, self.output.shape))
        for name, present in presents:
            out.replace(name, present)

    def _takes_projections(self, out: Writer) -> bool:
        if not self.projections or any(one.layer.misfit(out) for one in self.projections):
            return False
        if self.anchor.index in out.setting.unpacked:  # The op reads only floats.
            return False
        return out.takes("the layers that give Q, K and V", (node for one in self.projections for node in one.nodes))

    def _projecting(self, out: Writer, bias: str) -> str:
        query, key, _ = self.projections
        return out.fused(
            PROJECTING_ATTENTION,
            *(query.data.write_hidden_states(out), *packed(out, self.projections), "", "", bias),
            num_heads=self._heads,
            qkv_hidden_sizes=[len(one.columns) for one in self.projections],
            scale=self.scale * query.chain.factor * key.chain.factor,
        )[0]

    def _on_heads(self, out: Writer, bias: str, presents: list[tuple[str, str]]) -> str:
        """Adds the caches that the op writes to `presents`, each after the name that it has in the source."""
        query, key, value = self.query, self.key, self.value
        scale, groups = self.scale * query.factor * key.factor, key.dims[1]
        standard: dict[str, Any] = {"since": _STANDARD_SINCE, "scale": scale}
        if self._takes_caches(out):
            caches = self.caches
            new = (one.write_hidden_states(out) for one in (query, *(cache.new for cache in caches)))
            inputs = *new, bias, *(cache.past for cache in caches)
            result, *grown = out.fused(
                ATTENTION, *inputs, outputs=3, q_num_heads=self._heads, kv_num_heads=groups, **standard
            )
            presents += zip((cache.concat.outputs[0] for cache in caches), grown)
            return result
        # Keys and values that are stored by head are usually a long cache, so they are not transposed.
        by_head = all(one.order == BY_HEAD and one.key not in out.hidden_states for one in (key, value))
        by_head &= key.dims[3] == value.dims[3]  # MultiHeadAttention insists.
        keys, values = (one.write(out, BY_HEAD) if by_head else one.write_hidden_states(out) for one in (key, value))
        if groups == self._heads and (not bias or query.dims[2] == key.dims[2]):
            inputs = query.write_hidden_states(out), keys, values, "", "", bias
            return out.fused(MULTI_HEAD, *inputs, num_heads=self._heads, scale=scale)[0]
        if not by_head:
            inputs = query.write_hidden_states(out), keys, values, bias
            return out.fused(ATTENTION, *inputs, q_num_heads=self._heads, kv_num_heads=groups, **standard)[0]
        (result,), dims = (
            out.fused(ATTENTION, query.write(out, BY_HEAD), keys, values, bias, **standard),
            self.output.dims,
        )
        return out.reshape(out.transpose(result, BY_TOKEN), in_order(dims, BY_TOKEN), hidden_states(dims))

    def _takes_caches(self, out: Writer) -> bool:
        concats = [cache.concat for cache in self.caches]
        if not concats or any(concat.outputs[0] in out.producer for concat in concats):  # Layers may share a cache.
            return False
        moves = out.source.only_for((node for cache in self.caches for node in cache.new.nodes), concats)
        return out.takes("the cache's Concats", [*concats, *moves])
