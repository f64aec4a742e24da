"""Fused attention: softmax(scale · Q Kᵀ + bias) V.

The scores Q Kᵀ come from a second run of the op that asks for them. To round them, the rounding error is added to the
op's bias. A score that overflows thus becomes an infinite bias, and the Softmax gives NaN as on a GPU.
"""

import math
from collections.abc import Collection
from itertools import pairwise

from onnx import NodeProto, TensorProto, helper

from ...model.walk import attribute, set_attribute
from ...targets.intermediates import Intermediate
from ..builder import Builder, given

# By op type: the input that takes a bias, and those that mask the scores or add to them.
_BIAS = {"Attention": 3, "MultiHeadAttention": 5, "GroupQueryAttention": 10}
_MASKS = {"Attention": (3, 6), "MultiHeadAttention": (4, 5), "GroupQueryAttention": (10,)}
_MASKING = ("is_causal", "unidirectional", "softcap", "qk_matmul_output_mode", "left_window_size", "right_window_size")


def _projects(node: NodeProto) -> bool:
    """onnxruntime's own Attention takes the layer's input and its weights, and ONNX's takes Q, K and V."""
    return node.op_type == "Attention" and bool(node.domain)


def is_supported(node: NodeProto, opset: int) -> bool:
    if _projects(node):
        is_special = attribute(node, "do_rotary") or attribute(node, "past_present_share_buffer")
    elif node.op_type == "GroupQueryAttention":  # A cache that is quantised or that rolls, or packed queries.
        is_special = any(node.input[12:14]) or any(node.input[16:]) or attribute(node, "sliding_window_cache")
    else:  # A cache that is updated in place, or beam search.
        is_special = any(node.input[8:])
    return opset >= 11 and not is_special


def values(build: Builder, node: NodeProto) -> dict[Intermediate, str]:
    found: dict[Intermediate, str] = {"projections": _projections(build, node)} if _projects(node) else {}
    logits, scale = _logits(build, node, found.get("projections", ""))
    return found | {"scores": build.op("Div", logits, scale), "logits": logits}


def round_intermediates(build: Builder, node: NodeProto, rounded: Collection[Intermediate], low: int) -> None:
    projections = _projections(build, node) if _projects(node) else ""
    exact, scale = _logits(build, node, projections)
    logits = exact
    if "projections" in rounded:
        stored = build.rounded(projections, low)
        # The scores do not depend on V, so an overflow in V is passed on as a NaN.
        logits = build.op("Add", _logits(build, node, stored)[0], _nan_or_zero(build, stored))
    logits = build.op("Mul", build.rounded(build.op("Div", logits, scale), low), scale)
    change = build.op("Sub", _capped(build, node, logits), _capped(build, node, exact))
    if _projects(node) and given(node.input, 4):  # With a cache it takes no bias, so only an overflow is passed on.
        wanted, node.output[0] = node.output[0], build.fresh()
        build.nodes.append(node)
        build.op("Add", node.output[0], _nan_or_zero(build, change), to_name=wanted)
    else:
        _add_bias(build, node, change)
        build.nodes.append(node)


def _nan_or_zero(build: Builder, value: str) -> str:
    """A scalar that is zero if all of `value` is finite."""
    return build.total(build.op("Sub", value, value))


def _projections(build: Builder, node: NodeProto) -> str:
    product = build.op("MatMul", *node.input[:2])
    return build.op("Add", product, node.input[2]) if given(node.input, 2) else product


def _logits(build: Builder, node: NodeProto, projections: str) -> tuple[str, str]:
    """The scaled scores as [batch, heads, queries, keys], and their scale."""
    if _projects(node):
        node = _as_multi_head(build, node, projections)
    inputs = ["" if at in _MASKS[node.op_type] else name for at, name in enumerate(node.input)]
    logits = build.declare(build.copy(node, inputs, 3, without=_MASKING))
    if node.op_type == "GroupQueryAttention":
        set_attribute(build.nodes[-1], "qk_output", 1)
    if scale := attribute(node, "scale"):
        return logits, build.number(scale)
    # Only GroupQueryAttention packs K and V into its first input. Its result always has the size of its queries.
    queries = build.nodes[-1].output[0] if node.op_type == "GroupQueryAttention" else node.input[0]
    rows = build.op("ReduceProd", build.op("Gather", build.op("Shape", logits), build.integers([0, 1, 2])))
    return logits, build.op("Sqrt", build.op("Div", build.cast(rows), build.cast(build.op("Size", queries))))


def _as_multi_head(build: Builder, node: NodeProto, projections: str) -> NodeProto:
    """The MultiHeadAttention that has the same scores."""
    if sizes := attribute(node, "qkv_hidden_sizes"):
        key_start, value_start = build.integers([sizes[0]]), build.integers([sizes[0] + sizes[1]])
    else:
        key_start = build.op("Div", build.length(projections, 2), build.integers([3]))
        value_start = build.op("Add", key_start, key_start)
    edges, axis = [build.integers([0]), key_start, value_start, build.length(projections, 2)], build.integers([2])
    inputs = [build.op("Slice", projections, start, end, axis) for start, end in pairwise(edges)]
    if past := given(node.input, 4):
        inputs += ["", "", "", *(build.op("Gather", past, build.integers(half)) for half in (0, 1))]
    attributes = {name: attribute(node, name) for name in ("num_heads", "scale")}
    return helper.make_node("MultiHeadAttention", inputs, [], domain=node.domain, **attributes)


def _capped(build: Builder, node: NodeProto, logits: str) -> str:
    if not (cap := attribute(node, "softcap")):
        return logits
    return build.op("Mul", build.op("Tanh", build.op("Div", logits, build.number(cap))), build.number(cap))


def _add_bias(build: Builder, node: NodeProto, bias: str) -> None:
    at = 5 if _projects(node) else _BIAS[node.op_type]
    if own := given(node.input, at):
        # Its last axis may be shorter than the keys, which masks the rest, or as long as a cache that is not full.
        keys = build.op("Min", *(build.cast(build.length(name, -1)) for name in (own, bias)))
        span = build.integers([0]), build.cast(keys, TensorProto.INT64), build.integers([-1])
        is_boolean = build.types.get(own) == "tensor(bool)"
        own, bias = (build.op("Slice", name, *span) for name in (own, bias))
        bias = build.op("Where", own, bias, build.number(-math.inf)) if is_boolean else build.op("Add", own, bias)
    node.input.extend([""] * (at + 1 - len(node.input)))
    node.input[at] = bias
