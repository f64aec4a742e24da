"""The worst row or channel of an output, which the error of the whole tensor averages away.

A row is a vector along the last axis, and a channel is one position of that axis. In an image, a ruined plane shows
in its rows.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..model.graph import Graph
from ..targets.lowtype import LOW_TYPES
from ..targets.op_table import MOVES

_BLOCK = 1 << 18
# Relative error blows up near zero, so a row's size counts as at least this share of the output's RMS.
_LEAST_OF_RMS = 1 / 4
_SHORT = 8  # A shorter row has no reliable size, so its error is relative to the output's peak.


class WorstRow(NamedTuple):
    error: float
    place: str  # As numpy would index it: [3, 17, :] or [..., 5].


def op_before(graph: Graph, name: str, through: Collection[str]) -> str | None:
    """The op that produces `name`, looking back past the ops `through`. None if one of those joins two activations."""
    while (node := graph.producer.get(name)) and node.op in through:
        activations = [item for item in node.inputs if graph.is_fp32(item) and item not in graph.constants]
        if len(activations) != 1:
            return None
        name = activations[0]
    return node.op if node else None


def is_linear(graph: Graph, name: str) -> bool:
    """Whether an output comes straight from a linear layer, where a tiny channel is a real value in small units."""
    return op_before(graph, name, MOVES | {"Add", "Mul", "Div"}) in ("MatMul", "Gemm")


def worst_row(expected: np.ndarray, found: np.ndarray, *, counts_tiny: bool) -> WorstRow | None:
    """The row or channel with the largest relative L2 error, over the finite elements.

    With `counts_tiny`, one that is small enough to underflow in fp16 is measured against its own size, however small.
    """
    if expected.size < 2:
        return None
    shape, width = expected.shape, expected.shape[-1]
    expected, found, step = expected.reshape(-1, width), found.reshape(-1, width), max(1, _BLOCK // width)
    # Sums of squares: signal, then noise.
    rows, channels, peak = np.zeros((2, len(expected))), np.zeros((2, width)), 0.0
    for start in range(0, len(expected), step):
        ours, theirs = (values[start : start + step].astype(np.float64) for values in (expected, found))
        if not (finite := np.isfinite(ours) & np.isfinite(theirs)).all():
            ours, theirs = np.where(finite, ours, 0), np.where(finite, theirs, 0)
        peak = max(peak, float(ours.max()), -float(ours.min()))
        for kind, values in enumerate((ours, theirs - ours)):
            rows[kind, start : start + step] = np.einsum("ij,ij->i", values, values)
            channels[kind] += np.einsum("ij,ij->j", values, values)
    if not peak:
        return None
    rms = np.sqrt(rows[0].sum() / expected.size)

    def errors(sums: np.ndarray, length: int) -> np.ndarray:
        size, error = np.sqrt(sums / length)
        least = np.full_like(size, rms * _LEAST_OF_RMS if length >= _SHORT else peak)
        if counts_tiny and length > 1:
            least[(size > 0) & (size < LOW_TYPES["fp16"].floor)] = 0
        return error / np.maximum(size, least)

    by_row, by_channel = errors(rows, width), errors(channels, len(expected))
    if by_channel.max() > by_row.max():
        return WorstRow(float(by_channel.max()), f"[{'..., ' * (len(shape) > 1)}{by_channel.argmax()}]")
    place = np.unravel_index(by_row.argmax(), shape[:-1]) if len(shape) > 1 else ()
    return WorstRow(float(by_row.max()), f"[{', '.join([*map(str, place), ':'])}]")
