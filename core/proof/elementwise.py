"""Ranges through elementwise ops."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..targets.op_table import ops
from .interval import UNIT, UNKNOWN, ZERO, Ellipsoid, Interval, Unproved, between, exactly, rounding, spanning, union
from .step import Rule, Step

Curve = Callable[[np.ndarray], np.ndarray]

_APPROXIMATION = 2.0**-16  # Kernels approximate Exp, Tanh and the like to well within this.
_FAR = 1e100  # Stands for infinity, which would make `x * sigmoid(x)` NaN.
_LARGEST_CLAMP = 2.0**14  # A clamp beyond this is a safety net, which values are not expected to touch.
_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.logaddexp(x, 0)


def through(x: Interval, curve: Curve, *turns: float) -> Interval:
    """The range of a function that is monotonic between the points `turns`."""
    low, high = np.clip(x.low, -_FAR, _FAR), np.clip(x.high, -_FAR, _FAR)
    return spanning(curve(low), curve(high), *(curve(np.clip(turn, low, high)) for turn in turns))


def approximated(exact: Interval) -> Interval:
    low, high = (_APPROXIMATION * np.maximum(abs(end), 1) for end in (exact.low, exact.high))
    return between(exact.widened(low).low, exact.high + high)


def gated(x: Interval, least: float) -> Interval:
    """x times a gate from 0 to 1 that closes as x falls, as in GELU or SiLU. The product is never below `least`."""
    low, high = np.maximum(np.minimum(x.low, 0), least), np.maximum(x.high, 0)
    return between(low + _APPROXIMATION * np.minimum(x.low, 0), high * (1 + _APPROXIMATION))


LEAST_GELU, LEAST_SILU = -0.18, -0.28


def _exact(curve: Curve, *turns: float) -> Rule:
    return lambda step: through(step[0], curve, *turns)


def _smooth(curve: Curve, *turns: float, domain: tuple[float, float] = (-np.inf, np.inf)) -> Rule:
    """Outside its `domain` the function gives NaN."""
    return lambda step: approximated(through(step[0], lambda x: curve(np.clip(x, *domain)), *turns))


def _biased_gelu(step: Step) -> Interval:
    return gated(step[0] + step.optional(1, ZERO), LEAST_GELU)


def _swish(default: float) -> Rule:
    def rule(step: Step) -> Interval:
        alpha = step.attribute("alpha", default)
        return gated(step[0], LEAST_SILU / alpha if alpha > 0 else -np.inf)

    return rule


def _leaky(x: Interval, slope: Interval) -> Interval:
    return union(through(x, lambda x: np.maximum(x, 0)), through(x, lambda x: np.minimum(x, 0)) * slope)


def _elu(step: Step) -> Interval:
    is_selu = step.node.op == "Selu"
    alpha, gamma = step.attribute("alpha", 1.6732632 if is_selu else 1), step.attribute("gamma", 1.050701**is_selu)
    found = through(step[0], lambda x: gamma * np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))), 0)
    return approximated(found).widened(abs(alpha * gamma) * _APPROXIMATION)


def _hard_sigmoid(step: Step) -> Interval:
    alpha, beta = step.attribute("alpha", 0.2), step.attribute("beta", 0.5)
    return approximated(through(step[0], lambda x: np.clip(alpha * x + beta, 0, 1)))


def add(first: Interval, second: Interval) -> Interval:
    found = first + second
    for ours, other in ((first, second), (second, first)):
        if isinstance(rows := ours.rows, Ellipsoid) and found is not UNKNOWN:
            return _with_ellipsoid(found, rows.centre + other.along(-1), rows.radii)
    return found


def multiply(first: Interval, second: Interval) -> Interval:
    found = first * second
    for ours, other in ((first, second), (second, first)):
        if isinstance(rows := ours.rows, Ellipsoid) and found is not UNKNOWN:
            factor = other.along(-1)
            return _with_ellipsoid(found, rows.centre * factor, rows.radii * factor.magnitude)
    return found


def _with_ellipsoid(found: Interval, centre: Interval, radii: np.ndarray) -> Interval:
    """The result's own rounding goes into the centre."""
    error = found.along(-1).magnitude * rounding(1)
    rows = Ellipsoid(between(centre.low - error, centre.high + error), radii)
    return found.with_rows(rows) if math.isfinite(rows.centre.peak + radii.max()) else found


def _sum(step: Step) -> Interval:
    terms = step.inputs
    total = functools.reduce(add, terms)
    if len(terms) > 2 or step.node.op == "Mean":  # Partial sums are rounded too.
        total = total.widened(sum(term.magnitude for term in terms) * rounding(len(terms)))
    return total * exactly(1 / len(terms)) if step.node.op == "Mean" else total


def square(x: Interval) -> Interval:
    return through(x, np.square, 0)


def _mul(step: Step) -> Interval:
    return square(step[0]) if step.node.inputs[0] == step.node.inputs[1] else multiply(step[0], step[1])


def inverse(x: Interval) -> Interval:
    has_one_sign = (x.low > 0) | (x.high < 0)
    return between(np.where(has_one_sign, 1 / x.high, -np.inf), np.where(has_one_sign, 1 / x.low, np.inf))


def _div(step: Step) -> Interval:
    if not step[0].is_exact and not step[1].is_exact:
        step.refuse_estimate()  # The two are usually related, as when weights are divided by their sum.
    found = multiply(step[0], inverse(step[1]))
    # The runtime may multiply by a rounded reciprocal.
    return found.widened(found.magnitude * rounding(1)).with_rows(found.rows)


def _pow(step: Step) -> Interval:
    base, exponent = step[0], step[1]
    least, most = exponent.ends
    if least == most > 0 and most.is_integer():
        found = through(base, lambda x: x**most, 0)
    elif base.ends[0] > 0 or (base.ends[0] == 0 and least > 0):
        found = spanning(*(x**y for x in (base.low, base.high) for y in (exponent.low, exponent.high)))
    else:
        raise Unproved
    low, high = (abs(end) * _APPROXIMATION for end in (found.low, found.high))
    return between(found.low - low, found.high + high)


def _extreme(step: Step, pick: np.ufunc, operands: list[Interval]) -> Interval:
    if step.known.only_reachable and any(not math.isfinite(one.peak) and not one.is_exact for one in operands):
        operands = [UNKNOWN if _LARGEST_CLAMP < one.peak < math.inf else one for one in operands]
    lows, highs = [one.low for one in operands], [one.high for one in operands]
    return between(functools.reduce(pick, lows), functools.reduce(pick, highs))


def _clip(step: Step) -> Interval:
    least, most = exactly(step.attribute("min", -np.inf)), exactly(step.attribute("max", np.inf))
    raised = _extreme(step, np.maximum, [step[0], step.optional(1, least)])
    return _extreme(step, np.minimum, [raised, step.optional(2, most)])


def _mod(step: Step) -> Interval:
    size = step.limited(1).magnitude
    is_positive = step[1].ends[0] > 0 and (not step.attribute("fmod") or step[0].ends[0] >= 0)
    return between(0 if is_positive else -size, size)


def _dequantize(step: Step) -> Interval:
    return (step[0].merged() + -step.optional(2, ZERO).merged()) * step[1].merged()


RULES: dict[str, Rule] = {
    "Add": lambda step: add(step[0], step[1]),
    "Sub": lambda step: add(step[0], -step[1]),
    "Neg": lambda step: -step[0],
    "Sum": _sum,
    "Mean": _sum,
    "Mul": _mul,
    "Div": _div,
    "Reciprocal": lambda step: approximated(inverse(step[0])),
    "Pow": _pow,
    "Mod": _mod,
    "Min": lambda step: _extreme(step, np.minimum, step.inputs),
    "Max": lambda step: _extreme(step, np.maximum, step.inputs),
    "Clip": _clip,
    "Abs": _exact(np.abs, 0),
    "Sign": _exact(np.sign),
    "Floor": _exact(np.floor),
    "Ceil": _exact(np.ceil),
    "Round": _exact(np.round),
    "Relu": _exact(lambda x: np.maximum(x, 0)),
    "ThresholdedRelu": lambda step: union(step[0], ZERO),
    "LeakyRelu": lambda step: _leaky(step[0], exactly(np.float32(step.attribute("alpha", 0.01)))),
    "PRelu": lambda step: _leaky(step[0], step[1]),
    "Sqrt": lambda step: through(step[0], lambda x: np.sqrt(np.maximum(x, 0))) * between(1 - 2e-7, 1 + 2e-7),
    "Exp": _smooth(np.exp),
    "Log": _smooth(np.log, domain=(0, np.inf)),
    "Sigmoid": _smooth(_sigmoid),
    "Tanh": _smooth(np.tanh),
    "Erf": _smooth(_erf),
    "Atan": _smooth(np.arctan),
    "Asin": _smooth(np.arcsin, domain=(-1, 1)),
    "Acos": _smooth(np.arccos, domain=(-1, 1)),
    "Asinh": _smooth(np.arcsinh),
    "Sinh": _smooth(np.sinh),
    "Cosh": _smooth(np.cosh, 0),
    "Softplus": _smooth(_softplus),
    "Softsign": _smooth(lambda x: x / (1 + abs(x))),
    "HardSigmoid": _hard_sigmoid,
    "Elu": _elu,
    "Selu": _elu,
    "HardSwish": lambda step: gated(step[0], -0.38),
    "Mish": lambda step: gated(step[0], -0.31),
    "Swish": _swish(1),
    "com.microsoft.QuickGelu": _swish(1.702),
    **dict.fromkeys(ops("Gelu", "Gelu BiasGelu FastGelu"), _biased_gelu),
    **dict.fromkeys(("Sin", "Cos"), lambda step: approximated(between(-1, 1))),
    **dict.fromkeys(("Hardmax", "EyeLike", "Bernoulli"), lambda step: UNIT),
    **dict.fromkeys(ops("DequantizeLinear", "DequantizeLinear"), _dequantize),
}
