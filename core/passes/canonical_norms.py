"""Rewrites a decomposed norm into the form that the runtime fuses. Each edit gives the same values, bit for bit.

    Reciprocal(root) → Div(1, root)
    Mul(x, x)        → Pow(x, 2)

Unfused, a norm's fp32 statistics cost two Casts and six kernels. torch's default exporter writes RMSNorm in a form that
needs this.
"""

import numpy as np
from onnx import numpy_helper

from ..model import walk
from ..model.graph import Graph
from ..regions import norm
from ..regions.view import RuntimeView
from .contract import Edit, Found, Pass, Proposal
from .repair import Repair, RepairError


def _find(graph: Graph) -> Found:
    view, nodes = graph.derived(RuntimeView), []
    for found in norm.matches(view):
        odd = [node for node in (found.square, found.invert) if node and node.op in ("Mul", "Reciprocal")]
        if odd and graph.is_fp32(found.square.outputs[0]) and norm.kernel_of(view, found, canonical=True):
            nodes += [graph.nodes[index].id for node in odd for index in view.indexes(node)]
    reason = "Norms are rewritten with Pow and Div in place of Mul and Reciprocal, which is exact, so that they fuse."
    return Found([Proposal(Repair(PASS.kind, tuple(nodes), reason))] if nodes else [])


def _apply(graph: Graph, repairs: tuple[Repair, ...]) -> Edit:
    model, wanted = walk.copy_of(graph.proto), {node for repair in repairs for node in repair.nodes}
    names = walk.Names.of(model.graph)
    for inner in walk.graphs(model.graph):
        for node in inner.node:
            if node.name not in wanted:
                continue
            squares = node.op_type == "Mul" and _are_equal(graph, *node.input)
            if not (squares or node.op_type == "Reciprocal") or not graph.is_fp32(node.output[0]):
                raise RepairError(f"'{node.name}' is neither a square nor a Reciprocal")
            number = names.fresh(f"{node.name}_{'two' if squares else 'one'}")
            inner.initializer.append(numpy_helper.from_array(np.array(2 if squares else 1, np.float32), number))
            node.input[:] = [node.input[0], number] if squares else [number, node.input[0]]
            node.op_type = "Pow" if squares else "Div"
    return Edit(model)


def _are_equal(graph: Graph, first: str, second: str) -> bool:
    return first == second or graph.derived(RuntimeView).name(first) == graph.derived(RuntimeView).name(second)


PASS = Pass("respell_norm", lambda context: context.graph.derived(_find), _apply, helps_any_plan=True)
