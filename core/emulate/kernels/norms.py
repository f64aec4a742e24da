"""Norms whose kernels take their statistics in fp32, and then round them and each step that applies them.

1/√(variance + epsilon) overflows fp16 below 2.3e-10, so with a smaller epsilon a constant row gives NaN.
"""

from onnx import NodeProto

from ...model.walk import attribute
from ...targets.lowtype import LowType
from ...targets.sums import Summation
from ..builder import Builder, given

_CENTRING = ("LayerNormalization", "SkipLayerNormalization", "InstanceNormalization")


def compute(build: Builder, node: NodeProto, _: Summation | None, low: LowType) -> None:
    def step(op_type: str, *inputs: str) -> str:
        return build.rounded(build.op(op_type, *inputs), low.code)

    op, wanted, centres, inputs = build.op, node.output[0], node.op_type in _CENTRING, list(node.input)
    if any(node.output[1:]):  # The fp32 kernel gives the other outputs.
        node.output[0] = build.fresh()
        build.nodes.append(node)
    data = inputs.pop(0)
    if node.op_type.startswith("Skip"):
        data = step("Add", data, inputs.pop(0))
        if before := given(inputs, 1 + centres):
            data = step("Add", data, before)
    scale, bias = inputs[0], given(inputs, 1) if centres else ""
    is_instance = node.op_type == "InstanceNormalization"
    if is_instance:
        rows = op("Reshape", data, build.integers([0, 0, -1]))
    else:
        rows = op("Flatten", data, axis=attribute(node, "axis", -1))
    mean = build.reduce("ReduceMean", rows, -1) if centres else ""
    centred = op("Sub", rows, mean) if centres else rows
    variance = build.reduce("ReduceMean", op("Mul", centred, centred), -1)
    epsilon = attribute(node, "epsilon", 1e-12 if node.domain else 1e-5)
    inverse, shape = op("Reciprocal", op("Sqrt", op("Add", variance, build.number(epsilon)))), op("Shape", data)
    if is_instance:  # Its kernel folds everything into one factor and one offset for each channel.
        scale, bias = (op("Reshape", name, build.integers([-1, 1])) for name in (scale, bias))
        factor = op("Mul", inverse, scale)
        offset = step("Sub", bias, op("Mul", mean, factor))
        op("Reshape", op("Add", step("Mul", rows, build.rounded(factor, low.code)), offset), shape, to_name=wanted)
        return
    if centres:
        rows = step("Sub", rows, build.rounded(mean, low.code))
    normalised = op("Reshape", step("Mul", rows, build.rounded(inverse, low.code)), shape)
    if bias:
        op("Add", step("Mul", normalised, scale), bias, to_name=wanted)
    else:
        op("Mul", normalised, scale, to_name=wanted)
