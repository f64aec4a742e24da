"""Exposes the intermediate values of fused ops, so that probes can watch them and emulation can round them.

Each family of ops has a module with `is_supported`, `values` and `round_intermediates`. The last emits nodes that
replace a widened node, and that round the named intermediates to a low type. None reimplements its op: the real fp32
kernel still gives the result, with its own handling of masks, caches and activations.

A new family also needs the intermediates that are low listed in each target's `intermediates`. Where a target has
several kernels for an op, list those of the least precise. Emulation cannot see inside the packed, paged and
decoder-masked attentions, MoE, onnxruntime's GroupNorm, an attention with a quantised or shared cache, a recurrence
before opset 9, or a custom op.
"""

from types import ModuleType

import onnx
from onnx import NodeProto

from ...model import walk
from ...model.types import FP32, infer_types
from ...model.walk import op_of
from ...targets import intermediates as fused
from ...targets.intermediates import Intermediate
from ...targets.op_table import FUSED, OP_TABLE, PRODUCTS, ops
from ..builder import Builder
from . import attention, norms, recurrence

_HANDLERS = (
    dict.fromkeys(fused.ATTENTIONS, attention)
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


def handler_for(node: NodeProto, opset: int) -> ModuleType | None:
    """The module for the node's family of ops, if it supports this node."""
    handler = _HANDLERS.get(op_of(node))
    return handler if handler and handler.is_supported(node, opset) else None


def expose(model: onnx.ModelProto) -> dict[str, tuple[str, Intermediate]]:
    """Adds nodes that compute the intermediate values of each fp32 fused op.

    Returns, for each new value, the first output of its op and which intermediate it is.
    """
    found: dict[str, tuple[str, Intermediate]] = {}
    if not any(op_of(node) in _HANDLERS for graph in walk.graphs(model.graph) for node in graph.node):
        return found
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    types, names = infer_types(model.graph, opsets), walk.Names.of(model.graph)
    for graph in list(walk.graphs(model.graph))[::-1]:  # Inner ones first, since replacing nodes copies their bodies.
        build = Builder(graph, names, opsets.get("", 0), types)
        for node in graph.node:
            build.nodes.append(node)
            if (handler := handler_for(node, build.opset)) and types.get(owner := walk.first_output(node)) == FP32:
                found |= {name: (owner, kind) for kind, name in handler.values(build, node).items()}
        walk.replace(graph.node, build.nodes)
    return found


def is_opaque(node: NodeProto, opset: int) -> bool:
    """Whether it has intermediate values that emulation cannot round."""
    return (op_of(node) in _FUSED or bool(node.domain and op_of(node) not in OP_TABLE)) and not handler_for(node, opset)
