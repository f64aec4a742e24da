"""A plan's fp32 nodes, and its weight matrices, grouped by why they have their types."""

import re
from collections import Counter, defaultdict

from ..model.graph import Node
from ..record import Record
from ..targets.lowtype import NARROWEST_FIRST, WeightType
from .plan import Plan

# By reason code, the most informative first.
TITLES = {
    "range_overflow": "Values too large for {low}",
    "unmeasured": "Subgraphs whose values were neither measured nor proved to fit",
    "mask_input": "Masks from the caller, which may hold the lowest float",
    "range_underflow": "Values too small for {low}",
    "lost_precision": "Values that {low} would round too coarsely",
    "long_sum": "Sums too long for the target to hold in {low}",
    "constant_overflow": "Constants too large for {low}",
    "constant_underflow": "Constants too small for {low}",
    "shape_arithmetic": "Arithmetic that decides a shape or an index",
    "integer_range": "Whole numbers that {low} cannot hold exactly",
    "override": "Kept by an override",
    "tuned": "Kept by a search, to meet the error bound",
    "target": "The target computes in fp32",
    "no_kernel": "No GPU kernel for {low}",
    "quantised": "Quantised ops, which run on integers",
    "schema": "ONNX does not allow {low} for the op",
    "unknown_type": "Values of unknown type",
    "unlisted_op": "Ops that Halfwise has no rule for",
    "region": "Inside norms and other fused kernels",
    "op_table": "Ops that are sensitive to rounding",
    "follow": "Followers whose inputs arrive in fp32",
    "constant": "Constants that fp32 nodes read",
}
# For a `follow` node, these codes explain only its colour. What keeps it in fp32 is its inputs.
_ABOUT_THE_COLOUR = ("op_table", "region", "override", "tuned")


class Fp32Group(Record):
    """Nodes that stay in fp32 for one kind of reason."""

    code: str  # A `Decision.reason_code`, or "follow".
    title: str
    nodes: tuple[str, ...]  # In graph order.
    ops: tuple[tuple[str, int], ...]  # Each op type with its count, the most common first.


def fp32_groups(plan: Plan) -> tuple[Fp32Group, ...]:
    """Every fp32 node of the plan is in one group. The most informative group comes first."""
    grouped: dict[str, list[Node]] = defaultdict(list)
    for node in plan.graph_nodes:
        decision = plan.nodes.get(node.id)
        if decision and not decision.is_low:
            follows = decision.colour == "follow" and decision.reason_code in _ABOUT_THE_COLOUR
            grouped["follow" if follows else decision.reason_code].append(node)
    return tuple(
        Fp32Group(
            code=code,
            title=TITLES.get(code, "Other reasons").format(low=plan.dtype),
            nodes=tuple(node.id for node in grouped[code]),
            ops=tuple(Counter(node.op_type for node in grouped[code]).most_common()),
        )
        for code in dict.fromkeys((*TITLES, *grouped))
        if code in grouped
    )


class WeightGroup(Record):
    """Nodes whose weight matrices have one type, for one kind of reason."""

    type: WeightType
    reason: str  # That of the first node.
    nodes: tuple[str, ...]  # In graph order.


def weight_groups(plan: Plan) -> tuple[WeightGroup, ...]:
    """The narrowest type first. Empty unless integer weights were asked for."""
    grouped: dict[tuple[WeightType, str], list[str]] = defaultdict(list)
    for node, decision in plan.nodes.items():
        if decision.weights_reason or decision.integer_type:  # Names and figures make no other kind of reason.
            grouped[decision.weights, re.sub(r"'[^']*'|\d| by itself.*", "", decision.weights_reason)].append(node)
    ordered = sorted(grouped.items(), key=lambda pair: (NARROWEST_FIRST.index(pair[0][0]), -len(pair[1])))
    return tuple(
        WeightGroup(type=dtype, reason=plan.nodes[nodes[0]].weights_reason, nodes=tuple(nodes))
        for (dtype, _), nodes in ordered
    )
