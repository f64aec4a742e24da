"""Raises a norm's tiny epsilon, on a target whose kernel rounds 1/√(variance + epsilon) to fp16.

With BERT's epsilon of 1e-12 that is Inf for a constant row, such as padding, and the row becomes NaN. The change is
below fp16's rounding for any row whose standard deviation is over 1e-3.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from ..model import walk
from ..model.graph import Graph
from ..regions import norm
from ..regions.view import RuntimeView
from ..targets.target import Target
from ..text import format_number
from .contract import Context, Found, LowPass, Proposal
from .repair import Repair, RepairError
from .rescale.laws import EPSILONS

LEAST = 2.5e-10  # Just over 1 / 65,504².


class Epsilon(NamedTuple):
    value: float
    kernel: str
    holder: str  # The node that has it: as an attribute, or in a decomposed norm as an Add's input.
    at: int | None = None  # That input.


def _epsilons(graph: Graph) -> dict[str, Epsilon]:
    """By the id of the node that gives the norm's kernel its type. In a decomposed norm, that applies the scale."""
    found = {
        node.id: Epsilon(walk.attribute(node.proto, "epsilon", EPSILONS[node.op]), node.op, node.id)
        for node in graph.nodes
        if node.op in EPSILONS
    }
    view = graph.derived(RuntimeView)
    for match in norm.matches(view):
        if match.scale and (kernel := norm.kernel_of(view, match, canonical=True)):
            add = match.spread[1]
            at = int(view.inputs(add)[0] == match.spread[0].outputs[0])
            if (value := view.scalar(view.inputs(add)[at])) is not None:
                found[match.scale.id] = Epsilon(value, kernel, add.id, at)
    return found


def too_small(graph: Graph, target: Target) -> dict[str, Epsilon]:
    """Those of `_epsilons` with which the target's low kernel can overflow."""
    return {
        node: one
        for node, one in (graph.derived(_epsilons) if target.low_norms else {}).items()
        if one.value < LEAST and one.kernel in target.low_norms and (one.at is None or target.fusions[one.kernel])
        if graph.is_fp32(graph.nodes[graph.index_of[node]].outputs[0])
    }


def _find(context: Context) -> Found:
    """A rescaling multiplies epsilons by the square of its scale, so it may be the cause."""
    found = too_small(context.graph_so_far(), context.target) if context.target.low_norms else {}
    reason = (
        f"The epsilon of each {context.low.name} norm is raised to {format_number(LEAST)} where it is smaller, because "
        f"{context.target.label} would turn a constant row into NaN."
    )
    return Found([Proposal(Repair(PASS.kind, tuple(found), reason))] if found else [])


def _check(source: Graph, repair: Repair) -> None:
    if others := set(repair.nodes) - source.derived(_epsilons).keys():
        raise RepairError(f"'{min(others)}' is not a norm with an epsilon")


def _apply(model: onnx.ModelProto, _: Graph, repaired: Graph, repair: Repair, low: frozenset[str]) -> None:
    epsilons = repaired.derived(_epsilons)
    wanted = {one.holder: one.at for node, one in epsilons.items() if node in low and one.value < LEAST}
    names, graphs = walk.Names.of(model.graph), list(walk.graphs(model.graph))
    replaced = set()
    for graph in graphs:
        for node in (node for node in graph.node if node.name in wanted):
            if (at := wanted[node.name]) is None:
                walk.set_attribute(node, "epsilon", LEAST)
                continue
            replaced.add(node.input[at])
            node.input[at] = names.fresh(f"{node.name}_epsilon")
            graph.initializer.append(numpy_helper.from_array(np.array(LEAST, np.float32), node.input[at]))
    replaced.difference_update(name for graph in graphs for node in graph.node for name in node.input)
    replaced.difference_update(value.name for graph in graphs for value in graph.output)
    for graph in graphs:  # The runtime warns of an initializer that nothing reads.
        for at in reversed([at for at, tensor in enumerate(graph.initializer) if tensor.name in replaced]):
            del graph.initializer[at]


PASS = LowPass("raise_epsilon", _find, _check, _apply)
