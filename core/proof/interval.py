"""What is known of a tensor for every input: a least and a greatest value for each channel, and facts about its rows.

A *row* is a vector along the last axis. Bounds are float64 arrays that broadcast against the tensor, so an axis of
length 1 stands for every position on it. NaN is in no interval, and is not tracked.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

MOST_CHANNELS = 1 << 15  # Larger bounds are merged along their leading axes.
LONGEST_SUM = 1 << 20  # A dynamic axis that is reduced is taken to have from 1 to this many elements.
LARGEST_TERM = 1e30  # A sum of larger terms may overflow fp32 on the way to a finite result.


class Unproved(Exception):
    """A rule lacks something that it needs, such as a fixed length. The node's outputs then have no range."""


@dataclass(frozen=True, slots=True)
class Ellipsoid:
    """Each row is `centre + radii * n`, for some vector with ‖n‖₂ ≤ 1. That is what a norm leaves."""

    centre: "Interval"  # It varies along the last axis at most.
    radii: np.ndarray  # As long as a row, which has at least two elements.


@dataclass(frozen=True, slots=True)
class Shares:
    """No element is negative, and no row sums to more than `total`. That is what a Softmax leaves."""

    total: float


@dataclass(frozen=True, slots=True)
class Interval:
    """Make one with `between`."""

    low: np.ndarray
    high: np.ndarray
    rows: Ellipsoid | Shares | None = None

    @property
    def ends(self) -> tuple[float, float]:
        return (float(self.low.min()), float(self.high.max())) if self.low.ndim else (float(self.low), float(self.high))

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def peak(self) -> float:
        least, most = self.ends
        return max(-least, most)

    @property
    def is_exact(self) -> bool:
        """Whether every element is known, as a constant's is."""
        return bool((self.low == self.high).all())

    def with_rows(self, rows: Ellipsoid | Shares | None) -> "Interval":
        return Interval(self.low, self.high, rows) if rows or self.rows else self

    def merged(self, *axes: int) -> "Interval":
        """The same bounds at every position of these axes, which count from the end. With none, of all axes."""
        varying = tuple(axis for axis in axes or range(-self.low.ndim, 0) if -axis <= self.low.ndim)
        if not varying:
            return self.with_rows(None)
        return between(self.low.min(varying, keepdims=True), self.high.max(varying, keepdims=True))

    def along(self, axis: int) -> "Interval":
        """Merged over every axis but this one."""
        others = [other for other in range(-self.low.ndim, 0) if other != axis]
        return self.merged(*others) if others else self.with_rows(None)

    def widened(self, error: ArrayLike) -> "Interval":
        """With room for this much error, which does not change a sign that is known."""
        low, high = self.low - error, self.high + error
        low = np.where(self.low >= 0, np.fmax(low, 0), low)
        return between(low, np.where(self.high <= 0, np.fmin(high, 0), high))

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __add__(self, other: "Interval") -> "Interval":
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        return between(self.low + other.low, self.high + other.high)

    def __mul__(self, other: "Interval") -> "Interval":
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        return spanning(*(ours * theirs for ours in (self.low, self.high) for theirs in (other.low, other.high)))


UNKNOWN = Interval(np.array(-np.inf), np.array(np.inf))


def between(low: ArrayLike, high: ArrayLike) -> Interval:
    """An end that is NaN, as `inf - inf` is, becomes unlimited."""
    low, high = np.fmax(low, -np.inf, dtype=np.float64), np.fmin(high, np.inf, dtype=np.float64)
    if low.shape != high.shape:
        low, high = np.broadcast_arrays(low, high)
    while low.ndim and (len(low) == 1 or low.size > MOST_CHANNELS):
        low, high = low.min(0), high.max(0)
    if not low.ndim and low == -np.inf and high == np.inf:
        return UNKNOWN
    return Interval(np.asarray(low), np.asarray(high))


def exactly(values: ArrayLike) -> Interval:
    return between(values, values)


def around(middle: ArrayLike, reach: ArrayLike) -> Interval:
    return between(np.subtract(middle, reach), np.add(middle, reach))


def spanning(*candidates: np.ndarray) -> Interval:
    """From the least to the greatest candidate. One that is NaN, as `0 * inf` is, does not count."""
    return between(functools.reduce(np.fmin, candidates), functools.reduce(np.fmax, candidates))


def union(*intervals: Interval) -> Interval:
    """For tensors that broadcast against each other."""
    if any(one is UNKNOWN for one in intervals):
        return UNKNOWN
    return spanning(*(end for one in intervals for end in (one.low, one.high)))


ZERO, UNIT = exactly(0), between(0, 1)


def rounding(terms: int | None) -> float:
    """The worst relative error of an fp32 sum of this many terms, in any order, with a few operations around it."""
    return math.expm1(((terms or LONGEST_SUM) + 32) * 2.0**-24)


def sum_error(size: ArrayLike, terms: int | None) -> np.ndarray:
    """The most that rounding can change a sum whose terms' magnitudes add up to `size`."""
    return np.where(np.less(size, LARGEST_TERM), np.multiply(size, rounding(terms)), np.inf)


def summed(exact: Interval, size: ArrayLike, terms: int | None) -> Interval:
    """`exact` with room for `sum_error`."""
    return exact.widened(sum_error(size, terms))
