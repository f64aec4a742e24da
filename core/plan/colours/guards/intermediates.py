"""Guards on the measured intermediate values of fused ops, such as attention scores."""

from ....model import walk
from ....model.graph import Node
from ....model.ranges import Ranges
from ....targets.intermediates import PROJECTING_ATTENTION, WORDS, Intermediate
from ....targets.lowtype import HEADROOM
from ....targets.op_table import ELEMENTWISE, MOVES, PRODUCTS
from ....text import format_number
from .activations import LARGE_LOGIT
from .constants import against_headroom
from .constraints import Constraint, Constraints

_CARRIES = MOVES | ELEMENTWISE
_STATE_STEP = 1 / 4  # An LSTM's cell state changes by less than 1 per step, so a coarser spacing stalls it.


def guard_intermediates(constraints: Constraints, ranges: Ranges) -> None:
    low, stored_low = constraints.low, constraints.target.intermediates
    for node in constraints.graph.nodes if ranges.insides else ():
        peaks = ranges.insides.get(walk.first_output(node.proto), {})
        if text := intermediate_overflow(constraints, node, ranges, HEADROOM):
            constraints.node(node, Constraint("range_overflow", text))
        elif node.op == "LSTM" and node.op in stored_low and low.step(peaks.get("state", 0)) >= _STATE_STEP:
            constraints.node(node, _too_coarse(constraints, "state", peaks["state"]))


def guard_large_logits(constraints: Constraints, ranges: Ranges) -> None:
    """Even with fp32 scores, rounded queries and keys would move them. So those stay fp32 from their layers on."""
    graph, seen = constraints.graph, set[str]()

    def is_layer(name: str) -> bool:
        return name in graph.producer and graph.producer[name].op in PRODUCTS

    for node in graph.nodes if ranges.insides else ():
        if (peak := ranges.insides.get(walk.first_output(node.proto), {}).get("logits", 0)) > LARGE_LOGIT:
            constraints.node(node, _too_coarse(constraints, "logits", peak))
            text = f"It feeds {constraints.mention(node)}, whose scores reach {format_number(peak)}"
            constraint = Constraint("lost_precision", f"{text}, and {constraints.low.name} would blur them.")
            operands = [name for name in node.inputs[:2] if not is_layer(name)] * (node.op != PROJECTING_ATTENTION)
            constraints.path(operands, lambda one, name: one.op in _CARRIES and not is_layer(name), seen, constraint)


def intermediate_overflow(constraints: Constraints, node: Node, ranges: Ranges, headroom: float = 1) -> str | None:
    """A message about the first intermediate value that would overflow in the target's low kernel."""
    peaks, low = ranges.insides.get(walk.first_output(node.proto), {}), constraints.low
    for inside in constraints.target.intermediates.get(node.op, ()):
        if (peak := peaks.get(inside, 0)) * headroom > low.limit:
            return (
                f"The {WORDS[inside]} inside it reach {format_number(peak)}, and a {constraints.target.label} kernel "
                f"may store them in {low.name}; {against_headroom(peak, low)}."
            )
    return None


def _too_coarse(constraints: Constraints, inside: Intermediate, peak: float) -> Constraint:
    text = f"The {WORDS[inside]} inside it reach {format_number(peak)}, where {constraints.low.name} has steps of"
    return Constraint("lost_precision", f"{text} {format_number(constraints.low.step(peak))}.")
