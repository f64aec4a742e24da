"""Ranges through matrix products, convolutions, attention and recurrences."""

import math

import numpy as np

from ..model.einsum import summed_axes
from ..targets import intermediates as fused
from ..targets.op_table import ops
from .elementwise import approximated
from .interval import (
    UNKNOWN,
    ZERO,
    Interval,
    Shares,
    Unproved,
    around,
    between,
    exactly,
    rounding,
    sum_error,
    summed,
    union,
)
from .matrices import StoredMatrix, stored_matrix, times_matrix
from .norms import by_channel
from .reductions import weighted_mean
from .step import Rule, Step

# Inputs can drive so few terms to their ends at once, as in a change of coordinates. A longer sum stays far from them.
_FEW_TERMS = 4


def _product(step: Step, flips_left: bool, flips_right: bool) -> Interval:
    """Of the first two inputs, each with its last two axes swapped or not."""
    graph, left = step.known.graph, step.limited(0)
    is_vector = step.rank(1) == 1
    terms = step.length([-1 if flips_right or is_vector else -2], 1) or step.length([-2 if flips_left else -1], 0)
    if isinstance(left.rows, Shares) and not flips_left:
        right = step.limited(1)
        is_plain = not flips_right and min(len(step.shape(0)), len(step.shape(1))) > 1 if right.low.ndim else True
        return weighted_mean(left.rows.total, right.merged(-2) if is_plain else right.merged(), terms)
    if not terms:
        raise Unproved
    if terms > _FEW_TERMS:
        step.refuse_estimate()
    if not flips_left and (matrix := stored_matrix(step, 1, flips_right)):
        return times_matrix(left, matrix, graph.weights)
    right = step.limited(1)
    if min(len(step.shape(0)), len(step.shape(1))) < 2:
        left, right = left.merged(), right.merged()
    elif not flips_right and (matrix := stored_matrix(step, 0, not flips_left)):
        column = right.along(-2)
        found = times_matrix(between(column.low.ravel(), column.high.ravel()), matrix, graph.weights)
        return by_channel(found, 3)
    (a, a_reach), (b, b_reach) = _factor(left, flips_left, -1, terms), _factor(right, flips_right, -2, terms)
    size = (abs(a) + a_reach) @ (abs(b) + b_reach)
    return around(a @ b, size - abs(a) @ abs(b) + sum_error(size, terms))


def _factor(x: Interval, flipped: bool, axis: int, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """The middle and the half-width of a matrix's bounds, with the axis that is summed over at its full length."""
    low, high = (np.atleast_2d(ends).swapaxes(-1, -2) if flipped else np.atleast_2d(ends) for ends in (x.low, x.high))
    shape = list(low.shape)
    shape[axis] = terms
    return np.broadcast_to((low + high) / 2, shape), np.broadcast_to((high - low) / 2, shape)


def biased(product: Interval, bias: Interval, terms: int | None) -> Interval:
    """A kernel may start its sum from the bias, which every term's rounding is then relative to."""
    return summed(product + bias, product.magnitude + bias.magnitude, terms)


def _gemm(step: Step) -> Interval:
    if step.attribute("transBatchA") or step.attribute("transBatchB"):
        raise Unproved
    flips_left, flips_right = bool(step.attribute("transA")), bool(step.attribute("transB"))
    found = _product(step, flips_left, flips_right) * exactly(step.attribute("alpha", 1.0))
    if not step.has(2):
        return found
    bias = step[2] * exactly(step.attribute("beta", 1.0))
    return biased(found, bias, step.length([-1 if flips_right else -2], 1))


def _einsum(step: Step) -> Interval:
    operands, arrow, result = step.attribute("equation").decode().replace(" ", "").partition("->")
    names = operands.split(",")
    if len(names) > 2 or (arrow and "..." in operands and "..." not in result):
        raise Unproved
    lengths: dict[str, int | None] = {}
    for at, axes in enumerate(summed_axes(step.node.proto)):
        for letter, axis in axes.items():
            known = step.length([axis], at), lengths.get(letter, 1)
            lengths[letter] = None if None in known else max(filter(None, known))
    terms = None if None in lengths.values() else math.prod(filter(None, lengths.values()))
    first, *others = (step.limited(at) for at in range(len(names)))
    sums_rows = others and list(lengths) == [names[0][-1]]
    if isinstance(first.rows, Shares) and sums_rows and step.shape(0)[-1] != 1:
        return weighted_mean(first.rows.total, others[0].merged(), terms)
    if terms is None:
        raise Unproved
    if terms > _FEW_TERMS:
        step.refuse_estimate()
    found = math.prod((other.merged() for other in others), start=first.merged()) * exactly(terms)
    return summed(found, found.peak, terms)


def _conv(step: Step) -> Interval:
    graph, x, dims = step.known.graph, step.limited(0), step.shape(1)
    rank, is_transposed, groups = len(dims), step.node.op == "ConvTranspose", step.attribute("group", 1)
    window = step.fixed_length(range(2, rank), 1)
    terms = window * step.fixed_length([0 if is_transposed else 1], 1)
    if terms > _FEW_TERMS:
        step.refuse_estimate()
    if is_transposed or step.is_padded:
        x = union(x, ZERO)
    x = x.along(1 - rank) if groups == 1 else x.merged()
    tensor = graph.constants.get(step.node.inputs[1])
    if tensor is None or not graph.is_fp32(step.node.inputs[1]) or not step.known.may_read(tensor):
        found = x.merged() * step.limited(1).merged() * exactly(terms)
        found = summed(found, found.peak, terms)
    elif is_transposed:  # Each output takes some of the window's positions, so their sum covers it.
        found = times_matrix(between(x.low.ravel(), x.high.ravel()), StoredMatrix(tensor), graph.weights)
        size = found.magnitude.reshape(-1, window).sum(1) if found.low.ndim else found.peak * window
        found = around(0, (size if groups == 1 else np.max(size)) * (1 + rounding(terms)))
    else:
        spread = between(*(np.repeat(ends, window if ends.size > 1 else 1) for ends in (x.low, x.high)))
        found = times_matrix(spread, StoredMatrix(tensor, True), graph.weights)
    return by_channel(biased(found, step[2], terms) if step.has(2) else found, rank)


def _attention(step: Step) -> list[Interval]:
    """The result is a weighted mean of the values, cached ones too."""
    step.refuse_estimate()
    op, graph = step.node.op, step.known.graph
    if op == fused.PROJECTING_ATTENTION:
        if (matrix := stored_matrix(step, 1)) is None:
            raise Unproved
        packed = biased(times_matrix(step.limited(0), matrix, graph.weights), step.optional(2, ZERO), matrix.terms)
        query = key = value = packed.merged()
        past = [step.optional(4, ZERO).merged()] * 2
        width = matrix.tensor.dims[1]
    else:
        bias = step.optional(3, ZERO).merged() if op == fused.MULTI_HEAD else ZERO
        query = step[0].merged() + bias
        key = step.optional(1, step[0]).merged() + bias
        value = step.optional(2, step.optional(1, step[0])).merged() + bias
        first = {fused.ATTENTION: 4, fused.MULTI_HEAD: 6, fused.GROUP_QUERY: 3}[op]
        past = [step.optional(at, ZERO).merged() for at in (first, first + 1)]
        width = step.length([-1])
        if any(step.node.inputs[12:]):  # A quantised cache, or norms on the queries and keys.
            raise Unproved
    if step.attribute("do_rotary"):
        tables = step[7].peak + step[8].peak if op == fused.GROUP_QUERY else 2
        query, key = (around(0, one.peak * tables) for one in (query, key))
    key, value = union(key, past[0]), union(value, past[1])
    heads = step.attribute("num_heads") or step.attribute("q_num_heads") or 1
    if width and step.rank(0) in (None, 3, 4):
        terms = width if step.rank(0) == 4 else width // heads
        scores = query.peak * key.peak * terms * (1 + rounding(terms))
        step.known.scores[step.node.outputs[0]] = max(scores, query.peak, key.peak, value.peak)
    return [weighted_mean(1 + rounding(None), value, None)]


def _rotary(step: Step) -> Interval:
    step.refuse_estimate()
    tables = (1, 2) if step.node.op == "RotaryEmbedding" else (2, 3)
    size = step[0].peak * max(sum(step[at].peak for at in tables), 1)
    return around(0, size * (1 + rounding(2)))


def _recurrence(step: Step) -> list[Interval]:
    """With the usual activations a hidden state is within ±1, or a GRU's is between that and its first state."""
    if any(name.lower() not in (b"sigmoid", b"tanh") for name in step.attribute("activations", ())):
        raise Unproved
    first = step.optional(5, ZERO).merged()
    found = approximated(between(-1, 1))
    if step.node.op == "GRU":
        if step.attribute("activations"):
            raise Unproved
        found = weighted_mean(1, union(found, first), None)
    return [found, union(found, first), UNKNOWN]


RULES: dict[str, Rule] = {
    "MatMul": lambda step: _product(step, False, False),
    **dict.fromkeys(ops("Gemm", "FusedMatMul TransposeMatMul"), _gemm),
    "Einsum": _einsum,
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    **dict.fromkeys(fused.ATTENTIONS, _attention),
    **dict.fromkeys(ops("RotaryEmbedding", "RotaryEmbedding"), _rotary),
    **dict.fromkeys(fused.RECURRENCES, _recurrence),
}
