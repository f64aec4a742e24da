"""Rounds a weight matrix to 8 or 4 bits, in the layout that MatMulNBits and GatherBlockQuantized read.

Each row of the result belongs to one output of the layer, or one entry of the table. A row is cut into *blocks* of
consecutive terms, and a weight is `(code - zero point) * scale` with its block's scale. No data is needed, and no sum
depends on the processor, so a locked plan gives the same bytes everywhere.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# A 4-bit block tries its range divided into 15 steps plus each of these. More steps clip its ends, and round the rest
# more finely. With 8 bits most of the error lies elsewhere.
_MORE_STEPS = {4: (0, -1, -0.5, 0.5, 1), 8: (0,)}
_TOGETHER = 1 << 16  # This many elements, with their temporaries, stay in the processor's cache.


class QuantisedMatrix(NamedTuple):
    codes: np.ndarray  # uint8 [rows, blocks, block * bits / 8]
    scales: np.ndarray  # float32 [rows, blocks]
    zero_points: np.ndarray  # uint8 [rows, blocks * bits / 8, rounded up]


class Scheme(NamedTuple):
    bits: int
    block: int
    has_zero_points: bool  # Without them it is 2^(bits - 1), and the sign of a scale gives the peak the longer side.
    least_scale: float = 0.0  # For a target that flushes smaller ones to zero.

    def shapes(self, rows: int, terms: int) -> dict[str, tuple[int, ...]]:
        """Of the fields of `QuantisedMatrix` that are stored."""
        blocks = terms // self.block
        shapes = {"codes": (rows, blocks, self.block * self.bits // 8), "scales": (rows, blocks)}
        return shapes | ({"zero_points": (rows, -(-blocks * self.bits // 8))} if self.has_zero_points else {})


def quantise(slabs: Iterable[np.ndarray], rows: int, terms: int, by_row: bool, scheme: Scheme) -> QuantisedMatrix:
    """`slabs` are consecutive parts of the matrix as it is stored: [rows, terms] if `by_row`, else [terms, rows].

    Those of the second kind hold whole blocks.
    """
    block, blocks, done = scheme.block, terms // scheme.block, 0
    codes = np.empty(scheme.shapes(rows, terms)["codes"], np.uint8)
    found = QuantisedMatrix(codes, np.empty((rows, blocks), np.float32), np.empty((rows, blocks), np.uint8))
    for slab in slabs:
        count = len(slab) if by_row else len(slab) // block
        place = (slice(done, done + count), slice(None))[:: 1 if by_row else -1]
        columns = (slab if by_row else slab.T).reshape(-1, block).T  # One block in each.
        width = _TOGETHER // block
        parts = (_rounded(columns[:, at : at + width].copy(), scheme) for at in range(0, columns.shape[1], width))
        for whole, some in zip(found, zip(*parts)):
            whole[place] = np.concatenate(some).reshape(whole[place].shape)
        done += count
    return found._replace(zero_points=_packed(found.zero_points, scheme.bits))


def _rounded(weights: np.ndarray, scheme: Scheme) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: its packed codes, its scale and its zero point. They are the best of a few.

    The error counts more on large weights. The plain squared error would clip those, and models do no better for it.
    """
    top = np.float32(2**scheme.bits - 1)
    lowest, highest = np.minimum(weights.min(axis=0), 0), np.maximum(weights.max(axis=0), 0)
    peak = np.where(highest > -lowest, highest, lowest)
    unit = np.where(peak == 0, np.float32(1), np.abs(peak))  # In this unit no square overflows or underflows.
    weights, lowest, highest, least = weights / unit, lowest / unit, highest / unit, scheme.least_scale / unit
    importance = np.abs(weights)
    importance += importance.mean(axis=0)
    best: tuple[np.ndarray, ...] = ()
    for more in _MORE_STEPS[scheme.bits]:
        if scheme.has_zero_points:
            step = np.maximum(np.maximum(highest - lowest, 1) / (top + more), least)
            zero = np.clip(np.rint((top - (highest + lowest) / step) / 2), 0, top)
        else:
            zero = np.full_like(peak, (top + 1) / 2)
            step = np.copysign(np.maximum(1 / (zero + more / 2), least), -peak)
        levels = np.clip(np.rint(weights / step), -zero, top - zero)
        weighted = levels * importance
        along, squares = (weighted * weights).sum(axis=0), (weighted * levels).sum(axis=0)
        fitted = np.abs(along) / np.maximum(squares, np.float32(1e-30))  # By least squares.
        scale = np.copysign(np.maximum(fitted, least), step)
        trial = scale * (scale * squares - 2 * along), step, zero, scale  # The first is the error, less a constant.
        best = tuple(np.where(trial[0] < best[0], new, old) for new, old in zip(trial, best)) or trial
    _, step, zero, scale = best
    codes = np.clip(np.rint(weights / step) + zero, 0, top).astype(np.uint8)
    return _packed(codes.T, scheme.bits), scale * unit, zero.astype(np.uint8)


def _packed(codes: np.ndarray, bits: int) -> np.ndarray:
    """Along each row, with the first of two 4-bit codes in the low half of their byte."""
    if bits == 8:
        return codes
    packed = codes[:, 0::2].copy()
    packed[:, : codes.shape[1] // 2] |= codes[:, 1::2] << 4
    return packed
