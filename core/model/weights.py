"""Streams weights from their files in blocks, each through its recipe and into the type that its reference declares."""

import math
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xxhash
from onnx import TensorProto, numpy_helper

from ..errors import InputError
from ..system.paths import stamp
from . import wire
from .elements import numpy_type
from .quantising import QuantisedMatrix
from .recipes import Cast, InFile, Inline, Reader, Recipe, from_text, slabs

_BLOCK_BYTES = 1 << 20  # Stays in the processor's cache between the read and its use.
_latest: weakref.WeakKeyDictionary["Weights", dict[str, QuantisedMatrix]] = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class ByteRange:
    path: Path
    offset: int
    length: int
    data_type: int = TensorProto.UNDEFINED
    digest: int | None = None  # A hash of its bytes when they were first read, which is as the model is opened.


@dataclass(eq=False)
class Weights:
    """Where each weight's bytes are on disk, indexed by the number in its reference."""

    sources: list[ByteRange] = field(default_factory=list)
    _stamps: dict[Path, object] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """In bytes, as they are stored."""
        return sum(source.length for source in self.sources)

    def add(self, source: ByteRange) -> int:
        if source.path not in self._stamps:
            self._stamps[source.path] = stamp(source.path)
        self.sources.append(source)
        return len(self.sources) - 1

    def recipe(self, tensor: TensorProto) -> Recipe:
        """What gives the tensor's values, in the type that it declares."""
        key, dims = wire.key_of(tensor), tuple(tensor.dims)
        if key is None:
            return Inline(dims, tensor.data_type, _inline_bytes(tensor).hex())
        found = from_text(text) if (text := wire.recipe_of(tensor)) else InFile(dims, self.sources[key].data_type, key)
        return found if found.data_type == tensor.data_type else Cast(found, tensor.data_type)

    def store(self, tensor: TensorProto, recipe: Recipe) -> TensorProto:
        """Give `tensor` the recipe's shape, type and values, in place. A large one gets only a reference to them."""
        tensor.dims[:], tensor.data_type = recipe.shape, recipe.data_type
        for name in wire.DATA_FIELDS:
            tensor.ClearField(name)
        first = next(recipe.stored(), None)
        if first and math.prod(recipe.shape) * numpy_type(recipe.data_type).itemsize > wire.INLINE_BYTES:
            wire.refer(tensor, first.number, recipe.to_text())
        else:
            wire.without_data(tensor).raw_data = b"".join(block.tobytes() for block in self._computed(recipe))
        return tensor

    def size_of(self, tensor: TensorProto) -> int:
        """Bytes of data, in the type that `tensor` declares."""
        source = self._as_stored(tensor)
        return source.length if source else math.prod(tensor.dims) * numpy_type(tensor.data_type).itemsize

    def blocks(self, tensor: TensorProto) -> Iterator[np.ndarray]:
        """The raw data as byte arrays. They share a buffer, so each is valid only until the next is read."""
        if wire.key_of(tensor) is None:
            return iter([np.frombuffer(_inline_bytes(tensor), np.uint8)])
        if source := self._as_stored(tensor):
            return self.read(source)
        return (block.view(np.uint8) for block in self._computed(self.recipe(tensor)))

    def _as_stored(self, tensor: TensorProto) -> ByteRange | None:
        """The bytes on disk, if they are the tensor's data as they are. Only these may have a packed type, as int4."""
        if (key := wire.key_of(tensor)) is None or wire.recipe_of(tensor):
            return None
        return self.sources[key] if self.sources[key].data_type == tensor.data_type else None

    def _computed(self, recipe: Recipe) -> Iterator[np.ndarray]:
        return recipe.blocks(self._reader())

    def slabs(self, recipe: Recipe) -> Iterator[np.ndarray]:
        """The recipe's values as matrices of consecutive whole rows."""
        return slabs(recipe, self._reader())

    def _reader(self) -> Reader:
        return Reader(lambda number: self.read(self.sources[number]), _latest.setdefault(self, {}))

    def read(self, source: ByteRange) -> Iterator[np.ndarray]:
        """Raises at its end unless the bytes are those of the first read: a file's times do not show every change."""
        buffer, digest = np.empty(min(source.length, _BLOCK_BYTES), np.uint8), xxhash.xxh3_64()
        changed = f"{source.path} has changed since the model was opened. Open the model again."
        try:
            with source.path.open("rb") as stream:
                stream.seek(source.offset)
                for done in range(0, source.length, _BLOCK_BYTES):
                    block = buffer[: source.length - done]
                    if stream.readinto(block.data) != block.size:
                        raise InputError(changed)
                    digest.update(block.data)
                    yield block
        except OSError as error:
            raise InputError(
                f"Cannot read {source.path}: {error.strerror}. Restore it, or fix its permissions."
            ) from None
        if source.digest is None and self._stamps.get(source.path) in (None, stamp(source.path)):
            source.digest = digest.intdigest()
        if source.digest != digest.intdigest():
            raise InputError(changed)

    def raw(self, tensor: TensorProto) -> np.ndarray:
        """All the raw data, as one aligned byte array."""
        data, done = np.empty(self.size_of(tensor), np.uint8), 0
        for block in self.blocks(tensor):
            data[done : done + block.size] = block
            done += block.size
        return data

    def embed(self, tensor: TensorProto) -> None:
        """Replace a reference by its data, in place."""
        data = self.raw(tensor).tobytes()
        wire.without_data(tensor).raw_data = data


def _inline_bytes(tensor: TensorProto) -> bytes:
    if tensor.HasField("raw_data"):
        return tensor.raw_data
    if tensor.data_type == TensorProto.STRING:
        return b"\0".join(tensor.string_data)
    return numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
