"""Nodes in a subgraph whose values no run has measured, such as an If branch that no input took."""

from collections.abc import Collection

from ....model.graph import CONTROL_FLOW, Node
from ....proof import fits
from ....targets.op_table import MOVES, PRODUCTS
from .constraints import Constraint, Constraints

_NO_LARGER = MOVES | {"MaxPool", "Relu", "Abs", "Neg", "Min", "Max"}  # Their results fit if their inputs do.


def guard_unmeasured(constraints: Constraints, measured: Collection[str]) -> None:
    """`measured` are the values that the user's inputs or the built-in ones gave a peak.

    What such a branch returns is not measured either, so it stays fp32 through the first layer after the branch.
    """
    graph = constraints.graph
    if constraints.low.name != "fp16" or not any(node.parent for node in graph.nodes):  # bf16 has fp32's range.
        return
    moved, causes = set[str](), dict[str, Constraint]()  # For each unsafe value, why.

    def cause_of(name: str) -> Constraint | None:
        """Why a value that has been computed is unsafe."""
        maker = graph.producer.get(name)
        returned = graph.sources(name) if maker and maker.op in CONTROL_FLOW and name in maker.outputs else ()
        found = causes.get(name) or next(filter(None, map(cause_of, returned)), None)
        return None if found is None or constraints.proved().fits(name, constraints.low) else found

    def is_known(name: str) -> bool:
        is_exempt = name in moved or name in graph.constants or name in constraints.may_overflow
        return name in measured or is_exempt or constraints.proved().fits(name, constraints.low)

    for index, lowering in constraints.lowerings.items():
        node = graph.nodes[index]
        if node.op in CONTROL_FLOW:
            continue
        read, written = constraints.rounded_by(node), [node.writes[at] for at in lowering.writes]
        cause = next(filter(None, map(cause_of, read)), None)
        if node.parent and not cause:
            if node.op in _NO_LARGER and read and all(map(is_known, read)):
                moved.update(written)
            unknown = next((f"'{name}'" for name in (*written, *read) if not is_known(name)), None)
            cause = _unmeasured(constraints, node, unknown or _unknown_inside(constraints, node, measured))
        if cause:
            constraints.node(node, cause)
            causes.update((name, cause) for name in written if node.op not in PRODUCTS or name not in measured)
    for node in (node for node in graph.nodes if node.op in CONTROL_FLOW):
        if cause := next(filter(None, map(cause_of, node.outputs)), None):
            constraints.node(node, cause)


def _unknown_inside(constraints: Constraints, node: Node, measured: Collection[str]) -> str | None:
    if node.op not in constraints.target.intermediates or node.outputs[0] in measured:
        return None
    is_proved = fits(constraints.proved().inside(node.outputs[0]), constraints.low)
    return None if is_proved else f"the inside of {constraints.mention(node)}"


def _unmeasured(constraints: Constraints, node: Node, subject: str | None) -> Constraint | None:
    if subject is None or node.parent is None:
        return None
    owner = constraints.graph.nodes[constraints.graph.index_of[node.parent]]
    cause = "No input took a part of" if owner.op in CONTROL_FLOW else "Ranges cannot be measured inside"
    text = f"{cause} {owner.op_type} {constraints.mention(owner)}, where {subject} is not proved to fit fp16."
    return Constraint("unmeasured", text)
