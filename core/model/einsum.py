"""Reads an Einsum's equation."""

from onnx import NodeProto

from .walk import attribute


def summed_axes(node: NodeProto) -> list[dict[str, int]]:
    """For each operand, its letters that are summed over, each with its axis. After an ellipsis, that is negative."""
    operands, arrow, result = attribute(node, "equation").decode().replace(" ", "").partition("->")
    found = []
    for letters in operands.split(","):
        before, _, after = letters.partition("...")
        axes = (*zip(before, range(len(before))), *zip(after, range(-len(after), 0)))
        found.append({one: axis for one, axis in axes if (one not in result if arrow else operands.count(one) > 1)})
    return found
