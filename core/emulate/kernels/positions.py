"""A kernel that computes positions in the low type, and so reads wrong elements beyond its last exact integer."""

from ...targets.lowtype import LowType
from ..builder import Builder
from .operands import END, after_second, ones_like


def spoil_far_elements(build: Builder, low: LowType) -> None:
    """Sets those of the last node's result to zero, which is an error of about their size."""
    op, wanted = build.op, build.nodes[-1].output[0]
    whole = build.nodes[-1].output[0] = build.fresh()
    shape = op("Shape", whole)
    zeros, spatial = op("Sub", shape, shape), ones_like(build, after_second(build, shape))
    ends = op("Concat", build.integers([END, END]), op("Mul", spatial, build.integers([low.whole])), axis=0)
    near = op("Slice", whole, zeros, ends)
    op("Pad", near, op("Concat", zeros, op("Sub", shape, op("Shape", near)), axis=0), to_name=wanted)
