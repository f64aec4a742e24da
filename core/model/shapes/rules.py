"""Shape rules for the ops on which ONNX's inference loses track of dynamic axes.

Exporters compute a Reshape's target from Shape, Gather and Concat, so the rules also follow the contents of
short integer vectors. A rule that cannot prove its result raises `Unknown`, and ONNX's inference takes over.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest
from typing import Any, TypeVar

from onnx import NodeProto, TensorProto

from ..walk import attribute
from .dims import Dim, Dims, Symbols, never_negative

T = TypeVar("T")
LONGEST_TRACKED = 32
_TO_THE_END = 2**31 - 1  # Exporters write an open end of a Slice as the largest int32 or int64.


class Unknown(Exception):
    """A rule lacks a fact that it needs."""


@dataclass(frozen=True, slots=True)
class Tensor:
    """What is known of a value: its shape, and for an integer scalar or vector each element, None where unknown."""

    dims: Dims | None
    values: tuple[Dim | None, ...] | None = None
    element: int | None = None  # Its `TensorProto.DataType`, which only the rules in `TYPED` are told.


ShapeRule = Callable[..., Tensor | list[Tensor]]  # A list for an op with several outputs.
RULES: dict[str, ShapeRule] = {}
TYPED = frozenset({"com.microsoft.GatherBlockQuantized"})  # Their result's shape depends on an input's type.


def _rule(onnx: str, microsoft: str = "") -> Callable[[ShapeRule], ShapeRule]:
    def register(rule: ShapeRule) -> ShapeRule:
        RULES.update(dict.fromkeys([*onnx.split(), *(f"com.microsoft.{op}" for op in microsoft.split())], rule))
        return rule

    return register


def _known(fact: T | None) -> T:
    if fact is None:
        raise Unknown
    return fact


def _numbers(values: Sequence[Dim | None] | None) -> list[int]:
    return [_known(value if isinstance(value, int) else None) for value in _known(values)]


def _elements(vector: Tensor) -> tuple[Dim | None, ...]:
    """The elements of a vector, with None for each unknown one. Its length must be known."""
    if vector.values is not None:
        return vector.values
    (length,) = _numbers(vector.dims)
    return (None,) * _known(length if length <= LONGEST_TRACKED else None)


def _tensor(dims: Sequence[Dim], values: Sequence[Dim | None] | None) -> Tensor:
    tracked = values is not None and len(dims) <= 1 and len(values) <= LONGEST_TRACKED
    return Tensor(tuple(dims), tuple(values or ()) if tracked else None)


def _setting(node: NodeProto, name: str, given: Tensor | None) -> Sequence[Dim | None] | None:
    """A list of integers that is an attribute in older opsets and an input in newer ones."""
    return _elements(given) if given else attribute(node, name)


def _broadcast(symbols: Symbols, *shapes: Dims | None) -> Dims:
    result: Dims = ()
    for dims in shapes:
        if dims != result:
            pairs = zip_longest(result[::-1], _known(dims)[::-1], fillvalue=1)
            result = tuple(symbols.broadcast(*pair) for pair in pairs)[::-1]
    return result


@_rule(
    """Relu Sigmoid Tanh Erf Sqrt Reciprocal Exp Log Abs Sin Cos Not Gelu Softmax SimplifiedLayerNormalization""",
    """Gelu BiasGelu FastGelu QuickGelu BiasSoftmax BiasAdd RotaryEmbedding GroupNorm SkipGroupNorm""",
)
def _same_as_first(symbols: Symbols, node: NodeProto, data: Tensor, *_: Any) -> Tensor:
    return Tensor(data.dims)


@_rule("", "SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_norm(symbols: Symbols, node: NodeProto, data: Tensor, *_: Any) -> list[Tensor]:
    return [Tensor(data.dims), Tensor(None), Tensor(None), Tensor(data.dims)]


@_rule("Identity Cast")
def _copy(symbols: Symbols, node: NodeProto, data: Tensor) -> Tensor:
    exact = node.op_type == "Identity" or attribute(node, "to") == TensorProto.INT64
    return data if exact else Tensor(data.dims)


def _calculate(symbols: Symbols, op: str, elements: Sequence[Dim | None]) -> Dim | None:
    if op == "Where":
        return elements[1 if elements[0] else 2] if isinstance(elements[0], int) else None
    if len(elements) != 2 or (first := elements[0]) is None or (second := elements[1]) is None:
        return None
    if op in ("Add", "Sub"):
        return symbols.add(first, second, 1 if op == "Add" else -1)
    if op == "Mul":
        product = symbols.multiply(first, second) if never_negative(first) and never_negative(second) else None
        product = first * second if isinstance(first, int) and isinstance(second, int) else product
        return None if isinstance(product, int) and abs(product) > _TO_THE_END else product
    if op == "Equal":
        if isinstance(difference := symbols.add(first, second, -1), int):
            return int(difference == 0)
        apart = any(never_negative(symbols.add(symbols.multiply(difference, sign), -1)) for sign in (1, -1))
        return 0 if apart else None
    if op in ("Div", "Min") and never_negative(first) and never_negative(second):
        return symbols.divide(first, second) if op == "Div" else symbols.least(first, second)
    return None


@_rule("Add Sub Mul Div Pow Mod Min Max Sum Mean Where And Or Xor Equal Less LessOrEqual Greater GreaterOrEqual")
def _elementwise(symbols: Symbols, node: NodeProto, *operands: Tensor) -> Tensor:
    dims = _broadcast(symbols, *(operand.dims for operand in operands))
    columns = [operand.values for operand in operands if operand.values]
    if len(columns) < len(operands):
        return Tensor(dims)
    rows = ([column[at % len(column)] for column in columns] for at in range(max(map(len, columns))))
    return _tensor(dims, [_calculate(symbols, node.op_type, row) for row in rows])


@_rule("MatMul")
def _matmul(symbols: Symbols, node: NodeProto, left: Tensor, right: Tensor) -> Tensor:
    rows, columns = _known(left.dims), _known(right.dims)
    return Tensor(_broadcast(symbols, rows[:-2], columns[:-2]) + rows[-2:-1] + (columns[-1:] * (len(columns) > 1)))


@_rule("", "MatMulNBits")
def _matmul_nbits(symbols: Symbols, node: NodeProto, left: Tensor, *weight: Tensor | None) -> Tensor:
    return Tensor((*_known(left.dims or None)[:-1], _known(attribute(node, "N"))))


@_rule("Shape")
def _shape(symbols: Symbols, node: NodeProto, data: Tensor) -> Tensor:
    dims = _known(data.dims)[attribute(node, "start", 0) : attribute(node, "end")]
    return _tensor([len(dims)], dims)


@_rule("Gather")
def _gather(symbols: Symbols, node: NodeProto, data: Tensor, indices: Tensor) -> Tensor:
    dims = _known(data.dims)
    axis = range(len(dims))[attribute(node, "axis", 0)]
    picked = None
    if data.values and indices.values:
        picked = [data.values[at] if isinstance(at, int) else None for at in indices.values]
    return _tensor(dims[:axis] + _known(indices.dims) + dims[axis + 1 :], picked)


@_rule("", "GatherBlockQuantized")
def _gather_quantised(
    symbols: Symbols, node: NodeProto, data: Tensor, indices: Tensor, scales: Tensor, *zero_points: Tensor | None
) -> Tensor:
    """A table of bytes packs several codes into each, along its last axis. Any other type has one to an element."""
    dims = _known(data.dims)
    if _known(data.element) == TensorProto.UINT8:
        dims = (*dims[:-1], _numbers(dims[-1:])[0] * (8 // attribute(node, "bits", 4)))
    axis = range(len(dims))[attribute(node, "gather_axis", 0)]
    return Tensor(dims[:axis] + _known(indices.dims) + dims[axis + 1 :])


@_rule("Concat")
def _concat(symbols: Symbols, node: NodeProto, *parts: Tensor) -> Tensor:
    shapes = [_known(part.dims) for part in parts]
    axis = range(len(shapes[0]))[attribute(node, "axis")]
    length = reduce(symbols.add, (shape[axis] for shape in shapes))
    dims = [next((dim for dim in same if isinstance(dim, int)), same[0]) for same in zip(*shapes, strict=True)]
    dims[axis] = length
    short = len(dims) == 1 and isinstance(length, int) and length <= LONGEST_TRACKED
    return _tensor(dims, [value for part in parts for value in _elements(part)] if short else None)


@_rule("Unsqueeze")
def _unsqueeze(symbols: Symbols, node: NodeProto, data: Tensor, axes: Tensor | None = None) -> Tensor:
    dims, added = list(_known(data.dims)), _numbers(_setting(node, "axes", axes))
    for axis in sorted(range(len(dims) + len(added))[axis] for axis in added):
        dims.insert(axis, 1)
    return _tensor(dims, data.values)


@_rule("Squeeze")
def _squeeze(symbols: Symbols, node: NodeProto, data: Tensor, axes: Tensor | None = None) -> Tensor:
    dims, given = _known(data.dims), _setting(node, "axes", axes)
    if not given and not all(isinstance(dim, int) for dim in dims):
        return Tensor(None)  # Any dynamic axis may turn out to be 1.
    ones = [axis for axis, dim in enumerate(dims) if dim == 1]
    gone = {range(len(dims))[axis] for axis in (_numbers(given) if given else ones)}
    return _tensor([dim for axis, dim in enumerate(dims) if axis not in gone], data.values)


@_rule("Flatten")
def _flatten(symbols: Symbols, node: NodeProto, data: Tensor) -> Tensor:
    dims, axis = _known(data.dims), attribute(node, "axis", 1)
    return Tensor((symbols.multiply(*dims[:axis]), symbols.multiply(*dims[axis:])))


@_rule("Reshape")
def _reshape(symbols: Symbols, node: NodeProto, data: Tensor, shape: Tensor) -> Tensor:
    dims: list[Dim] = []
    for axis, wanted in enumerate(_elements(shape)):
        if wanted == 0 and not attribute(node, "allowzero"):
            wanted = None if data.dims is None else data.dims[axis]
        dims.append(symbols.unknown() if wanted is None else wanted)
    if -1 in dims:
        rest = symbols.multiply(*(dim for dim in dims if dim != -1))
        total = symbols.unknown() if data.dims is None else symbols.multiply(*data.dims)
        dims[dims.index(-1)] = symbols.divide(total, rest)
    return _tensor(dims, data.values)


def _lengths(symbols: Symbols, shape: Tensor) -> Dims:
    return tuple(symbols.unknown() if dim is None else dim for dim in _elements(shape))


@_rule("Expand")
def _expand(symbols: Symbols, node: NodeProto, data: Tensor, shape: Tensor) -> Tensor:
    return Tensor(_broadcast(symbols, data.dims, _lengths(symbols, shape)))


@_rule("Tile")
def _tile(symbols: Symbols, node: NodeProto, data: Tensor, repeats: Tensor) -> Tensor:
    return Tensor(tuple(map(symbols.multiply, _known(data.dims), _lengths(symbols, repeats))))


@_rule("ConstantOfShape")
def _fill(symbols: Symbols, node: NodeProto, shape: Tensor) -> Tensor:
    dims, value = _lengths(symbols, shape), attribute(node, "value")
    if value is None or value.data_type != TensorProto.INT64 or not (dims and dims[0] in range(LONGEST_TRACKED)):
        return Tensor(dims)
    number = value.int64_data[0] if value.int64_data else int.from_bytes(value.raw_data, "little", signed=True)
    return _tensor(dims, [number] * _numbers(dims[:1])[0])


@_rule("Range")
def _range(symbols: Symbols, node: NodeProto, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    first, end, step = (_known(_known(given.values)[0]) for given in (start, limit, delta))
    return Tensor((_steps(symbols, first, end, step),))


def _steps(symbols: Symbols, first: Dim, end: Dim, step: Dim | None) -> Dim:
    if not isinstance(step, int) or step < 1:
        raise Unknown
    return symbols.divide(symbols.add(symbols.at_least_zero(symbols.add(end, first, -1)), step - 1), step)


def _position(symbols: Symbols, index: Dim | None, length: Dim) -> Dim:
    """A Slice's start or end as an index from the front, clamped to the axis."""
    if isinstance(index, int) and index < 0:
        return 0 if index <= -_TO_THE_END else symbols.at_least_zero(symbols.add(length, index))
    if index is None or not never_negative(index):
        raise Unknown
    return length if isinstance(index, int) and index >= _TO_THE_END else symbols.least(index, length)


@_rule("Slice")
def _slice(symbols: Symbols, node: NodeProto, data: Tensor, *given: Tensor | None) -> Tensor:
    settings = zip_longest(("starts", "ends", "axes", "steps"), given)
    starts, ends, axes, steps = (_setting(node, name, tensor) for name, tensor in settings)
    dims, values, count = list(_known(data.dims)), data.values, len(_known(starts))
    cuts = zip(_numbers(axes or range(count)), _known(starts), _known(ends), steps or [1] * count)
    for axis, start, end, step in cuts:
        try:
            first, last = (_position(symbols, index, dims[axis]) for index in (start, end))
            dims[axis] = _steps(symbols, first, last, step)
            fixed = values is not None and isinstance(first, int) and isinstance(last, int)
            values = _known(values)[slice(*_numbers([first, last, step]))] if fixed else None
        except Unknown:
            if all(isinstance(number, int) for number in (dims[axis], start, end, step)):
                raise
            dims[axis], values = symbols.unknown(), None
    return _tensor(dims, values)


@_rule("", "Attention MultiHeadAttention GroupQueryAttention")
def _attention(symbols: Symbols, node: NodeProto, query: Tensor, *others: Tensor | None) -> Tensor:
    values = others[1].dims if node.op_type == "MultiHeadAttention" and others[1:] and others[1] else None
    if node.op_type == "Attention" and (sizes := attribute(node, "qkv_hidden_sizes")):
        width = sizes[2]
    elif values:  # Either [batch, keys, heads * size] or [batch, heads, keys, size].
        width = symbols.multiply(*values[2:] if len(values) == 3 else values[1::2])
    else:
        width = symbols.unknown()
    return Tensor((*_known(query.dims)[:2], width))


@_rule("", "EmbedLayerNormalization")
def _embed(symbols: Symbols, node: NodeProto, ids: Tensor, segments: Any, words: Tensor, *_: Any) -> Tensor:
    return Tensor(_known(ids.dims) + _known(words.dims)[1:])
