"""The types that a node and its weights may have, and the limits of the two low float types."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeGuard

import ml_dtypes
import numpy as np
from onnx import TensorProto

from ..errors import InputError

DType = Literal["fp16", "bf16"]
Precision = Literal["fp32", "fp16", "bf16"]
IntType = Literal["int8", "int4"]  # Of weights only.
WeightType = Precision | IntType
BITS: dict[IntType, int] = {"int4": 4, "int8": 8}  # The narrowest first.
NARROWEST_FIRST = ("int4", "int8", "bf16", "fp16", "fp32")  # By how many digits each holds.
HEADROOM = 2  # Unseen inputs may give larger values, so a measured peak times this must still fit.
AMPLE_HEADROOM = 256  # A value with less, and no proof that it fits, is rescaled wherever that costs nothing.
BYTES: dict[Precision, int] = {"fp32": 4, "fp16": 2, "bf16": 2}  # Of one element.


def is_low(precision: str | None) -> TypeGuard[DType]:
    return precision in LOW_TYPES


def is_integer(dtype: str | None) -> TypeGuard[IntType]:
    return dtype in BITS


class NodePrecision(NamedTuple):
    """The type that a node computes in, and the type that its weights are stored in, which is never wider."""

    compute: Precision = "fp32"
    weights: WeightType = "fp32"


@dataclass(frozen=True)
class LowType:
    name: DType
    code: int  # Its `TensorProto.DataType`.
    element: str  # As schemas and the kernel table spell it.
    limit: float  # The largest finite value.
    smallest: float  # The smallest normal value.
    whole: int  # Every integer up to this is exact.
    default_bound: float  # On the error of a model in this type, on real inputs.
    gross_bound: float  # On the built-in inputs, where only a larger error is a fault.

    @property
    def type_string(self) -> str:
        return f"tensor({self.element})"

    @property
    def floor(self) -> float:
        """Below this, a subnormal value has lost at least three bits of precision."""
        return self.smallest / 8

    def step(self, value: float) -> float:
        """The spacing of representable values (one ulp) at this magnitude."""
        return 2.0 ** math.frexp(value)[1] / self.whole


def _describe(name: DType, code: int, scalar: type, *bounds: float) -> LowType:
    info = ml_dtypes.finfo(scalar)
    limits = float(info.max), float(info.smallest_normal), 2 ** (info.nmant + 1)
    return LowType(name, code, scalar.__name__, *limits, *bounds)


LOW_TYPES = {
    "fp16": _describe("fp16", TensorProto.FLOAT16, np.float16, 1e-2, 1e-1),
    "bf16": _describe("bf16", TensorProto.BFLOAT16, ml_dtypes.bfloat16, 5e-2, 3e-1),  # It has three bits fewer.
}
LOW_NAMES = {low.type_string: low.name for low in LOW_TYPES.values()}  # By ONNX type string.
CODES = {"fp32": TensorProto.FLOAT} | {name: low.code for name, low in LOW_TYPES.items()}


def low_type(name: str) -> LowType:
    if name not in LOW_TYPES:
        raise InputError(f"'{name}' is not a low type. Use fp16 or bf16.")
    return LOW_TYPES[name]
