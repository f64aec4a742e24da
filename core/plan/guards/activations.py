"""What the fp32 run showed: values out of range, and values in range that lose what matters."""

from ...model.facts import Facts
from ...model.graph import Node
from ..lowtype import figure
from ..op_table import MOVES, PRODUCTS
from ..ranges import Ranges
from .constants import DIVISORS, against_limit, unfit
from .holds import Hold, Holds

HEADROOM = 2  # Other inputs give other peaks, so a value must fit this many times.
# Rounding moves a value by a share of its size. Past these, fp16 costs about 1% of the result.
_PHASE = 16  # Radians into Sin, Cos or Tan.
_CANCELLATION = 32  # How many times larger the terms of a sum are than the sum.
_ADDITIVE = MOVES | {"Add", "Sub", "Sum"}


def guard_activations(holds: Holds, facts: Facts, ranges: Ranges) -> None:
    graph, low = holds.graph, holds.low
    for name, peak in ranges.peaks.items():
        if name in graph.constants or not graph.is_fp32(name):
            continue
        if peak * HEADROOM > low.limit:
            margin = "" if peak > low.limit else ", too close for other inputs"
            text = f"'{name}' reaches {figure(peak)}; {against_limit('overflow', low)}{margin}."
            holds.value(name, Hold("range_overflow", text))
        elif unfit(peak, low):
            text = f"'{name}' is at most {figure(peak)}; {against_limit('underflow', low)}."
            holds.value(name, Hold("range_underflow", text))

    def peak_of(name: str) -> float:
        return facts.extents[name].peak if name in graph.constants and name in facts.extents else ranges.peak(name) or 0

    def hold_path(node: Node, starts: list[str], large: float, hold: Hold) -> None:
        """A sum inherits the rounding of its large terms, and a product that of all its factors."""

        def enters(producer: Node, name: str) -> bool:
            return producer.op not in PRODUCTS and (producer.op not in _ADDITIVE or peak_of(name) > large)

        holds.node(node, hold)
        for name in holds.upstream(starts, enters, seen):
            holds.writer(name, hold)

    seen: set[str] = set()
    for node in graph.nodes:
        if node.index not in holds.lowerings or not node.inputs:
            continue
        largest = max(node.inputs, key=peak_of)
        peak, result = peak_of(largest), peak_of(node.outputs[0])
        if node.op in DIVISORS and ranges.least.get(divisor := node.inputs[DIVISORS[node.op]], 1) < low.floor:
            text = f"'{divisor}' goes into {node.op} as small as {figure(ranges.least[divisor])}"
            hold = Hold("range_underflow", f"{text}; {against_limit('underflow', low)}.")
            holds.node(node, hold)
            for name in holds.upstream([divisor], lambda producer, _: producer.op in _KEEP_SMALL, set()):
                holds.writer(name, hold)
        if node.op in ("Sin", "Cos", "Tan") and peak > _PHASE:
            text = f"The phase '{largest}' reaches {figure(peak)} radians, where {low.name} has steps of "
            hold_path(node, [largest], _PHASE, Hold("lost_precision", f"{text}{_step(peak, low.whole)}."))
        elif node.op in ("Add", "Sub", "Sum", "Mod") and 0 < result * _CANCELLATION < peak:
            text = f"'{largest}' reaches {figure(peak)} and cancels to {figure(result)} in '{node.id}', "
            hold = Hold("lost_precision", f"{text}but {low.name} has steps of {_step(peak, low.whole)} there.")
            large = result * _CANCELLATION / 2
            hold_path(node, [name for name in node.inputs if peak_of(name) > large], large, hold)
        elif node.op in ("Floor", "Ceil", "Round", "Equal") and low.whole / 8 < peak <= low.limit:
            text = f"'{largest}' reaches {figure(peak)} on its way into {node.op}, where {low.name} has steps of "
            hold_path(
                node, list(node.inputs), low.whole / 8, Hold("lost_precision", f"{text}{_step(peak, low.whole)}.")
            )


_KEEP_SMALL = _ADDITIVE | {"Abs", "Max", "Clip", "Mul", "Sqrt"}  # A tiny result of these has a tiny input.


def _step(peak: float, whole: int) -> str:
    return figure(2.0 ** int(peak).bit_length() / whole if peak >= 1 else peak / whole)
