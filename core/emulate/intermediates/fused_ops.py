"""Exposes the intermediate values of fused ops, so that probes can watch them and emulation can round them.

Each family of ops has a module with `is_supported`, `values` and `round_intermediates`. None reimplements its op: the
real fp32 kernel still gives the result, with its own handling of masks, caches and activations.
"""

from collections import Counter
from collections.abc import Collection, Mapping

import onnx
from onnx import NodeProto

from ...model import walk
from ...model.types import FP32, infer_types
from ...targets import intermediates as fused
from ...targets.intermediates import Intermediate
from ...targets.lowtype import LOW_TYPES
from ...targets.op_table import FUSED, OP_TABLE, PRODUCTS, ops
from . import attention, norms, recurrence
from .builder import Builder

_HANDLERS = (
    dict.fromkeys((fused.ATTENTION, fused.PROJECTING_ATTENTION, fused.MULTI_HEAD, fused.GROUP_QUERY), attention)
    | dict.fromkeys((*fused.SKIP_NORMS, fused.EMBEDDING_NORM), norms)
    | dict.fromkeys(fused.RECURRENCES, recurrence)
)
# The fused ops with intermediate values. A single MatMul or Conv with a bias and an activation, or a single activation,
# is left out: any overflow in it shows in its output.
_FUSED = (PRODUCTS | FUSED) - ops(
    "MatMul GroupedMatMul Gemm Conv ConvTranspose DeformConv Einsum",
    """FusedMatMul FusedGemm FusedConv NhwcConv TransposeMatMul GemmFastGelu MatMulNBits MatMulBnb4 Gelu BiasGelu
    FastGelu QuickGelu BiasSplitGelu""",
)
_LOW = {low.type_string for low in LOW_TYPES.values()}


def op_of(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def is_supported(node: NodeProto, opset: int) -> bool:
    return op_of(node) in _HANDLERS and _HANDLERS[op_of(node)].is_supported(node, opset)


def round_intermediates(build: Builder, node: NodeProto, rounded: Collection[Intermediate], low: int) -> None:
    """Emits nodes that replace the widened `node`, and that round the intermediates in `rounded` to the type `low`."""
    _HANDLERS[op_of(node)].round_intermediates(build, node, rounded, low)


def expose(model: onnx.ModelProto) -> dict[str, tuple[str, Intermediate]]:
    """Adds nodes that compute the intermediate values of each fp32 fused op.

    Returns, for each new value, the first output of its op and which intermediate it is.
    """
    found: dict[str, tuple[str, Intermediate]] = {}
    if not any(op_of(node) in _HANDLERS for graph in walk.graphs(model.graph) for node in graph.node):
        return found
    opsets: Mapping[str, int] = {opset.domain: opset.version for opset in model.opset_import}
    types, names = infer_types(model.graph, opsets), walk.Names.of(model.graph)
    for graph in list(walk.graphs(model.graph))[::-1]:  # Inner ones first, since replacing nodes copies their bodies.
        build = Builder(graph, names, opsets.get("", 0), types)
        for node in graph.node:
            build.nodes.append(node)
            if is_supported(node, build.opset) and types.get(owner := walk.first_output(node)) == FP32:
                values = _HANDLERS[op_of(node)].values(build, node)
                found |= {name: (owner, kind) for kind, name in values.items()}
        walk.replace(graph.node, build.nodes)
    return found


def not_emulated(model: onnx.ModelProto, types: Mapping[str, str]) -> Counter[str]:
    """Counts, by op, the low fused nodes whose intermediate values emulation cannot round."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    opaque = [
        node
        for graph in walk.graphs(model.graph)
        for node in graph.node
        if (op_of(node) in _FUSED or (node.domain and op_of(node) not in OP_TABLE))
        and not is_supported(node, opsets.get("", 0))
    ]
    return Counter(op_of(node) for node in opaque if not _LOW.isdisjoint(map(types.get, (*node.input, *node.output))))
