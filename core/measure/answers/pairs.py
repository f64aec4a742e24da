"""One output of one example from both models, and the figures that each kind is judged by."""

import math
from typing import NamedTuple

import numpy as np

from ..inputs.fit import is_float
from ..inputs.spec import Kind
from .names import BROKEN


class Pair(NamedTuple):
    output: str
    kind: Kind
    fp32: np.ndarray
    mixed: np.ndarray
    used: np.ndarray | None = None  # A mask of the first axis: True where a position is not padding.

    def unpadded(self) -> "Pair":
        if self.used is None or not self.fp32.shape[:1] == self.mixed.shape[:1] == self.used.shape:
            return self
        return Pair(self.output, self.kind, self.fp32[self.used], self.mixed[self.used])

    @property
    def is_broken(self) -> bool:
        """Whether the mixed output has another shape, or a NaN or Inf where fp32 is finite."""
        if self.fp32.shape != self.mixed.shape:
            return True
        return is_float(self.fp32.dtype) and bool((np.isfinite(self.fp32) & ~np.isfinite(self.mixed)).any())

    @property
    def error(self) -> float:
        """The relative L2 error, or for a non-float output, the share of elements that differ."""
        if self.is_broken or not self.fp32.size:
            return math.inf if self.is_broken else 0.0
        if not is_float(self.fp32.dtype):
            return float(np.mean(self.fp32 != self.mixed))
        kept = np.isfinite(self.fp32)
        ours, theirs = (side[kept].astype(np.float64) for side in (self.fp32, self.mixed))
        return math.sqrt(np.square(theirs - ours).sum() / (np.square(ours).sum() or ours.size or 1))

    @property
    def classes(self) -> int | None:
        """The number of classes. None if the output already holds class ids rather than scores."""
        if not is_float(self.fp32.dtype):
            return None
        return max(self.fp32.size, 2) if self.kind == "label" or not self.fp32.ndim else self.fp32.shape[-1]

    def choices(self) -> tuple[np.ndarray, np.ndarray]:
        """Each model's class at each position. A label has one position."""

        def chosen(values: np.ndarray) -> np.ndarray:
            if self.classes is None or not values.size:
                return values.reshape(-1)
            rows = (
                values.reshape(1, -1)
                if self.kind == "label"
                else np.atleast_1d(values).reshape(-1, np.atleast_1d(values).shape[-1])
            )
            top = rows.argmax(axis=1) if rows.shape[1] > 1 else (rows[:, 0] > 0).astype(int)  # One logit: its sign.
            return np.where(np.isnan(rows).any(axis=1), BROKEN, top)

        return chosen(self.fp32), chosen(self.mixed)

    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each model's embedding at unit length: the mean over positions, as sentence models pool."""

        def unit(values: np.ndarray) -> np.ndarray:
            values = np.atleast_2d(values)
            with np.errstate(invalid="ignore"):
                mean = values.reshape(-1, values.shape[-1]).mean(axis=0, dtype=np.float64)
                return np.nan_to_num(mean / np.linalg.norm(mean), nan=0, posinf=0, neginf=0)

        return unit(self.fp32), unit(self.mixed)

    @property
    def cosine(self) -> float:
        if self.is_broken:
            return 0.0
        ours, theirs = self.directions()
        return 1.0 if np.array_equal(ours, theirs) else min(float(ours @ theirs), 1.0)

    @property
    def largest_gap(self) -> float:
        """The largest absolute difference, as a share of the fp32 output's range."""
        if self.is_broken:
            return math.inf
        kept = np.isfinite(self.fp32)
        ours, theirs = (side[kept].astype(np.float64) for side in (self.fp32, self.mixed))
        return float(np.abs(theirs - ours).max() / (np.ptp(ours) or 1)) if ours.size else 0.0

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Both models' boxes as (x1, y1, x2, y2). If fp32's are not valid in that form, they are (cx, cy, w, h)."""
        ours, theirs = (side.reshape(-1, 4).astype(np.float64) for side in (self.fp32, self.mixed))
        if (ours[:, 2:] >= ours[:, :2]).all():
            return ours, theirs
        ours, theirs = (np.hstack([box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2]) for box in (ours, theirs))
        return ours, theirs

    @property
    def least_overlap(self) -> float:
        """The lowest intersection over union of a box with its counterpart."""
        if self.is_broken:
            return 0.0
        ours, theirs = self.corners()
        sides = np.minimum(ours[:, 2:], theirs[:, 2:]) - np.maximum(ours[:, :2], theirs[:, :2])
        shared = np.maximum(sides, 0).prod(axis=1)
        own, other = (np.abs(box[:, 2:] - box[:, :2]).prod(axis=1) for box in (ours, theirs))
        return float((shared[own > 0] / (own + other - shared)[own > 0]).min(initial=1))


def can_be(kind: Kind, values: np.ndarray) -> bool:
    """Whether such values can be read as that kind at all."""
    if kind in ("label", "tokens", "values"):
        return kind == "values" or values.size > 0
    is_numeric = values.dtype.kind != "O" and values.ndim > 0
    return is_numeric and (values.shape[-1] == 4 if kind == "boxes" else values.size > 0)
