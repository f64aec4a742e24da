"""Large phases into Sin, Cos and Tan. Rounding error grows with the phase, and can amount to whole radians."""

import math

from ....model import walk
from ....model.blockwise import is_embedding
from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....model.shapes import proved_shapes
from ....targets.op_table import MOVES, PRODUCTS
from .constraints import Constraint, Constraints

_PERIODIC = ("Sin", "Cos", "Tan")
_PROJECTIONS = ("MatMul", "Gemm", "Einsum")
_CARRY = MOVES | {"Add", "Sub", "Mul", "Div", "Neg", "Mod"}
_HIGH_FREQUENCY = 32  # Radians for an input of 1.


def guard_phases(constraints: Constraints, facts: Facts) -> None:
    if any(node.op in _PERIODIC for node in constraints.graph.nodes):
        _guard_counted_phases(constraints)
        _guard_projected_phases(constraints, facts)


def _guard_counted_phases(constraints: Constraints) -> None:
    """Position times frequency into Sin or Cos, as in rotary embeddings. A short sample would not show the harm."""
    graph = constraints.graph
    counted = set(graph.constants)  # Values that depend on no float input and no embedding table.
    for node in graph.nodes:
        floats = [name for name in constraints.rounded_by(node) if name not in counted]
        learned = is_embedding(graph, node)
        legal = node.index not in constraints.lowerings or not constraints.lowerings[node.index].refusal
        if not learned and node.reads == node.inputs and (not floats if legal else node.op == "Range"):
            counted.update(node.outputs)
    seen: set[str] = set()
    for node in graph.nodes:
        if node.op in ("Sin", "Cos") and node.inputs[0] in counted:
            text = f"The phase '{node.inputs[0]}' grows with position, and {constraints.low.name} would blur it."
            constraint = Constraint("lost_precision", text)
            constraints.node(node, constraint)
            constraints.path(node.inputs, lambda *_: True, seen, constraint)


def _guard_projected_phases(constraints: Constraints, facts: Facts) -> None:
    """A time or a coordinate that a MatMul multiplies by frequencies. Lowering that MatMul would round both.

    Two forms are recognised: an outer product, as in a diffusion model's timestep embedding, and a first layer whose
    constants amount to high frequencies, as in Fourier features. Any other layer is assumed to give small phases.
    """
    graph = constraints.graph
    gains = {name: extent.peak for name, extent in facts.extents.items()}  # Estimated magnitudes, with 1 for an input.
    phases: set[str] = set()
    layered: set[str] = set()  # Values downstream of any other MatMul or Conv.
    for node in graph.nodes:
        data = constraints.rounded_by(node)
        sizes, is_fresh, has_phase = [gains.get(name, 1.0) for name in data], layered.isdisjoint(data), phases & {*data}
        if node.op in _PROJECTIONS and len(node.inputs) > 1 and _is_outer(graph, node):
            phases.update(node.outputs)
            gains[node.outputs[0]] = math.inf
        elif is_fresh and data and (node.op in _CARRY or (node.op in _PROJECTIONS and not has_phase)):
            phases.update(node.outputs if has_phase or node.op in _PROJECTIONS else ())
            if node.op in ("Add", "Sub"):  # A constant offset does not amplify the MatMul's rounding error.
                sizes = [size for name, size in zip(data, sizes) if name not in graph.constants] or sizes
            gains.update(dict.fromkeys(node.outputs, _gain(node, sizes)))
        elif node.op in PRODUCTS or has_phase or not is_fresh:
            layered.update(node.outputs)
    seen: set[str] = set()
    for node in graph.nodes:
        if node.op in _PERIODIC and node.inputs[0] in phases and gains[node.inputs[0]] > _HIGH_FREQUENCY:
            text = f"The phase '{node.inputs[0]}' of {constraints.mention(node)} may be many turns,"
            text += f" and {constraints.low.name} would blur it."
            constraint = Constraint("lost_precision", text)
            constraints.node(node, constraint)
            constraints.path(node.inputs, lambda _, name: name not in layered, seen, constraint)


def _gain(node: Node, sizes: list[float]) -> float:
    if node.op == "Div":
        return sizes[0] / (sizes[-1] or 1)
    return math.prod(sizes[:2]) if node.op == "Mul" or node.op in _PROJECTIONS else max(sizes)


def _is_outer(graph: Graph, node: Node) -> bool:
    """Whether the node is an outer product: it contracts no axis, or one of length 1."""
    if node.op == "Einsum":
        operands, arrow, result = walk.attribute(node.proto, "equation").decode().partition("->")
        axes = [letter for letter in operands if letter.isalpha()]
        return set(axes) <= set(result) if arrow else len(axes) == len(set(axes))
    shapes = graph.derived(proved_shapes).shapes
    first, second = (shapes.get(name, ()) for name in node.inputs[:2])
    summed = first[:1] if walk.attribute(node.proto, "transA") else first[-1:]
    return summed == (1,) or (second[-1:] if walk.attribute(node.proto, "transB") else second[-2:-1]) == (1,)
