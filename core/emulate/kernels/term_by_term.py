"""Adds up a product in a Loop, with the same roundings as a kernel that holds its running sum in the low type."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from onnx import TensorProto, helper

from ...model.walk import attribute
from ...targets.lowtype import LowType
from ..builder import Builder
from .operands import END, Product

# Rows that take more multiplications than this are sampled, down to one row in `_SPARSEST`.
_MOST_WORK, _SPARSEST = 1 << 22, 32
_MATMUL = Product(helper.make_node("MatMul", [], []), (-1, -2))


class Sums(NamedTuple):
    """The elements of a product."""

    exact: str  # In fp32.
    reach: str  # The sum of their terms' magnitudes.
    least_alignment: str  # At which they drift.
    low: LowType

    def risks(self, build: Builder, axes: Sequence[int] = ()) -> tuple[str, str]:
        """Whether they drift, and whether they may overflow, taken together along `axes` or else all together."""
        op = build.op
        squares, most = (build.reduce("ReduceSumSquare", name, *axes) for name in (self.exact, self.reach))
        drifts = op("Greater", op("Div", squares, most), self.least_alignment)
        # No running sum passes the sum of the terms of one sign, which is half of this.
        peak = op("Add", *(build.reduce("ReduceMax", name, *axes) for name in (self.reach, op("Abs", self.exact))))
        is_finite = op("Less", most, build.number(math.inf))
        return drifts, op("And", op("Greater", peak, build.number(2 * self.low.limit)), is_finite)


def term_by_term(build: Builder, product: Product, operands: Sequence[str], at_once: str, low: LowType) -> str:
    """Each step runs the op itself on `at_once` channels, with all taps but one set to zero."""
    channels, taps = product.channel_count(build, operands[0]), product.tap_numbers(build, operands[product.ordered])
    is_grouped = attribute(product.node, "group", 1) > 1
    width = build.integers([1]) if is_grouped else at_once
    per_tap = build.op("Div", channels, width)
    steps = build.op("Mul", per_tap, build.op("Size", taps)) if taps else per_tap

    body, (step, going, running) = build.inner(), (build.fresh() for _ in range(3))
    start = body.op("Mul", body.op("Mod", step, per_tap), width)
    end, stride = (body.integers([END]), channels) if is_grouped else (body.op("Add", start, width), "")
    parts = [
        body.op("Slice", name, start, end, body.integers([axis]), stride)
        for name, axis in zip(operands, product.channels)
    ]
    if taps:
        tap = body.cast(body.op("Div", step, per_tap))
        parts[product.ordered] = body.op("Mul", parts[product.ordered], body.cast(body.op("Equal", taps, tap)))
    total = body.rounded(body.op("Add", running, body.rounded(product(body, *parts), low.code)), low.code)
    graph = body.subgraph([body.op("Identity", going), total], (step, going), [running])
    return build.op("Loop", build.op("Squeeze", steps), "", build.number(0), body=graph)


def on_some_rows(build: Builder, product: Product, operands: Sequence[str], at_once: str, sums: Sums, rest: str) -> str:
    """`term_by_term` for the rows of a MatMul or a Gemm that are at risk, and `rest` for the others.

    If many drift and none may overflow, only evenly spaced ones are added up. Those between get the error of the one
    before, in proportion to the magnitude of their own terms.
    """
    op, integers, number = build.op, build.integers, build.number
    left, right = _as_matrices(build, product, operands)
    shape = op("Concat", integers([-1]), build.length(left, -2), build.length(right, -1), axis=0)
    exact, reach, others = (op("Reshape", name, shape) for name in (sums.exact, sums.reach, rest))
    drifts, may_overflow = sums._replace(exact=exact, reach=reach).risks(build, axes=(0, 2))
    is_chosen = op("Reshape", op("Or", drifts, may_overflow), integers([-1]))
    chosen = build.cast(is_chosen)
    work = op("Mul", op("Mul", build.size(exact), build.cast(build.length(left, -1))), op("ReduceMean", chosen))
    spacing = op("Max", op("Min", op("Div", work, number(_MOST_WORK)), number(_SPARSEST)), number(1))
    spacing = op("Where", op("Greater", build.total(build.cast(may_overflow)), number(0)), number(1), spacing)
    spacing = build.cast(spacing, TensorProto.INT64)

    some = op(
        "Slice", op("Compress", left, is_chosen, axis=-2), integers([0]), integers([END]), integers([-2]), spacing
    )
    error = op("Sub", term_by_term(build, _MATMUL, (some, right), at_once, sums.low), op("MatMul", some, right))
    shares = op("Div", error, op("Max", op("MatMul", op("Abs", some), op("Abs", right)), number(1e-30)))
    rank = op("Relu", op("Sub", op("CumSum", chosen, integers(0)), number(1)))
    shares = op("Gather", shares, op("Div", build.cast(rank, TensorProto.INT64), spacing), axis=-2)
    stepped = op("Add", exact, op("Mul", op("Reshape", shares, shape), reach))
    return op("Reshape", op("Where", op("Reshape", is_chosen, integers([-1, 1])), stepped, others), op("Shape", rest))


def _as_matrices(build: Builder, product: Product, operands: Sequence[str]) -> tuple[str, str]:
    """The operands of a plain MatMul with the same elements, neither of them a vector."""
    op, integers = build.op, build.integers
    flags = (attribute(product.node, name) for name in ("transA", "transB"))
    left, right = (op("Transpose", name) if flag else name for name, flag in zip(operands, flags))
    shape = op("Shape", right)
    is_vector = build.cast(op("Equal", op("Shape", shape), integers([1])), TensorProto.INT64)
    shape = op("Concat", shape, op("Expand", integers([1]), is_vector), axis=0)
    return op("Expand", left, integers([1, 1])), op("Reshape", right, shape)
