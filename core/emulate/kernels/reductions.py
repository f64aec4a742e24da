"""Reductions, average pools and Softmax, whose kernels hold their sums in the low type.

The fp32 kernel gives each sum. It then gets an error of the size that its `Summation` would give it, and is rounded, so
it overflows even where the mean would fit.
"""

import math

from onnx import NodeProto

from ...model.walk import attribute
from ...targets.lowtype import LowType
from ...targets.sums import Summation, rounding_error
from ..builder import Builder

_MEANS = ("ReduceMean", "AveragePool", "GlobalAveragePool")
_OF_SQUARES = ("ReduceSumSquare", "ReduceL2")


def is_supported(node: NodeProto) -> bool:
    return node.op_type in (*_MEANS, *_OF_SQUARES, "ReduceSum", "ReduceL1", "Softmax")


def compute(build: Builder, node: NodeProto, summation: Summation, low: LowType) -> None:
    if node.op_type == "Softmax":
        _softmax(build, node, summation, low)
        return
    op, data, is_mean = build.op, node.input[0], node.op_type in _MEANS
    terms = op("Mul", data, data) if node.op_type in _OF_SQUARES else data

    def reduced(value: str, op_type: str = node.op_type) -> str:
        result = build.copy(node, [value, *node.input[1:]], 0)
        build.nodes[-1].op_type = op_type
        return result

    if is_mean:
        total, squares = reduced(terms), reduced(op("Mul", terms, terms))
    else:  # ReduceSum took its axes as an input some opsets before the others did.
        total = reduced(data, "ReduceSumSquare" if node.op_type in _OF_SQUARES else node.op_type)
        squares = reduced(op("Mul", terms, terms), "ReduceSum" if node.op_type == "ReduceSum" else "ReduceL1")
    window = attribute(node, "kernel_shape")
    count = build.number(math.prod(window)) if window else op("Div", build.size(data), build.size(total))
    if is_mean:
        total, squares = (op("Mul", name, count) for name in (total, squares))
    total = build.rounded(_with_error(build, total, squares, count, summation, low), low.code)
    if is_mean:
        op("Div", total, build.rounded(count, low.code), to_name=node.output[0])
    else:
        op("Sqrt" if node.op_type == "ReduceL2" else "Identity", total, to_name=node.output[0])


def _with_error(build: Builder, total: str, squares: str, count: str, summation: Summation, low: LowType) -> str:
    """`total` is the exact sum of `count` terms, and `squares` the sum of their squares."""
    op, number = build.op, build.number
    is_serial = op("Less", count, number(summation.least_terms))
    lanes = op("Where", is_serial, number(1), op("Min", op("Max", count, number(1)), number(summation.lanes)))
    steps, levels = op("Div", count, lanes), op("Div", op("Log", lanes), number(math.log(2)))
    # Each rounding is relative to a running sum, which has a random part, and a part that grows with the terms' mean.
    square = op("Mul", total, total)
    random = op("Mul", squares, op("Add", op("Div", op("Sub", steps, number(1)), number(2)), levels))
    growing = op(
        "Mul", square, op("Add", op("Div", steps, op("Mul", lanes, number(3))), op("Min", levels, number(0.5)))
    )
    noise = op("Mul", op("Sqrt", op("Abs", op("Add", random, growing))), number(rounding_error(low)))
    # Terms of one sign are rounded away as their sum grows, until it stalls at about four times `whole` of them.
    alignment = op("Div", square, op("Max", op("Mul", squares, count), number(1e-30)))
    stalling = op("Mul", alignment, op("Pow", op("Div", steps, number(4 * low.whole)), number(2)))
    kept = op("Div", total, op("Sqrt", op("Add", stalling, number(1))))
    noisy = op("Add", kept, op("Mul", noise, build.random_signs(total, low.code)))
    return op("Where", op("Less", squares, number(math.inf)), noisy, total)


def _softmax(build: Builder, node: NodeProto, summation: Summation, low: LowType) -> None:
    """The largest result of a row is one over its sum, so the result is scaled by that sum's error."""
    op, data = build.op, node.input[0]
    axis, is_old = attribute(node, "axis", 1 if build.opset < 13 else -1), build.opset < 13
    if is_old:  # Its rows are all the axes from `axis` on.
        data, axis = op("Flatten", data, axis=axis), 1
    result = op("Softmax", data, axis=axis)
    total = op("Reciprocal", build.reduce("ReduceMax", result, axis))
    count = build.cast(op("Squeeze", build.length(data, axis)))
    found = build.rounded(_with_error(build, total, total, count, summation, low), low.code)
    op("Reshape", op("Mul", result, op("Div", total, found)), op("Shape", node.input[0]), to_name=node.output[0])
