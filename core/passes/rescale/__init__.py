"""Multiplies a *stretch* of the graph, a connected set of values, by a power of two so that it fits the low type.

A value with the *exponent* k is stored as 2^k times its true value. Multiplying a float by a power of two is exact, so
in fp32 the model's outputs stay the same bit for bit, unless values become subnormal.

- `laws.py` gives each op's *law*: linear equations between the exponents of its inputs and outputs.
- `stretches.py` and `system.py` solve those equations, which gives the stretches that can be scaled as one.
- `find.py` chooses exponents that make the measured values fit, and `headroom.py` lowers them while that is free.
- `scale_check.py` rejects those that would lose precision.
- `scaling.py` turns recorded exponents into edits of weights and epsilons and, as a last resort, added Muls.

A stretch is scaled:

- down, if a value passes half of fp16's limit on some input or is able to reach that limit, until its peak fits four
  times, or twice if its small values need that;
- further down, if its proved range does not fit and that is free, until it does;
- with no such proof and a peak over 256, down to a peak of 64, or as far as is free;
- up, if all of it is below 6.1e-5, until its peak is about 1.

The scale enters through weights, biases, tables, a norm's gain, any other constant factor, or the scales of a quantised
weight. It leaves through the next weight, or through a norm, whose epsilon is scaled to match. Where no constant can
absorb it, as at a graph input or beside a Tanh, an fp32 Mul is added, but only if a heavy node can then go low. A tied
weight is scaled once and its other readers compensate. It is copied only where they cannot.

bf16 has fp32's range, and is never rescaled. Neither is a plan with no measured ranges, since they show what would
underflow. Nothing helps an out-of-range weight between two values that must share a scale.
"""

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...proof import reachable_overflows
from ..contract import Context, Found, Pass, Proposal
from ..repair import RepairError
from .find import find_rescales, out_of_range
from .scaling import apply, ranges_after, scaling


def _find(context: Context) -> Found:
    graph, facts, low, real = context.graph, context.facts, context.low, context.real_ranges
    if low.name != "fp16":  # bf16 has fp32's range.
        return Found()
    kept = [] if real else _still_valid(context)
    if not context.ranges:
        return Found(kept)
    reachable = reachable_overflows(graph, facts, low)
    ranges = context.after_earlier_passes(context.ranges.with_built_in().with_peaks(reachable))
    if kept:  # Made-up inputs change a locked plan's rescalings only if something would still overflow on them.
        scaled = ranges_after(graph, ranges, scaling(graph, tuple(one.repair for one in kept)))
        if not out_of_range(graph, facts, scaled, low, tiny=False):
            return Found(kept)
    found, unfixed = find_rescales(context, ranges, tiny=bool(real))
    taken = {node for one in found for node in one.repair.nodes}
    return Found([*(one for one in kept if taken.isdisjoint(one.repair.nodes)), *found], unfixed)


def _still_valid(context: Context) -> list[Proposal]:
    """A locked plan's rescalings are exact for any weights, but another opset may not allow them."""
    try:
        scaling(context.graph, context.locked)
    except RepairError as error:
        cause = "The locked plan's rescaling does not fit the model at this opset: {why}."
        remedy = "Keep the plan's opset, or make a new plan with {inputs}."
        raise InputError(Diagnostic("unfit_repair", cause, remedy, why=str(error), inputs=Option("inputs"))) from None
    return [Proposal(repair) for repair in context.locked]


PASS = Pass("rescale", _find, apply, needs_ranges=True)
