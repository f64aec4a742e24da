"""Ranges through sums, means, pools and Softmax."""

import math
from collections.abc import Callable

import numpy as np

from .elementwise import approximated, square, through
from .interval import LONGEST_SUM, UNIT, ZERO, Interval, Shares, Unproved, between, exactly, rounding, summed, union
from .step import Rule, Step


def reduced_axes(step: Step) -> list[int]:
    if axes := step.integers(1, "axes"):
        return [step.axis(axis) for axis in axes]
    if step.attribute("noop_with_empty_axes"):
        raise Unproved
    return list(range(-len(step.shape(0)), 0))


def _reduced(step: Step, x: Interval, fold: Callable[..., np.ndarray]) -> Interval:
    axes = tuple(axis for axis in reduced_axes(step) if -axis <= x.low.ndim)
    keepdims = bool(step.attribute("keepdims", 1))
    return between(fold(x.low, axes, keepdims=keepdims), fold(x.high, axes, keepdims=keepdims))


def _mean(step: Step, x: Interval) -> Interval:
    if (terms := step.length(reduced_axes(step))) == 0:
        raise Unproved
    found, size = (_reduced(step, one, np.mean) for one in (x, exactly(x.magnitude)))
    return summed(found, size.high, terms)


def _sum(step: Step, x: Interval) -> Interval:
    axes = reduced_axes(step)
    terms = step.length(axes)
    if isinstance(x.rows, Shares) and axes == [-1]:
        return summed(between(0, x.rows.total), x.rows.total, terms)
    return _mean(step, x) * (between(0, np.inf) if terms is None else exactly(terms))


def _extreme(step: Step) -> Interval:
    if step.length(reduced_axes(step)) == 0:  # It gives an infinity.
        raise Unproved
    return _reduced(step, step[0], np.max if step.node.op == "ReduceMax" else np.min)


def _root(x: Interval) -> Interval:
    return approximated(through(x, np.sqrt))


def _log_sum_exp(step: Step) -> Interval:
    terms = step.length(reduced_axes(step))
    if terms == 0:
        raise Unproved
    x = step.limited(0).merged()
    return approximated(x + between(0, math.log(terms or LONGEST_SUM))).widened(2 * rounding(terms))


def _cumulative_sum(step: Step) -> Interval:
    terms = step.fixed_length(step.integers(1) or ())
    found = step[0].merged() * between(0, terms)
    return summed(found, found.peak, terms)


def _channels(step: Step) -> Interval:
    """An image's bounds, for an op that mixes its positions and not its channels."""
    return step[0].along(1 - rank) if (rank := step.rank(0)) else step[0].merged()


def _max_pool(step: Step) -> Interval:
    """A window that holds nothing but padding gives the lowest float."""
    window, dilations = step.attribute("kernel_shape", ()), step.attribute("dilations", ())
    overshoots = step.attribute("ceil_mode") and any(map(int.__gt__, step.attribute("strides", ()), window))
    if overshoots or (step.is_padded and max(dilations, default=1) > 1):
        raise Unproved
    return _channels(step)


def weighted_mean(shares: float, values: Interval, terms: int | None) -> Interval:
    """Of the values, and perhaps of zeros for padding, with weights that sum to `shares` at most."""
    found = union(values, ZERO) * exactly(shares)
    return summed(found, found.magnitude, terms)


def _average_pool(step: Step) -> Interval:
    window = step.attribute("kernel_shape")
    return weighted_mean(1, _channels(step), math.prod(window) if window else step.length(range(2, len(step.shape(0)))))


def _interpolated(step: Step) -> Interval:
    if b"cubic" in step.attribute("mode", b""):  # It overshoots.
        raise Unproved
    x = union(step[0].merged(), exactly(step.attribute("extrapolation_value", 0.0)))
    return weighted_mean(1, x, None if step.attribute("antialias") or step.node.op == "RoiAlign" else 64)


def _softmax_axes(step: Step) -> list[int]:
    if step.opset >= 13:
        return [step.axis(step.attribute("axis", -1))]
    return list(range(step.axis(step.attribute("axis", 1)), 0))


def _softmax(step: Step) -> Interval:
    found = approximated(UNIT)
    try:
        axes = _softmax_axes(step)
    except Unproved:
        return found
    return found.with_rows(Shares(1 + rounding(step.length(axes))) if -1 in axes else None)


def _log_softmax(step: Step) -> Interval:
    (least, most), terms = step.limited(0).ends, step.length(_softmax_axes(step))
    return approximated(between(least - most - math.log(terms or LONGEST_SUM) - 2 * rounding(terms), 0))


RULES: dict[str, Rule] = {
    "ReduceMean": lambda step: _mean(step, step[0]),
    "ReduceSum": lambda step: _sum(step, step[0]),
    "ReduceL1": lambda step: _sum(step, through(step[0], np.abs, 0)),
    "ReduceSumSquare": lambda step: _sum(step, square(step[0])),
    "ReduceL2": lambda step: _root(_sum(step, square(step[0]))),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
    "ReduceLogSumExp": _log_sum_exp,
    "CumSum": _cumulative_sum,
    **dict.fromkeys(("MaxPool", "GlobalMaxPool"), _max_pool),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), _average_pool),
    **dict.fromkeys(("Resize", "Upsample", "GridSample", "RoiAlign"), _interpolated),
    "Softmax": _softmax,
    "com.microsoft.BiasSoftmax": lambda step: approximated(UNIT),
    "LogSoftmax": _log_softmax,
}
