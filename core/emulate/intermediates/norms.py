"""Norms that first add up their inputs: SkipLayerNormalization, its simplified form, and EmbedLayerNormalization.

A sum that overflows makes its row NaN. A mean square that overflows divides its row by infinity, which silently
leaves only the norm's bias.
"""

from collections.abc import Collection

from onnx import NodeProto

from ...targets.intermediates import Intermediate
from ..builder import Builder, given

_BETA = {"SkipLayerNormalization": 3, "EmbedLayerNormalization": 6}
_BIAS = {"SkipLayerNormalization": 4, "SkipSimplifiedLayerNormalization": 3}


def is_supported(node: NodeProto, opset: int) -> bool:
    return opset >= 11


def values(build: Builder, node: NodeProto) -> dict[Intermediate, str]:
    if node.op_type in _BIAS:
        total = build.op("Sum", *filter(None, (*node.input[:2], given(node.input, _BIAS[node.op_type]))))
    else:
        total = build.copy(node, node.input, 2)
    return {"sum": total, "squares": build.reduce("ReduceMean", build.op("Mul", total, total), -1)}


def round_intermediates(build: Builder, node: NodeProto, rounded: Collection[Intermediate], low: int) -> None:
    found, wanted = values(build, node), node.output[0]
    result = node.output[0] = build.fresh()
    build.nodes.append(node)
    if "squares" in rounded:
        beta = given(node.input, _BETA[node.op_type]) if node.op_type in _BETA else ""
        overflows = build.op("IsInf", build.rounded(found["squares"], low))
        result = build.op("Where", overflows, beta or build.number(0), result)
    total = build.rounded(found["sum"], low)
    nan_or_zero = build.reduce("ReduceMean", build.op("Sub", total, total), -1)
    build.op("Add", result, nan_or_zero, to_name=wanted)
