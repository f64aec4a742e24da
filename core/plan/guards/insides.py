"""Guards on the measured intermediate values of fused ops, such as attention scores."""

from ...model import walk
from ...model.graph import Node
from ...model.ranges import Ranges
from ...targets.insides import WORDS, Inside
from ...targets.lowtype import HEADROOM
from ...text import format_number
from .activations import LARGE_LOGIT
from .constants import against_headroom
from .holds import Hold, Holds

_STATE_STEP = 1 / 4  # An LSTM's cell state changes by less than 1 per step, so a coarser spacing stalls it.


def guard_insides(holds: Holds, ranges: Ranges) -> None:
    low = holds.low
    for node in holds.graph.nodes if ranges.insides else ():
        peaks = ranges.insides.get(walk.first_output(node.proto), {})
        if text := overflow_inside(holds, node, ranges, HEADROOM):
            holds.node(node, Hold("range_overflow", text))
        elif peaks.get("logits", 0) > LARGE_LOGIT:  # Even with fp32 scores, the queries and keys are rounded.
            holds.node(node, _too_coarse(holds, "logits", peaks["logits"]))
        elif node.op == "LSTM" and node.op in holds.target.insides and low.step(peaks.get("state", 0)) >= _STATE_STEP:
            holds.node(node, _too_coarse(holds, "state", peaks["state"]))


def overflow_inside(holds: Holds, node: Node, ranges: Ranges, headroom: float = 1) -> str | None:
    """A message about the first intermediate value that would overflow in the target's low kernel."""
    peaks, low = ranges.insides.get(walk.first_output(node.proto), {}), holds.low
    for inside in holds.target.insides.get(node.op, ()):
        if (peak := peaks.get(inside, 0)) * headroom > low.limit:
            return (
                f"The {WORDS[inside]} inside it reach {format_number(peak)}, and a {holds.target.label} kernel "
                f"may store them in {low.name}; {against_headroom(peak, low)}."
            )
    return None


def _too_coarse(holds: Holds, inside: Inside, peak: float) -> Hold:
    text = f"The {WORDS[inside]} inside it reach {format_number(peak)}, where {holds.low.name} has steps of"
    return Hold("lost_precision", f"{text} {format_number(holds.low.step(peak))}.")
