"""Streams weights from their files in blocks, converting each to the type that its reference declares."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import xxhash
from onnx import TensorProto, numpy_helper

from ..errors import InputError
from ..system.paths import stamp
from . import wire

_BLOCK_BYTES = 1 << 20  # Stays in the processor's cache between the read and its use.


def numpy_type(data_type: int) -> np.dtype:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(data_type))


def narrow(values: np.ndarray, data_type: int) -> np.ndarray:
    """Round to nearest even. Values out of range become infinite: preventing that is the guards' job."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(numpy_type(data_type))


def _edited(values: np.ndarray, bound: float | None, exponent: int) -> np.ndarray:
    """Clip to ±`bound`, then multiply by 2 ** `exponent`. Infinities are kept, since every float type has them."""
    if bound is not None:
        values = np.where(np.isfinite(values), np.clip(values, -bound, bound), values).astype(values.dtype)
    with np.errstate(over="ignore", under="ignore"):
        return np.ldexp(values, exponent) if exponent else values


@dataclass(eq=False)
class Source:
    path: Path
    offset: int
    length: int
    data_type: int = TensorProto.UNDEFINED
    digest: int | None = None  # A hash of its bytes when they were first read, which is as the model is opened.


@dataclass(eq=False)
class Weights:
    """Where each weight's bytes are on disk, indexed by the number in its reference."""

    sources: list[Source] = field(default_factory=list)
    _stamps: dict[Path, object] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """In bytes, as they are stored."""
        return sum(source.length for source in self.sources)

    def add(self, source: Source) -> int:
        if source.path not in self._stamps:
            self._stamps[source.path] = stamp(source.path)
        self.sources.append(source)
        return len(self.sources) - 1

    def saturate(self, tensor: TensorProto, bound: float) -> None:
        """Limit an fp32 tensor's magnitudes, in place."""
        self._edit(tensor, bound, 0)

    def scale(self, tensor: TensorProto, exponent: int) -> None:
        """Multiply an fp32 tensor by a power of two, in place."""
        self._edit(tensor, None, exponent)

    def _edit(self, tensor: TensorProto, bound: float | None, exponent: int) -> None:
        """Edit an inline tensor now. A reference only records the edit, which is applied as its data is read."""
        if wire.key_of(tensor) is None:
            tensor.raw_data = _edited(numpy_helper.to_array(tensor), bound, exponent).tobytes()
            tensor.ClearField("float_data")
        else:
            wire.set_edit(tensor, bound or wire.edit_of(tensor)[0], exponent)

    def size_of(self, tensor: TensorProto) -> int:
        """Bytes of data, in the type that `tensor` declares."""
        key = wire.key_of(tensor)
        if key is not None and self.sources[key].data_type == tensor.data_type:
            return self.sources[key].length
        return math.prod(tensor.dims) * numpy_type(tensor.data_type).itemsize

    def blocks(self, tensor: TensorProto) -> Iterator[np.ndarray]:
        """The raw data as byte arrays. They share a buffer, so each is valid only until the next is read."""
        key = wire.key_of(tensor)
        if key is None:
            yield np.frombuffer(_inline_bytes(tensor), np.uint8)
            return
        source, (bound, exponent) = self.sources[key], wire.edit_of(tensor)
        for block in self.read(source):
            if bound is not None or exponent:
                block = _edited(block.view(np.float32), bound, exponent).view(np.uint8)
            same = source.data_type == tensor.data_type
            yield block if same else narrow(block.view(numpy_type(source.data_type)), tensor.data_type).view(np.uint8)

    def read(self, source: Source) -> Iterator[np.ndarray]:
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
