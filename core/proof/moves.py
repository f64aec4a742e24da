"""Ranges through ops that move, select or create values. Each channel keeps its own bounds where its path is known."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import numpy_helper

from ..targets.op_table import ops
from .interval import MOST_CHANNELS, UNKNOWN, ZERO, Ellipsoid, Interval, Shares, Unproved, between, exactly, union
from .step import Rule, Step

_LONGEST_AXIS = 2.0**48


def _moved(x: Interval, move: Callable[[np.ndarray], np.ndarray]) -> Interval:
    return between(move(x.low), move(x.high))


def _of_rank(bounds: np.ndarray, rank: int) -> np.ndarray:
    return bounds.reshape((1,) * (rank - bounds.ndim) + bounds.shape)


def _by_channel(rule: Rule) -> Rule:
    """If `rule` cannot follow the channels, as without shapes, the outputs still lie within the input's ends."""

    def checked(step: Step) -> Interval | Sequence[Interval]:
        if step[0].low.ndim or step[0].rows:
            with contextlib.suppress(Unproved):
                return rule(step)
        return [step[0].merged()] * len(step.node.outputs)

    return checked


def _same_rows(step: Step, at: int = 0) -> Ellipsoid | Shares | None:
    """The input's rows, if the output's are as long."""
    shapes = step.known.shapes.shapes
    before, after = shapes.get(step.node.inputs[at]), shapes.get(step.node.outputs[0])
    return step[at].rows if before and after and before[-1] == after[-1] else None


def _fixed_tail(shape: Sequence[int | str]) -> tuple[int, ...]:
    """The lengths after the last dynamic axis."""
    start = max((at + 1 for at, length in enumerate(shape) if not isinstance(length, int)), default=0)
    return tuple(map(int, shape[start:]))


def _reshape(step: Step) -> Interval:
    x, before, after = step[0], step.shape(0), step.shape_of(step.node.outputs[0])
    if not x.low.ndim:
        return x.with_rows(_same_rows(step))
    # The bounds repeat with a period, which the fixed axes at the end of the new shape may hold a number of times.
    old, new = _fixed_tail(before), _fixed_tail(after)
    whole = old[-x.low.ndim :]
    tails = (new[-count:] for count in range(1, len(new) + 1) if len(whole) == x.low.ndim)
    dims = next((tail for tail in tails if math.prod(tail) % math.prod(whole) == 0), ())
    if dims and 0 < math.prod(dims) <= MOST_CHANNELS:
        return _moved(x, lambda ends: np.resize(np.broadcast_to(ends, whole), dims)).with_rows(_same_rows(step))
    # Or the leading axes stay as they are, as the channels of an image do when its sides are flattened.
    kept = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], zip(before, after))))
    if kept < len(before):
        x = x.merged(*range(kept - len(before), 0))
    dims = _of_rank(x.low, len(before)).shape[:kept] + (1,) * (len(after) - kept)
    return _moved(x, lambda ends: ends.reshape(dims)).with_rows(_same_rows(step))


def _transpose(step: Step) -> Interval:
    order = step.attribute("perm") or range(len(step.shape(0)))[::-1]
    found = _moved(step[0], lambda ends: _of_rank(ends, len(order)).transpose(order))
    return found.with_rows(step[0].rows if order[-1] == len(order) - 1 else None)


def _gather(step: Step) -> Interval:
    x, axis = step[0], step.axis(step.attribute("axis", 0))
    if -axis > x.low.ndim:
        return x.with_rows(x.rows if axis < -1 else None)
    dims, chosen = step.shape(1), step.known.shapes.integers.get(step.node.inputs[1])
    if chosen and x.low.shape[axis] > 1:
        found = _moved(x, lambda ends: ends.take(chosen if dims else chosen[0], axis))
    else:
        whole = _of_rank(x.merged(axis).low, x.low.ndim).shape
        shape = whole[:axis] + (1,) * len(dims) + whole[len(whole) + axis + 1 :]
        found = _moved(x.merged(axis), lambda ends: ends.reshape(shape))
    return found.with_rows(x.rows if axis < -1 else None)


def _cut(x: Interval, axis: int, part: slice) -> Interval:
    if -axis > x.low.ndim or x.low.shape[axis] == 1:
        return x.with_rows(x.rows if axis < -1 else None)
    positions = range(x.low.shape[axis])[part]
    return _moved(x, lambda ends: ends.take(positions, axis)) if positions else x.merged(axis)


def _slice(step: Step) -> Interval:
    x, axes = step[0], step.integers(3, "axes")
    axes = [step.axis(axis) for axis in axes or range(len(step.integers(1, "starts") or ()))]
    try:
        starts, ends, steps = step.integers(1, "starts"), step.integers(2, "ends"), step.integers(4) or [1] * len(axes)
        if not starts or not ends or min(steps) < 1:  # ONNX clamps the ends of a reversed slice otherwise than Python.
            raise Unproved
    except Unproved:
        return x.merged(*axes).with_rows(None if -1 in axes else x.rows)
    for axis, *part in zip(axes, starts, ends, steps):
        x = _cut(x, axis, slice(*part))
    return x


def _split(step: Step) -> list[Interval]:
    axis = step.axis(step.attribute("axis", 0))
    lengths = [length for name in step.node.outputs if isinstance(length := step.shape_of(name)[axis], int)]
    if len(lengths) < len(step.node.outputs):
        return [step[0].merged(axis)] * len(step.node.outputs)
    return [_cut(step[0], axis, slice(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(lengths)])]


def _concat(step: Step) -> Interval:
    parts = step.inputs
    if all(part is UNKNOWN for part in parts):
        return UNKNOWN
    try:
        axis = step.axis(step.attribute("axis", 1))
    except Unproved:
        return union(*(part.merged() for part in parts))
    lengths = [step.length([axis], at) or 0 for at in range(len(parts))]
    rank = max(-axis, *(part.low.ndim for part in parts))
    dims = np.max([_of_rank(part.low, rank).shape for part in parts], axis=0)
    dims[axis] = sum(lengths)
    if 0 in lengths or dims.prod() > MOST_CHANNELS:
        return union(*(part.merged(axis) for part in parts))
    shapes = [(*dims[:axis], length, *dims[rank + axis + 1 :]) for length in lengths]
    sides = [part.low for part in parts], [part.high for part in parts]
    return between(*(np.concatenate(list(map(np.broadcast_to, ends, shapes)), axis) for ends in sides))


def _where(step: Step) -> Interval:
    """Putting zeros into a Softmax's result, as is done for a fully masked row, leaves its rows no larger."""
    found = union(step[1], step[2])
    for at, other in ((1, 2), (2, 1)):
        if isinstance(step[at].rows, Shares) and step[other].peak == 0:
            return found.with_rows(_same_rows(step, at))
    return found


def _dropout(step: Step) -> Interval:
    if step.has(2) and step[2].peak:  # It may be training.
        raise Unproved
    return step[0]


def _pad(step: Step) -> Interval:
    return union(step[0].merged(), step.optional(2, exactly(step.attribute("value", 0.0))).merged())


def _scatter(step: Step) -> Interval:
    if step.attribute("reduction", b"none") in (b"add", b"mul"):
        raise Unproved
    return union(step[0].merged(), step[1 if step.node.op == "TensorScatter" else 2].merged())


def _filled(step: Step) -> Interval:
    value = step.attribute("value")
    return ZERO if value is None else exactly(numpy_helper.to_array(value).astype(np.float64)).merged()


def _range(step: Step) -> Interval:
    """A float Range adds its step over and over, so only an integer one is sure to stay within its limit."""
    step.limited(1)
    found = union(step[0].merged(), step[1].merged())
    if "int" in step.known.graph.types[step.node.outputs[0]]:
        return found
    terms = found.peak * 2 / np.abs(step[2].ends).min() if step[2].is_exact else math.inf
    return found.widened(found.peak * np.expm1((terms + 2) * 2.0**-24))


def _lengths(step: Step) -> Interval:
    if step.node.op == "Size" and (size := step.length(range(len(step.shape(0))))) is not None:
        return exactly(size)
    step.refuse_estimate()
    return between(0, _LONGEST_AXIS)


def _positions(step: Step, default_axis: int) -> Interval:
    length = step.length([step.attribute("axis", default_axis)])
    return between(0, length - 1) if length else UNKNOWN


RULES: dict[str, Rule] = {
    **dict.fromkeys(("Identity", "Cast", "CastLike"), lambda step: step[0]),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _by_channel(_reshape)),
    "Transpose": _by_channel(_transpose),
    "Gather": _by_channel(_gather),
    "Slice": _by_channel(_slice),
    "Split": _by_channel(_split),
    "Concat": _concat,
    "Expand": lambda step: step[0].with_rows(_same_rows(step)),
    "Where": _where,
    "Dropout": _dropout,
    "Pad": _pad,
    **dict.fromkeys(
        ops("Tile DepthToSpace SpaceToDepth ReverseSequence GatherElements GatherND Compress Unique"),
        lambda step: step[0].merged(),
    ),
    **dict.fromkeys(("Trilu", "CenterCropPad", "MaxUnpool"), lambda step: union(step[0].merged(), ZERO)),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND", "TensorScatter"), _scatter),
    "TopK": lambda step: [step[0].merged(), _positions(step, -1)],
    **dict.fromkeys(("ArgMax", "ArgMin"), lambda step: _positions(step, 0)),
    "OneHot": lambda step: step[2].merged(),
    "ConstantOfShape": _filled,
    "Range": _range,
    **dict.fromkeys(("Shape", "Size"), _lengths),
}
