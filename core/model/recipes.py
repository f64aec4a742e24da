"""Recipes: lazy expressions over the weights in a model's files, which are computed block by block as they are read.

A pass gets a tensor's recipe from `Weights.recipe`, builds on it, and stores the result with `Weights.store`. The
recipe then travels as text inside the weightless model, so it reaches workers and every cache key with no more work.
"""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from .elements import narrow, narrow_weights, numpy_type
from .quantising import QuantisedMatrix, Scheme, quantise

Blocks = Iterator[np.ndarray]  # Consecutive elements, flat. A block is valid only until the next is read.
_BLOCK = 1 << 18  # In elements.


class Reader(NamedTuple):
    """What recipes need of a model's weights."""

    stored: Callable[[int], Blocks]  # Gives the bytes of the weight with that number.
    latest: dict[str, QuantisedMatrix]  # The last matrix that was quantised, whose parts are read one after another.


class Recipe(ABC):
    @property
    def parts(self) -> Sequence["Recipe"]:
        """What it is computed from."""
        return ()

    @abstractmethod
    def blocks(self, read: Reader) -> Blocks:
        """The elements, in row-major order."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.parts[0].shape

    @property
    def data_type(self) -> int:
        return self.parts[0].data_type

    def stored(self) -> Iterator["InFile"]:
        """The weights in files that it reads."""
        for part in self.parts:
            yield from part.stored()

    def to_text(self) -> str:
        return json.dumps(self, default=lambda recipe: {"op": type(recipe).__name__, **vars(recipe)})


@dataclass(frozen=True)
class _Leaf(Recipe):
    dims: Sequence[int]
    element: int  # Its `TensorProto.DataType`.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.dims)

    @property
    def data_type(self) -> int:
        return self.element


@dataclass(frozen=True)
class InFile(_Leaf):
    """A weight as its file has it."""

    number: int

    def stored(self) -> Iterator["InFile"]:
        yield self

    def blocks(self, read: Reader) -> Blocks:
        return (block.view(numpy_type(self.element)) for block in read.stored(self.number))


@dataclass(frozen=True)
class Inline(_Leaf):
    """A tensor that is held in the graph."""

    hex: str

    def blocks(self, read: Reader) -> Blocks:
        yield np.frombuffer(bytes.fromhex(self.hex), numpy_type(self.element))


@dataclass(frozen=True)
class _Unary(Recipe):
    of: Recipe

    @property
    def parts(self) -> Sequence[Recipe]:
        return (self.of,)


@dataclass(frozen=True)
class Cast(_Unary):
    to: int

    @property
    def data_type(self) -> int:
        return self.to

    def blocks(self, read: Reader) -> Blocks:
        return (narrow_weights(block, self.to) for block in self.of.blocks(read))


@dataclass(frozen=True)
class Clip(_Unary):
    """Limits magnitudes to `bound`. Infinities are kept, since every float type has them."""

    bound: float

    def blocks(self, read: Reader) -> Blocks:
        for block in self.of.blocks(read):
            yield np.where(np.isfinite(block), np.clip(block, -self.bound, self.bound), block).astype(block.dtype)


@dataclass(frozen=True)
class Scale(_Unary):
    """Multiplies by `factor`, with one rounding. The factor itself need not fit the type."""

    factor: float

    def blocks(self, read: Reader) -> Blocks:
        mantissa, exponent = math.frexp(self.factor)
        wide = (
            np.float32
            if mantissa == 0.5 and abs(exponent) < 100 and self.data_type == TensorProto.FLOAT
            else np.float64
        )
        for block in self.of.blocks(read):  # An fp32 product with a power of two is already rounded just once.
            with np.errstate(over="ignore"):
                product = np.multiply(block, self.factor, dtype=wide)
            yield narrow(product, self.data_type)


@dataclass(frozen=True)
class Slice(_Unary):
    """The indexes from `start` up to `stop` along `axis`."""

    axis: int
    start: int
    stop: int

    def __post_init__(self) -> None:
        if not 0 <= self.axis < len(self.of.shape) or not 0 <= self.start < self.stop <= self.of.shape[self.axis]:
            raise ValueError(f"{self.start}:{self.stop} of axis {self.axis} is no part of the shape {self.of.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        return _with_length(self.of.shape, self.axis, self.stop - self.start)

    def blocks(self, read: Reader) -> Blocks:
        inner = math.prod(self.of.shape[self.axis + 1 :])
        row, first, last, at = self.of.shape[self.axis] * inner, self.start * inner, self.stop * inner, 0
        for block in self.of.blocks(read):  # To its end, where a changed file is noticed.
            places = np.arange(at, at + block.size) % row
            at += block.size
            yield block[(first <= places) & (places < last)]


@dataclass(frozen=True)
class Transpose(_Unary):
    """Of a matrix. It holds the whole matrix in memory."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.of.shape[::-1]

    def blocks(self, read: Reader) -> Blocks:
        yield _whole(self.of, read).T.ravel()


@dataclass(frozen=True)
class Columns(_Unary):
    """These indexes of the last axis, in this order."""

    indexes: Sequence[int]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.of.shape[:-1], len(self.indexes))

    def blocks(self, read: Reader) -> Blocks:
        return (rows[:, self.indexes].ravel() for rows in slabs(self.of, read))


@dataclass(frozen=True)
class ScaleColumns(_Unary):
    """Multiplies each index of the last axis by its own factor, or all of them by one."""

    factors: Recipe

    @property
    def parts(self) -> Sequence[Recipe]:
        return self.of, self.factors

    def blocks(self, read: Reader) -> Blocks:
        factors = _whole(self.factors, read).ravel()
        return ((rows * factors).ravel() for rows in slabs(self.of, read))


@dataclass(frozen=True)
class Quantise(_Unary):
    """One field of a `QuantisedMatrix`. It holds the rounded matrix in memory, and never the floats."""

    by_row: bool
    scheme: Sequence[Any]  # The fields of a `Scheme`.
    part: str

    @property
    def _size(self) -> tuple[int, ...]:
        return self.of.shape[:: 1 if self.by_row else -1]

    @property
    def shape(self) -> tuple[int, ...]:
        return Scheme(*self.scheme).shapes(*self._size)[self.part]

    @property
    def data_type(self) -> int:
        return TensorProto.FLOAT if self.part == "scales" else TensorProto.UINT8

    def blocks(self, read: Reader) -> Blocks:
        key, scheme, (rows, terms) = replace(self, part="").to_text(), Scheme(*self.scheme), self._size
        if (found := read.latest.get(key)) is None:
            read.latest.clear()
            parts = slabs(self.of, read, 1 if self.by_row else scheme.block)
            found = read.latest[key] = quantise(parts, rows, terms, self.by_row, scheme)
        yield getattr(found, self.part).ravel()


@dataclass(frozen=True)
class Concat(Recipe):
    of: Sequence[Recipe]
    axis: int

    def __post_init__(self) -> None:
        kinds = {(part.data_type, _with_length(part.shape, self.axis, 0)) for part in self.of}
        if len(kinds) != 1 or not all(0 <= self.axis < len(part.shape) and all(part.shape) for part in self.of):
            raise ValueError(f"{[part.shape for part in self.of]} cannot be joined in one type along axis {self.axis}")

    @property
    def parts(self) -> Sequence[Recipe]:
        return self.of

    @property
    def shape(self) -> tuple[int, ...]:
        return _with_length(self.of[0].shape, self.axis, sum(part.shape[self.axis] for part in self.of))

    def blocks(self, read: Reader) -> Blocks:
        """Each row of the result is a row of each part in turn, where a row is all of the axes from `axis` on."""
        rows = math.prod(self.shape[: self.axis])
        cursors = [(_Cursor(part.blocks(read)), math.prod(part.shape[self.axis :])) for part in self.of]
        together = _BLOCK // sum(length for _, length in cursors)
        for done in range(0, rows, together or 1):
            if together:
                count = min(together, rows - done)
                yield np.hstack(
                    [cursor.array(count * length).reshape(count, length) for cursor, length in cursors]
                ).ravel()
            else:
                yield from (block for cursor, length in cursors for block in cursor.take(length))
        for cursor, _ in cursors:
            cursor.finish()


class _Cursor:
    """Takes any number of elements at a time from blocks."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._rest = blocks, np.empty(0)

    def take(self, count: int) -> Blocks:
        while count:
            block = self._rest if self._rest.size else next(self._blocks)
            taken, self._rest = block[:count], block[count:]
            count -= taken.size
            yield taken

    def array(self, count: int) -> np.ndarray:
        return np.concatenate([block.copy() for block in self.take(count)])

    def finish(self) -> None:
        """Reads to the end, where a changed file is noticed."""
        for _ in self._blocks:
            pass


def _whole(recipe: Recipe, read: Reader) -> np.ndarray:
    return np.concatenate([block.copy() for block in recipe.blocks(read)]).reshape(recipe.shape)


def slabs(recipe: Recipe, read: Reader, multiple: int = 1) -> Iterator[np.ndarray]:
    """Matrices of consecutive whole rows, where a row is the last axis. Their numbers of rows divide by `multiple`."""
    cursor, width, count = _Cursor(recipe.blocks(read)), recipe.shape[-1], math.prod(recipe.shape[:-1])
    together = (_BLOCK // width // multiple or 1) * multiple
    for done in range(0, count, together):
        yield cursor.array(min(together, count - done) * width).reshape(-1, width)
    cursor.finish()


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis + 1 :])


_OPS: dict[str, Callable[..., Recipe]] = {
    op.__name__: op
    for op in (InFile, Inline, Cast, Clip, Scale, Slice, Transpose, Columns, ScaleColumns, Quantise, Concat)
}


def from_text(text: str) -> Recipe:
    return json.loads(text, object_hook=lambda fields: _OPS[fields.pop("op")](**fields))
