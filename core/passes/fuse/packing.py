"""The layers that give Q, K and V, as one product with their weights side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...model import recipes
from ...model.graph import Node
from ...model.recipes import Recipe
from ...model.shapes.dims import Dims, product
from .fusion import Fusion, Unfusable
from .heads import BY_POSITION, BY_TOKEN, Heads, from_hidden_states, stored_as
from .layout import Axis, Chain
from .linear import Linear
from .source import Source
from .writer import Writer


class Projection(NamedTuple):
    """Heads as some columns of a linear layer's result. The source cuts them out by `chain`."""

    layer: Linear
    columns: np.ndarray
    data: Heads  # The layer's input, as one head.
    chain: Chain

    @property
    def nodes(self) -> tuple[Node, ...]:
        return *self.layer.steps, *self.chain.nodes


def projections(source: Source, layers: Mapping[str, Linear], operands: Sequence[Heads]) -> tuple[Projection, ...]:
    """One for each operand, if they all come from layers on one input. `layers` are by their results."""
    found = [one for heads in operands if heads.origin and (one := _projection(source, layers, heads.origin))]
    return tuple(found) if len(found) == len(operands) and all(one.data == found[0].data for one in found) else ()


def _projection(source: Source, layers: Mapping[str, Linear], chain: Chain) -> Projection | None:
    if (layer := layers.get(chain.base)) is None:
        return None
    batch, heads, tokens, size = chain.layout.axes
    rows: Dims = chain.layout.dims[0], 1, chain.layout.dims[2], layer.width
    if product(*rows) != product(*source.dims(chain.base)) or (columns := _offsets((*heads, *size))) is None:
        return None
    columns += chain.layout.offset
    for order in (BY_TOKEN, BY_POSITION):  # Each token's heads must come from that token's row.
        if stored_as(rows, order).axes[::2] == (batch, tokens) and columns.max() < layer.width:
            return Projection(layer, columns, Heads(layer.data, order, (*rows[:3], source.dims(layer.data)[-1])), chain)
    return None


def _offsets(runs: Axis) -> np.ndarray | None:
    """The place of each element of an axis, if its runs are fixed."""
    found = np.zeros(1, np.int64)
    for length, stride in runs:
        if not isinstance(length, int) or not isinstance(stride, int):
            return None
        found = (found[:, None] + np.arange(length) * stride).ravel()
    return found


def packed(out: Writer, parts: Sequence[Projection]) -> tuple[str, str]:
    """The weight and the bias of the one layer."""
    cuts = [(one.layer, one.columns) for one in parts]
    if all(layer is cuts[0][0] for layer, _ in cuts):
        cuts = [(cuts[0][0], np.concatenate([columns for _, columns in cuts]))]
    pieces = [[_columns(recipe, columns) for recipe in layer.recipes(out.source)] for layer, columns in cuts]
    weight, bias = (recipes.Concat(some, len(some[0].shape) - 1) if some[1:] else some[0] for some in zip(*pieces))
    biases = (layer.bias for layer, _ in cuts if layer.bias)
    return out.weight(weight, *(layer.weight for layer, _ in cuts)), out.weight(bias, *biases)


def _columns(recipe: Recipe, columns: np.ndarray) -> Recipe:
    is_all = np.array_equal(columns, np.arange(recipe.shape[-1]))
    return recipe if is_all else recipes.Columns(recipe, columns.tolist())


@dataclass(frozen=True, eq=False)
class PackedLayers(Fusion):
    """For an attention whose op cannot compute the layers itself: one MatMul, and a Split."""

    parts: tuple[Projection, ...]
    operands: tuple[Heads, ...]

    @classmethod
    def of(cls, source: Source, layers: Mapping[str, Linear], operands: Sequence[Heads]) -> "PackedLayers | None":
        parts, bases = projections(source, layers, operands), {one.base for one in operands}
        if not parts or len(bases) < len(operands) or any(a.chain.factor != b.factor for a, b in zip(parts, operands)):
            return None
        nodes = {node for part, heads in zip(parts, operands) for node in part.nodes if node not in heads.nodes}
        ends = {source.graph.producer[name] for name in bases}
        # With one end, the source has a packed layer and a Split already.
        if len(ends) == 1 or any(name not in bases for node in ends for name in node.outputs):
            return None
        if not nodes <= {*ends, *source.only_for(nodes, ends)}:
            return None
        members = source.view.indexes(*nodes)
        return cls("packed QKV", parts[0].layer.anchor, members, operands[0].base, parts, tuple(operands))

    def write(self, out: Writer) -> None:
        if reason := next(filter(None, (one.layer.misfit(out) for one in self.parts)), None):
            raise Unfusable(reason)
        if self.anchor.index in out.setting.unpacked:
            raise Unfusable("its layers have different types of weights")
        (weight, bias), widths = packed(out, self.parts), [len(one.columns) for one in self.parts]
        (value,) = out.fused("MatMul", self.parts[0].data.write_hidden_states(out), weight)
        value = out.op("Add", value, bias) if any(one.layer.bias for one in self.parts) else value
        readers = (node.index for one in self.operands for node in out.source.uses(one.base))
        if all(out.setting.type_of(index) == "fp32" for index in readers):  # One Cast will do for all three.
            out.precision = "fp32"
        inputs, sizes = ([value], widths) if out.opset < 13 else ([value, out.integers(widths)], None)
        pieces = out.node("Split", inputs, len(widths), axis=2, split=sizes).proto.output
        shaped = [
            from_hidden_states(out, piece, one.dims, one.order, out.source.dims(one.base))
            for one, piece in zip(self.operands, pieces)
        ]
        for one, piece, value in zip(self.operands, pieces, shaped):
            out.hidden_states[one.key] = piece
            out.replace(one.base, value)
