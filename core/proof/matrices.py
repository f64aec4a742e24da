"""Bounds the product of a range with a weight matrix, reading the matrix a block at a time."""

import math
import weakref
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import xxhash
from onnx import TensorProto

from ..model import wire
from ..model.weight_matrices import behind_views
from ..model.weights import Weights
from .interval import LARGEST_TERM, Ellipsoid, Interval, around, rounding
from .step import Step

_TINY = float(np.finfo(np.float32).tiny)
# A repaired graph multiplies most weights by the same ranges as its source does, so each result is kept.
_RESULTS: weakref.WeakKeyDictionary[Weights, dict[bytes, Interval]] = weakref.WeakKeyDictionary()


class Matrix(Protocol):
    """A weight that can be read a block of rows at a time."""

    @property
    def transposed(self) -> bool:
        """Whether each row is one output's weights, and not one term's."""

    @property
    def terms(self) -> int:
        """How many products make up one output."""

    @property
    def outputs(self) -> int: ...

    @property
    def key(self) -> bytes | None:
        """What identifies it in its model, if its products are worth keeping."""

    def rows(self, weights: Weights) -> Iterator[np.ndarray]:
        """Blocks of whole rows, in fp32. Each is valid until the next is read."""


class StoredMatrix(NamedTuple):
    """An fp32 weight, seen as a matrix with one row for each index of its first axis."""

    tensor: TensorProto
    transposed: bool = False  # Each row is then one output's weights, as in a Conv.

    @property
    def terms(self) -> int:
        return math.prod(self.tensor.dims[1:]) if self.transposed else self.tensor.dims[0]

    @property
    def outputs(self) -> int:
        return math.prod(self.tensor.dims) // self.terms

    @property
    def key(self) -> bytes | None:
        return None if wire.key_of(self.tensor) is None else self.tensor.SerializeToString() + bytes([self.transposed])

    def rows(self, weights: Weights) -> Iterator[np.ndarray]:
        return _rows(weights, self.tensor)


def stored_matrix(step: Step, at: int, transposed: bool = False) -> StoredMatrix | None:
    """The weight that a MatMul takes as this input, directly or through Transpose and Identity."""
    graph = step.known.graph
    name, is_flipped, _ = behind_views(graph, step.node.inputs[at])
    tensor = graph.constants.get(name)
    if tensor is None or len(tensor.dims) != 2 or not graph.is_fp32(name) or not all(tensor.dims):
        return None
    return StoredMatrix(tensor, transposed != is_flipped) if step.known.may_read(tensor) else None


def times_matrix(x: Interval, matrix: Matrix, weights: Weights) -> Interval:
    """The range of each output, for rows in `x`.

    After a norm, a row is `centre + radii * n` with ‖n‖₂ ≤ 1, and the second term adds at most ‖radii * w‖₂ to its
    product with a column w. That is about √terms times less than intervals alone would give.
    """
    box, radii = (x.rows.centre, x.rows.radii) if isinstance(x.rows, Ellipsoid) else (x.along(-1), np.zeros(1))
    # The model's sum is rounded, and so is the one that bounds it here.
    error = 2 * rounding(matrix.terms) * (box.magnitude + radii)
    parts = (box.low + box.high) / 2, (box.high - box.low) / 2 + error, radii
    vectors = np.array([np.broadcast_to(part, matrix.terms) for part in parts])
    if (identity := matrix.key) is None:
        return _product(vectors, matrix, weights)
    key = xxhash.xxh3_128_digest(identity + vectors.tobytes())
    known = _RESULTS.setdefault(weights, {})
    if key not in known:
        known[key] = _product(vectors, matrix, weights)
    return known[key]


def _product(vectors: np.ndarray, matrix: Matrix, weights: Weights) -> Interval:
    """`vectors` has each term's middle, its half-width and its radius. They are scaled to suit fp32, which is quick."""
    scale = abs(vectors).max() or 1.0
    middle, width, radius = (vectors / scale).astype(np.float32)
    squares, done, scratch = radius**2, 0, np.zeros(0, np.float32)
    sums = np.zeros((3, matrix.outputs))
    for rows in matrix.rows(weights):
        span = slice(done, done := done + len(rows))
        scratch = scratch if scratch.size >= rows.size else np.empty(rows.size, np.float32)
        block, sizes, terms, into = rows, np.abs(rows, out=scratch[: rows.size].reshape(rows.shape)), span, sums
        if matrix.transposed:
            block, sizes, terms, into = block.T, sizes.T, slice(None), sums[:, span]
        into[0] += middle[terms] @ block
        into[1] += width[terms] @ sizes
        if squares.any():
            into[2] += squares[terms] @ np.square(sizes, out=sizes)
    underflow = math.sqrt(matrix.terms * _TINY)
    reach = (sums[1] + np.sqrt(sums[2]) + underflow) * (1 + rounding(matrix.terms)) * scale
    # A partial sum may overflow fp32, though the whole would not.
    return around(sums[0] * scale, np.where(reach < LARGEST_TERM * rounding(matrix.terms), reach, np.inf))


def _rows(weights: Weights, tensor: TensorProto) -> Iterator[np.ndarray]:
    width, left = math.prod(tensor.dims[1:]), np.zeros(0, np.float32)
    for block in weights.blocks(tensor):
        values = block.view(np.float32)
        if left.size:  # A row that began in an earlier block.
            left, values = np.concatenate([left, values[: width - left.size]]), values[width - left.size :]
            if left.size < width:
                continue
            yield left[None]
        whole = values.size - values.size % width
        left = values[whole:].copy()
        yield values[:whole].reshape(-1, width)
