"""Describes each kind of product in one way: as a sum over *channels*, and within a window also over *taps*."""

import math
from dataclasses import dataclass

from onnx import NodeProto, helper

from ...model.einsum import summed_axes
from ...model.walk import attribute
from ..builder import Builder

END = 2**62


@dataclass(frozen=True)
class Product:
    """A MatMul, a Gemm, an Einsum or a convolution, without its bias. Its terms go by tap, and then by channel."""

    node: NodeProto  # Its inputs and outputs are not used.
    channels: tuple[int, int]  # Their axis in each operand.
    ordered: int = 0  # The operand that has an element for every term.
    taps: tuple[int, ...] | None = ()  # Their axes in that operand. None stands for all after the second.

    @classmethod
    def of(cls, node: NodeProto) -> "Product | None":
        """None if the node is no sum of products of two operands."""
        if node.op_type == "MatMul":
            return cls(node, (-1, -2))
        if node.op_type == "Gemm":
            flags = {name: attribute(node, name, 0) for name in ("transA", "transB")}
            return cls(helper.make_node("Gemm", [], [], **flags), (0 if flags["transA"] else -1, flags["transB"]))
        if node.op_type in ("Conv", "ConvTranspose"):
            return cls(node, (1, int(node.op_type == "Conv")), 1, None)
        if node.op_type == "Einsum" and len(node.input) == 2:
            first, second = summed_axes(node)
            if shared := [letter for letter in first if letter in second]:
                channels = first.pop(shared[-1]), second[shared[-1]]
                return cls(node, channels, 0, tuple(first.values()))
        return None

    @property
    def has_rows(self) -> bool:
        return self.node.op_type in ("MatMul", "Gemm")

    @property
    def overlap(self) -> float:
        """The share of its taps that reach any one element of the result."""
        return 1 / math.prod(attribute(self.node, "strides", ())) if self.node.op_type == "ConvTranspose" else 1

    def __call__(self, build: Builder, *operands: str) -> str:
        return build.copy(self.node, operands, 0)

    def channel_count(self, build: Builder, first: str) -> str:
        """Of one group, as a vector of one integer."""
        count, groups = build.length(first, self.channels[0]), attribute(self.node, "group", 1)
        return build.op("Div", count, build.integers([groups])) if groups > 1 else count

    def channel_numbers(self, build: Builder, operand: str, count: str) -> str:
        """Within their group. This and `tap_numbers` are floats that broadcast against the ordered `operand`."""
        numbers = _numbered(build, operand, (self.channels[self.ordered],))
        return build.op("Mod", numbers, build.cast(count), fmod=1) if self.node.op_type == "ConvTranspose" else numbers

    def tap_numbers(self, build: Builder, operand: str) -> str | None:
        return None if self.taps == () else _numbered(build, operand, self.taps)


def ones_like(build: Builder, shape: str) -> str:
    return build.op("Expand", build.integers([1]), build.op("Shape", shape))


def after_second(build: Builder, shape: str) -> str:
    return build.op("Slice", shape, build.integers([2]), build.integers([END]))


def counting(build: Builder, count: str) -> str:
    """The integers from 0 up to `count`, which is a vector of one element."""
    return build.op("Range", build.integers(0), build.op("Squeeze", count), build.integers(1))


def _numbered(build: Builder, value: str, axes: tuple[int, ...] | None) -> str:
    """0, 1, 2… along these axes of `value`, with a length of one along the others."""
    if axes == (-1,):
        return build.cast(counting(build, build.length(value, -1)))
    shape = build.op("Shape", value)
    if axes is None:
        kept = build.op("Concat", build.integers([1, 1]), after_second(build, shape), axis=0)
    else:
        at = build.integers(axes)
        kept = build.op("ScatterElements", ones_like(build, shape), at, build.op("Gather", shape, at))
    return build.op("Reshape", build.cast(counting(build, build.op("ReduceProd", kept))), kept)
