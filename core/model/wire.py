"""Takes weights out of, and splices them into, protobuf's wire format.

Parsing a model copies every weight, and serialising it copies them twice more. Walking the wire format instead lets an
inline weight stay in its file, like an external one, until it is streamed to the export. The weight is then a
*reference*: an external tensor whose location is `MARK` and a number. A *weightless* model has such references.

Some tensors are still held in memory: those up to `INLINE_BYTES`, inline ones whose data is in neither `raw_data` nor
packed `float_data` (such as `int32_data`, `double_data` or strings), sparse ones, and a Constant's `value_floats`.
"""

import io
from collections.abc import Callable, Iterator
from typing import BinaryIO

import onnx

from . import limits

MARK = "#halfwise-weight-"  # The ONNX checker does not look for a location that starts with '#'.
INLINE_BYTES = 1024  # Smaller tensors stay in the graph: shape inference and the runtime read them.
DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")

_LENGTH_DELIMITED, _FLOAT_DATA, _ATTRIBUTE_TENSOR, _RAW_DATA = 2, 4, 5, 9
_FIXED_SIZES = {1: 8, 5: 4}
# Message kind → field number → message kind, for every field that leads to a tensor.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_MAX_DEPTH = 100  # Protobuf's own.


def refer(tensor: onnx.TensorProto, key: int, recipe: str = "") -> None:
    """Turn `tensor` into a reference to weight number `key`, or to a recipe that reads that weight first."""
    del tensor.external_data[:]
    tensor.external_data.add(key="location", value=f"{MARK}{key}")
    if recipe:
        tensor.external_data.add(key="recipe", value=recipe)
    tensor.data_location = onnx.TensorProto.EXTERNAL


def key_of(tensor: onnx.TensorProto) -> int | None:
    """The number of the weight that `tensor` refers to, or None if it is no reference."""
    if tensor.data_location == onnx.TensorProto.EXTERNAL and tensor.external_data:
        location = tensor.external_data[0].value
        if location.startswith(MARK) and location[len(MARK) :].isdecimal():
            return int(location[len(MARK) :])
    return None


def recipe_of(reference: onnx.TensorProto) -> str:
    """The text of its recipe. Empty if its values are the stored ones."""
    return reference.external_data[1].value if len(reference.external_data) > 1 else ""


def without_data(tensor: onnx.TensorProto) -> onnx.TensorProto:
    """Clear the location of `tensor`'s data, in place."""
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    return tensor


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def _header(field: int, length: int) -> bytes:
    return _varint(field << 3 | _LENGTH_DELIMITED) + _varint(length)


def _read_varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise ValueError("it ends inside a field")


def _fields(stream: BinaryIO, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each length-delimited field: its number, and the offsets of its tag, its payload and its end."""
    while start < end:
        stream.seek(start)
        number, wire_type = divmod(_read_varint(stream), 8)
        if number == 0 or wire_type not in (0, 1, 2, 5):
            raise ValueError("it is not in protobuf's format")
        size = _FIXED_SIZES.get(wire_type) or _read_varint(stream)
        payload = stream.tell()
        after = payload + (size if wire_type else 0)
        if after > end:
            raise ValueError("it ends inside a field")
        if wire_type == _LENGTH_DELIMITED:
            yield number, start, payload, after
        start = after


def strip(stream: BinaryIO, size: int, register: Callable[[int, int], int]) -> bytes:
    """Serialise with references in place of large tensors. `register(offset, length)` returns each one's number."""

    def read(start: int, end: int) -> bytes:
        stream.seek(start)
        return stream.read(end - start)

    def tensor(start: int, end: int) -> bytes:
        # Packed float_data has the same bytes as raw_data.
        data = [field for field in _fields(stream, start, end) if field[0] in (_FLOAT_DATA, _RAW_DATA)]
        if len(data) != 1 or data[0][3] - data[0][2] <= INLINE_BYTES:
            return read(start, end)
        _, begin, payload, after = data[0]
        header = onnx.TensorProto.FromString(read(start, begin) + read(after, end))
        if header.data_location != header.EXTERNAL:  # onnxruntime ignores an external tensor's inline data.
            refer(header, register(payload, after - payload))
        return header.SerializeToString()

    def message(kind: str, start: int, end: int, depth: int) -> bytes:
        if kind == "tensor":
            return tensor(start, end)
        if depth > _MAX_DEPTH:
            raise limits.too_deep()
        parts, copied = [], start
        fields = list(_fields(stream, start, end))
        if kind == "attribute" and sum(field[0] == _ATTRIBUTE_TENSOR for field in fields) > 1:
            return read(start, end)  # Protobuf merges repeats of this field into one tensor, so parse it as it is.
        for number, begin, payload, after in fields:
            if after - payload > INLINE_BYTES and number in _LEADS_TO[kind]:
                inner = message(_LEADS_TO[kind][number], payload, after, depth + 1)
                parts += [read(copied, begin), _header(number, len(inner)), inner]
                copied = after
        return b"".join([*parts, read(copied, end)])

    return message("model", 0, size, 0)


Piece = bytes | onnx.TensorProto


def splice(model: bytes, size_of: Callable[[onnx.TensorProto], int]) -> list[Piece]:
    """The model with its weights inline: bytes to write, and references whose raw data goes between them."""
    stream, mark = io.BytesIO(model), MARK.encode()

    def message(kind: str, start: int, end: int) -> list[Piece]:
        if kind == "tensor":
            reference = onnx.TensorProto.FromString(model[start:end])
            if key_of(reference) is None:
                return [model[start:end]]
            header = without_data(onnx.TensorProto.FromString(model[start:end]))
            return [header.SerializeToString() + _header(_RAW_DATA, size_of(reference)), reference]
        pieces: list[Piece] = []
        copied = start
        for number, begin, payload, after in _fields(stream, start, end):
            if number in _LEADS_TO[kind] and model.find(mark, payload, after) >= 0:
                inner = message(_LEADS_TO[kind][number], payload, after)
                length = sum(len(piece) if isinstance(piece, bytes) else size_of(piece) for piece in inner)
                pieces += [model[copied:begin] + _header(number, length), *inner]
                copied = after
        return [*pieces, model[copied:end]]

    return message("model", 0, len(model))
