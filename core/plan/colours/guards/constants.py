"""Constants that overflow or underflow in the low type, and the values that they push out of range in turn.

Nothing is clamped here. A mask's sentinel that `passes/masks.py` has not saturated stays in fp32 up to its Softmax.
"""

import math

from ....model import blockwise, walk
from ....model.facts import Facts
from ....model.graph import Graph, Node
from ....model.ranges import Ranges
from ....proof import ProvedRanges
from ....regions.view import RuntimeView
from ....targets.lowtype import LowType
from ....targets.op_table import BOUNDED, MOVES, PRODUCTS
from ....text import format_number
from .constraints import Constraint, Constraints, contents

# Bias inputs, where underflow to zero is harmless.
_OFFSETS = {"Conv": (2,), "ConvTranspose": (2,), "Gemm": (2,), "LayerNormalization": (2,), "BatchNormalization": (2, 3)}
_OFFSETS |= {blockwise.PRODUCT: (blockwise.ZERO_POINTS, blockwise.BIAS)}
# Inputs where one element that turns to zero gives Inf or NaN.
DIVISORS = {"Div": 1, "Mod": 1, "Log": 0, "Reciprocal": 0}
_CLAMPS = ("Min", "Max", "Clip")
# Their output's magnitude cannot be estimated from their input's.
_FORGETS = BOUNDED | {"Log", "Exp", "LogSoftmax", "LSTM", "GRU", "RNN"}
_MULTIPLIES = PRODUCTS | {"Mul"}
_WITH_FACTORS = ("Gemm", "com.microsoft.FusedGemm", "com.microsoft.FusedMatMul")
_TERMS = 16  # A Gemm's output is assumed to reach this many times its largest weight.


def unfit(peak: float, low: LowType) -> str | None:
    """`overflow` or `underflow`, if a tensor with this largest magnitude does not survive the low type."""
    return "overflow" if peak > low.limit else "underflow" if 0 < peak < low.floor else None


def against_limit(fault: str, low: LowType) -> str:
    if fault == "overflow":
        return f"{low.name} holds {format_number(low.limit)}"
    return f"{low.name} loses digits below {format_number(low.smallest)}"


def against_headroom(peak: float, low: LowType) -> str:
    """The clause for a measured peak that overflows, or that leaves too little headroom."""
    return against_limit("overflow", low) + ("" if peak > low.limit else ", too close for other inputs")


def guard_constants(constraints: Constraints, facts: Facts, reachable: ProvedRanges, ranges: Ranges | None) -> None:
    """Follow each such constant until the magnitude fits again. An activation with no known range counts as 1."""
    graph, low = constraints.graph, constraints.low
    sizes = {name: extent.peak for name, extent in facts.extents.items()}
    causes: dict[str, Constraint] = {}
    folded = graph.derived(RuntimeView).constant
    for node in graph.nodes:
        if node.op == "Pad" and (fill := abs(walk.attribute(node.proto, "value", 0.0))) > low.limit:
            sizes[node.outputs[0]] = fill
    for name, peak in sizes.items():
        if fault := unfit(peak, low):
            verb = "reaches" if fault == "overflow" else "is at most"
            text = f"The constant '{name}' {verb} {format_number(peak)}; {against_limit(fault, low)}."
            causes[name] = constraints.values[name] = Constraint(f"constant_{fault}", text)
            constraints.producer(name, causes[name])

    for node in graph.nodes:
        if node.index not in constraints.lowerings or node.op == "Constant":
            continue
        offsets = [node.inputs[at] for at in _OFFSETS.get(node.op, ()) if at < len(node.inputs)]
        met = [
            name
            for name in constraints.rounded_by(node)
            if name in causes
            and not (name in offsets and sizes[name] < 1)
            and not (node.op in PRODUCTS and name not in reachable.ends and _measured_to_fit(name, graph, low, ranges))
        ]
        if met:
            constraints.node(node, causes[met[0]])
        _guard_small_elements(constraints, facts, node, sizes)
        if node.op in _WITH_FACTORS and (found := _unfit_factor(constraints, node, sizes, ranges)):
            constraint, size = found
            constraints.node(node, constraint)
            if size is not None:
                causes[node.outputs[0]] = constraints.values[node.outputs[0]] = constraint
                sizes[node.outputs[0]] = size
        for output in filter(graph.is_fp32, node.outputs if met or node.outputs[0] in folded else ()):
            size = reachable.peak(output)
            if math.isinf(size) and met:
                size = _estimate(graph, node, output, sizes)
            if output in causes or math.isinf(size):
                continue
            sizes[output] = size
            if fault := unfit(size, low):
                text = (
                    f"'{output}', computed from constants, is near {format_number(size)}; {against_limit(fault, low)}."
                )
                causes[output] = _passed_on(causes[met[0]]) if met else Constraint(f"constant_{fault}", text)
                constraints.producer(output, causes[output])
    # A Loop or an If is visited before its subgraphs, so check their outputs afterwards.
    for node in graph.nodes:
        for name in node.reads[len(node.inputs) :]:
            if name in causes:
                constraints.node(node, causes[name])


def _unfit_factor(
    constraints: Constraints, node: Node, sizes: dict[str, float], ranges: Ranges | None
) -> tuple[Constraint, float | None] | None:
    """Check Gemm's alpha and beta, which GPU kernels take in the low type.

    Returns the constraint, and the output's estimated magnitude if that is out of range too.
    """
    low = constraints.low
    factors = {name: abs(walk.attribute(node.proto, name, 1.0)) for name in ("alpha", "beta")}
    peaks = [sizes.get(name, 1.0) for name in node.inputs if name]
    if len(peaks) < 3:
        del factors["beta"]
    if set(factors.values()) <= {0, 1}:
        return None
    product = factors["alpha"] * peaks[0] * peaks[1] * (_TERMS if factors["alpha"] > 1 else 1)
    size = max(product, factors.get("beta", 0) * peaks[-1])
    # A measured output is left to the range guard.
    spoilt = None if ranges and node.outputs[0] in ranges.peaks else unfit(size, low)
    for name, factor in factors.items():
        if fault := unfit(factor, low):
            text = f"The {name} of {constraints.mention(node)} is {format_number(factor)}; {against_limit(fault, low)}."
            return Constraint(f"constant_{fault}", text), size if spoilt else None
    if not spoilt:
        return None
    given = " and ".join(f"{name} {format_number(factor)}" for name, factor in factors.items() if factor != 1)
    text = f"The result of {constraints.mention(node)}, with {given}, can be near {format_number(size)};"
    return Constraint(f"constant_{spoilt}", f"{text} {against_limit(spoilt, low)}."), size


def _passed_on(constraint: Constraint) -> Constraint:
    lead = "It is on the path of an out-of-range value: "
    code, reason = constraint
    return constraint if reason.startswith(lead) else Constraint(code, lead + reason.replace("The ", "the ", 1))


def _measured_to_fit(name: str, graph: Graph, low: LowType, ranges: Ranges | None) -> bool:
    peak = ranges.peak(name) if ranges and name not in graph.constants else None
    return peak is not None and peak > 0 and not unfit(2 * peak, low) and not unfit(peak, low)


def _estimate(graph: Graph, node: Node, output: str, sizes: dict[str, float]) -> float:
    """The output's rough magnitude. Infinite where there is no telling."""
    inputs = list(filter(graph.is_fp32, contents(graph, node, output)))
    peaks = [sizes.get(name, 1.0) for name in inputs]
    if not inputs or node.op in _FORGETS or node.op_type.endswith(("Attention", "Normalization", "GroupNorm")):
        return math.inf
    if node.op in _CLAMPS:  # A huge bound is rarely reached, so it says nothing about the output.
        free = [peak for name, peak in zip(inputs, peaks) if name not in graph.constants]
        return max(free or peaks)
    if node.op in _MULTIPLIES or node.op == "Div":
        if node.op == "Div" and not peaks[-1]:
            return math.inf
        size = peaks[0] / peaks[-1] if node.op == "Div" else math.prod(peaks[:2])
        if node.op not in PRODUCTS and size < 1 and any(_is_raw_input(graph, name) for name in inputs):
            return math.inf  # Scaling an input down, as from 32-bit audio, brings it into range.
        return max([size, *peaks[2:]])
    if node.op == "Reciprocal":
        return 1 / peaks[0] if peaks[0] else math.inf
    return math.sqrt(peaks[0]) if node.op == "Sqrt" else max(peaks)


def _is_raw_input(graph: Graph, name: str) -> bool:
    while (node := graph.producer.get(name)) and node.op in MOVES:
        name = node.inputs[0]
    return name in graph.inputs


def _guard_small_elements(constraints: Constraints, facts: Facts, node: Node, sizes: dict[str, float]) -> None:
    """Guard a divisor with a tiny element, and the path from a tiny epsilon to the division or Log that it protects."""
    graph, low = constraints.graph, constraints.low
    at = DIVISORS.get(node.op)
    if node.op == "BatchNormalization" and walk.attribute(node.proto, "epsilon", 1e-5) < low.floor:
        at = 4  # The variance.
    if at is not None and (extent := facts.extents.get(node.inputs[at])) and extent.least < low.floor:
        text = f"The constant '{node.inputs[at]}' goes down to {format_number(extent.least)}"
        constraints.node(node, Constraint("constant_underflow", f"{text}; {against_limit('underflow', low)}."))
    if node.op not in ("Add", "Max", "Clip"):
        return
    floor = next((name for name in node.inputs if 0 < sizes.get(name, 0) < low.floor), None)
    if floor is None:
        return
    text = f"It relies on the epsilon '{floor}' of {format_number(sizes[floor])}; {against_limit('underflow', low)}."
    stack, seen = [node.outputs[0]], set()
    while stack:
        for reader in graph.readers.get(stack.pop(), ()):
            passes = reader.op in MOVES or reader.op in ("Sqrt", "Pow")
            if (passes or reader.op in DIVISORS) and reader.index not in seen:
                seen.add(reader.index)
                constraints.node(reader, Constraint("constant_underflow", text))
                stack += filter(graph.is_fp32, reader.outputs if passes else ())
