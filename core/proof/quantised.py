"""Ranges through the two ops whose weights are quantised in blocks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from ..model import blockwise
from ..model.elements import numpy_type
from ..model.weights import Weights
from .interval import Ellipsoid, Interval, Unproved, around, rounding
from .matrices import times_matrix
from .products import biased
from .step import Rule, Step

_WEIGHTS_AT_ONCE = 1 << 18
# An `accuracy_level` over 1 lets a kernel round its operands to fp16 or bf16, or its input to int8. That moves a term
# by less than this share of the input's peak would.
_COARSE = 2.0**-7


@dataclass(frozen=True)
class _Packed:
    """The weight of a MatMulNBits. Each row is one output's weights."""

    tensors: tuple[TensorProto, ...]  # The codes, the scales and any zero points.
    terms: int
    outputs: int
    bits: int
    block_size: int
    transposed: bool = True

    @property
    def blocks(self) -> int:
        return -(-self.terms // self.block_size)

    @property
    def widths(self) -> tuple[int, ...]:
        """How many elements each tensor has for one row."""
        are_packed = self.tensors[-1].data_type == TensorProto.UINT8
        zero_points = -(-self.blocks * self.bits // 8) if are_packed else self.blocks
        return (self.blocks * self.block_size * self.bits // 8, self.blocks, zero_points)[: len(self.tensors)]

    @property
    def key(self) -> bytes:
        layout = repr((self.terms, self.bits, self.block_size)).encode()
        return layout + b"".join(tensor.SerializeToString() for tensor in self.tensors)

    def rows(self, weights: Weights) -> Iterator[np.ndarray]:
        count = max(_WEIGHTS_AT_ONCE // self.terms, 1)
        streams = [_batches(weights, tensor, width, count) for tensor, width in zip(self.tensors, self.widths)]
        for codes, scales, *given in zip(*streams, strict=True):
            values = self._unpacked(codes).reshape(-1, self.blocks, self.block_size).astype(np.float32)
            values -= self._unpacked(given[0])[:, : self.blocks, None] if given else 2 ** (self.bits - 1)
            values *= scales[..., None]
            yield values.reshape(len(values), -1)[:, : self.terms]

    def _unpacked(self, rows: np.ndarray) -> np.ndarray:
        """The low bits of a byte come first. Floats are not packed."""
        if rows.dtype != np.uint8:
            return rows
        parts = [rows >> shift & 2**self.bits - 1 for shift in range(0, 8, self.bits)]
        return np.stack(parts, -1).reshape(len(rows), -1)


def _batches(weights: Weights, tensor: TensorProto, width: int, count: int) -> Iterator[np.ndarray]:
    """`count` rows at a time, and then the rest."""
    left = np.zeros(0, numpy_type(tensor.data_type))
    for block in weights.blocks(tensor):
        left = np.concatenate([left, block.view(left.dtype)])
        whole = left.size - left.size % (width * count)
        yield from left[:whole].reshape(-1, count, width)
        left = left[whole:]
    if left.size:
        yield left.reshape(-1, width)


def _packed(step: Step) -> _Packed:
    graph, inputs = step.known.graph, step.node.inputs[1 : blockwise.ZERO_POINTS + 1]
    names = [blockwise.stored(graph, name) for name in inputs if name]
    if None in names or step.has(blockwise.GROUPS) or step.attribute("weight_prepacked"):
        raise Unproved
    tensors = tuple(graph.constants[name] for name in names if name)
    terms, outputs = map(step.attribute, "KN")
    found = _Packed(tensors, terms, outputs, step.attribute("bits", 4), step.attribute("block_size"))
    sizes = [math.prod(tensor.dims) for tensor in tensors]
    is_whole = all(sizes) and sizes == [found.outputs * width for width in found.widths]
    if not is_whole or 8 % found.bits or tensors[1].data_type != TensorProto.FLOAT:
        raise Unproved
    return found


def _product(step: Step) -> Interval:
    step.refuse_estimate()
    x, matrix = step.limited(0), _packed(step)
    if step.attribute("accuracy_level", 0) > 1:
        slack, rows = x.peak * _COARSE, x.rows
        moved = Ellipsoid(rows.centre + around(0, slack), rows.radii) if isinstance(rows, Ellipsoid) else None
        x = (x + around(0, slack)).with_rows(moved)
    # A kernel may sum the codes and the zero points apart, and then rounds relative to each of those sums.
    is_float = matrix.tensors[2:] and matrix.tensors[2].data_type != TensorProto.UINT8
    zero_point = step[blockwise.ZERO_POINTS].peak if is_float else 0
    apart = matrix.terms * x.peak * step[blockwise.SCALES].peak * (2 ** (matrix.bits + 1) + zero_point)
    found = times_matrix(x, matrix, step.known.graph.weights) + around(0, apart * rounding(matrix.blocks))
    return biased(found, step[blockwise.BIAS], matrix.terms) if step.has(blockwise.BIAS) else found


def _lookup(step: Step) -> Interval:
    """A quantiser spreads each block over all the codes, so the table's peak is at least half of this."""
    return around(0, step.limited(blockwise.SCALES).peak * blockwise.steps(step.known.graph, step.node))


RULES: dict[str, Rule] = {blockwise.PRODUCT: _product, blockwise.LOOKUP: _lookup}
