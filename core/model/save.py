"""Writes a model, streaming in the data of its weight references (see `wire.py`)."""

from collections.abc import Callable
from typing import BinaryIO

import onnx

from . import walk, wire
from .interfaces import with_interfaces
from .weights import Weights

MAX_INLINE_BYTES = 2**31 - 2**20  # Protobuf's limit, less a margin.
_ALIGNMENT, _ALIGNED_FROM = 1 << 16, 1 << 22  # Runtimes can mmap a large weight that is page-aligned.


def total_size(model: onnx.ModelProto, weights: Weights) -> int:
    references = [tensor for _, tensor in walk.tensors(model.graph) if wire.key_of(tensor) is not None]
    return model.ByteSize() + sum(map(weights.size_of, references))


def write_inline(model: onnx.ModelProto, weights: Weights, stream: BinaryIO, step: Callable[[int], None]) -> None:
    """`step` is called with the number of bytes written so far."""
    for piece in wire.splice(with_interfaces(model).SerializeToString(deterministic=True), weights.size_of):
        if isinstance(piece, bytes):
            stream.write(piece)
        else:
            stream.writelines(block.data for block in weights.blocks(piece))
            step(stream.tell())


def write_external(
    model: onnx.ModelProto, weights: Weights, stream: BinaryIO, step: Callable[[int], None], data: BinaryIO, name: str
) -> None:
    """Weights are written to `data`, and the model refers to that file as `name`."""
    model = walk.copy_of(model)
    for _, tensor in walk.tensors(model.graph):
        if wire.key_of(tensor) is not None:
            if weights.size_of(tensor) >= _ALIGNED_FROM:
                data.write(bytes(-data.tell() % _ALIGNMENT))
            offset = data.tell()
            data.writelines(block.data for block in weights.blocks(tensor))
            del tensor.external_data[:]
            for key, value in (("location", name), ("offset", offset), ("length", data.tell() - offset)):
                tensor.external_data.add(key=key, value=str(value))
            step(data.tell())
    stream.write(with_interfaces(model).SerializeToString(deterministic=True))
