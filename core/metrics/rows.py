"""The worst row or channel of an output, which the error of the whole tensor averages away.

A row is a vector along the last axis, and a channel is one position of that axis. In an image, a ruined plane shows
in its rows.
"""

from typing import NamedTuple

import numpy as np

from ..targets.lowtype import LOW_TYPES

_BLOCK = 1 << 16  # In float64, a few such blocks stay in the processor's cache.
# Relative error blows up near zero, so a row's size counts as at least this share of the output's RMS.
_LEAST_OF_RMS = 1 / 4
_SHORT = 8  # A shorter row has no reliable size, so its error is relative to the output's peak.


class WorstRow(NamedTuple):
    error: float
    place: str  # As numpy would index it: [3, 17, :] or [..., 5].


def worst_row(
    expected: np.ndarray, found: np.ndarray, counted: np.ndarray | None, *, least: float, counts_tiny: bool
) -> WorstRow | None:
    """The row or channel with the largest relative L2 error, over the finite elements that are `counted`.

    The RMS of a row counts as at least `least`. With `counts_tiny`, one that is small enough to underflow in fp16 is
    measured against its own size, however small.
    """
    if expected.size < 2:
        return None
    shape, width = expected.shape, expected.shape[-1]
    expected, found, step = expected.reshape(-1, width), found.reshape(-1, width), max(1, _BLOCK // width)
    counted = None if counted is None else counted.reshape(-1, width)
    # The sum of the signal's squares, that of the noise's, and the number of elements.
    rows, channels, peak = np.zeros((3, len(expected))), np.zeros((3, width)), 0.0
    for start in range(0, len(expected), step):
        block = slice(start, start + step)
        ref, got = (values[block].astype(np.float64) for values in (expected, found))
        kept = np.isfinite(ref) & np.isfinite(got)
        if counted is not None:
            kept &= counted[block]
        if not kept.all():
            ref, got = np.where(kept, ref, 0), np.where(kept, got, 0)
        peak = max(peak, float(ref.max()), -float(ref.min()))
        for kind, values in enumerate((ref, got - ref)):
            rows[kind, block] = np.einsum("ij,ij->i", values, values)
            channels[kind] += np.einsum("ij,ij->j", values, values)
        rows[2, block], channels[2] = kept.sum(axis=1), channels[2] + kept.sum(axis=0)
    if not peak:
        return None
    rms = np.sqrt(rows[0].sum() / rows[2].sum())

    def errors(sums: np.ndarray) -> np.ndarray:
        size, error = np.sqrt(sums[:2] / np.maximum(sums[2], 1))
        floor = np.where(sums[2] >= _SHORT, rms * _LEAST_OF_RMS, peak)
        if counts_tiny:
            floor[(sums[2] > 1) & (size > 0) & (size < LOW_TYPES["fp16"].floor)] = 0
        return error / np.maximum(size, np.maximum(floor, least))

    by_row, by_channel = errors(rows), errors(channels)
    if by_channel.max() > by_row.max():
        return WorstRow(float(by_channel.max()), f"[{'..., ' * (len(shape) > 1)}{by_channel.argmax()}]")
    place = np.unravel_index(by_row.argmax(), shape[:-1]) if len(shape) > 1 else ()
    return WorstRow(float(by_row.max()), f"[{', '.join([*map(str, place), ':'])}]")
