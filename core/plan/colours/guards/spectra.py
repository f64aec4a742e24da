"""The front end of an audio model: filters, their energies, and a Log.

Rounding the signal or a filter adds noise to every band, about 66 dB below the loudest. A Log magnifies it in any band
that is emptier than that, as the upper ones of telephone speech are. A sample with a full spectrum does not show this.
"""

import math
from enum import IntEnum

from ....model import blockwise
from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....model.shapes import proved_shapes
from ....regions.view import RuntimeView
from ....targets.op_table import MOVES, POOLS, PRODUCTS
from .constraints import Constraint, Constraints, contents

_LEAST_TAPS = 16  # A shorter filter cannot keep a loud band out of a quiet one.
_LAYERS = ("MatMul", "Gemm", "Conv", "Einsum")
_LINEAR = MOVES | POOLS | {"Add", "Sub", "Sum", "Mul", "Div", "Neg", "ReduceSum", "ReduceMean", *_LAYERS}
_RECTIFIERS = {"Pow", "Abs", "ReduceL2", "ReduceL1", "ReduceSumSquare"}
_KEEP_AN_ENERGY = _LINEAR | _RECTIFIERS | {"Sqrt", "Max", "Min", "Clip", "Relu"}


class _Stage(IntEnum):
    SIGNAL = 0  # No layer has touched it.
    FILTERED = 1  # By short filters, such as a pre-emphasis.
    BANDS = 2
    ENERGIES = 3
    LEARNED = 4  # Something else has happened after a layer, as in a network.


def guard_spectra(constraints: Constraints, facts: Facts) -> None:
    graph, stages, seen = constraints.graph, dict[str, _Stage](), set[str]()

    def compresses(node: Node) -> bool:
        exponent = facts.extents.get(node.inputs[1]) if node.op == "Pow" else None
        return node.op in ("Log", "Log1p") or (exponent is not None and exponent.peak < 0.5)

    for node in graph.nodes if any(map(compresses, graph.nodes)) else ():
        for output in filter(graph.is_fp32, node.outputs):
            before = {_Stage.SIGNAL, *(stages[name] for name in contents(graph, node, output) if name in stages)}
            stages[output] = _after(graph, node, before)
        if compresses(node) and stages.get(node.inputs[0]) == _Stage.ENERGIES:
            text = (
                f"{node.op} {constraints.mention(node)} would magnify its rounding noise in a spectrum's quiet bands."
            )
            constraints.path(node.inputs[:1], lambda *_: True, seen, Constraint("lost_precision", text))


def _after(graph: Graph, node: Node, inputs: set[_Stage]) -> _Stage:
    view, before = graph.derived(RuntimeView), max(inputs)
    weight = next((name for name in node.inputs[:2] if view.name(name) in view.constant), None)
    is_filter = node.op in _LAYERS and weight is not None
    is_lookup = node.op in ("Gather", blockwise.LOOKUP) and node.inputs[0] == weight
    is_embedding = is_lookup and _taps(graph, node, node.inputs[0]) > 0
    if is_embedding or (node.op in PRODUCTS and not is_filter) or inputs >= {_Stage.BANDS, _Stage.ENERGIES}:
        return _Stage.LEARNED
    if before < _Stage.BANDS and (is_filter or node.op in ("STFT", "DFT")):
        return _Stage.FILTERED if is_filter and _taps(graph, node, weight or "") < _LEAST_TAPS else _Stage.BANDS
    squares = node.op in _RECTIFIERS or (node.op == "Mul" and len(set(view.inputs(node))) == 1)
    if before == _Stage.BANDS and squares:
        return _Stage.ENERGIES
    is_kept = before == _Stage.SIGNAL or node.op in (_KEEP_AN_ENERGY if before == _Stage.ENERGIES else _LINEAR)
    return before if is_kept else _Stage.LEARNED


def _taps(graph: Graph, node: Node, weight: str) -> int:
    """The length of a filter. A convolution over an image is no filter bank, but one over a row or a column may be."""
    shape = [length for length in graph.derived(proved_shapes).shapes.get(weight, ()) if isinstance(length, int)]
    if node.op != "Conv":
        return max(shape, default=0) if len(shape) > 1 and min(shape) > 1 else 0
    return math.prod(shape[1:]) if sum(length > 1 for length in shape[2:]) <= 1 else 0
