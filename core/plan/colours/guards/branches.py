"""Nodes in a subgraph whose values no run has measured, such as an If branch that no input took."""

from collections.abc import Collection

from ....model.graph import CONTROL_FLOW
from ....proof import fits
from ....targets.op_table import MOVES
from .constraints import Constraint, Constraints

_NO_LARGER = MOVES | {"MaxPool", "Relu", "Abs", "Neg", "Min", "Max"}  # Their results fit if their inputs do.


def guard_unmeasured(constraints: Constraints, measured: Collection[str]) -> None:
    """`measured` are the values that the user's inputs or the built-in ones gave a peak."""
    graph, low, moved = constraints.graph, constraints.low, set[str]()

    def is_safe(name: str) -> bool:
        is_known = name in measured or name in moved or name in graph.constants or name in constraints.may_overflow
        return is_known or constraints.proved().fits(name, low)

    for index, lowering in constraints.lowerings.items() if low.name == "fp16" else ():  # bf16 has fp32's range.
        node = graph.nodes[index]
        if node.parent is None:
            continue
        read, written = constraints.rounded_by(node), [node.writes[at] for at in lowering.writes]
        if node.op in _NO_LARGER and read and all(map(is_safe, read)):
            moved.update(written)
        unsafe = next((f"'{name}'" for name in (*written, *read) if not is_safe(name)), None)
        has_inside = node.op in constraints.target.intermediates and node.outputs[0] not in measured
        if not unsafe and has_inside and not fits(constraints.proved().inside(node.outputs[0]), low):
            unsafe = "what it holds inside"
        if unsafe:
            owner = graph.nodes[graph.index_of[node.parent]]
            cause = "No input took this part of" if owner.op in CONTROL_FLOW else "Ranges cannot be measured inside"
            text = f"{cause} {owner.op_type} {constraints.mention(owner)}, and {unsafe} is not proved to fit fp16."
            constraints.node(node, Constraint("unmeasured", text))
