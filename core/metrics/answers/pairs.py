"""One output of one example from both models, and the figures that each kind is judged by."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...data.class_names import BROKEN
from ...data.fit import is_float
from ...data.spec import CLASS_KINDS, OutputKind
from ..padding import counted_elements
from .interpretation import Interpretation


@dataclass(frozen=True, eq=False)
class OutputPair:
    output: str
    kind: OutputKind
    fp32: np.ndarray
    mixed: np.ndarray
    real: np.ndarray | None = None  # As `Interpretation.real`.
    by_channel: bool = False  # For a mask: the channels are class scores, and each pixel takes their argmax.

    @classmethod
    def of(cls, output: str, meaning: Interpretation, fp32: np.ndarray, mixed: np.ndarray) -> "OutputPair":
        return cls(output, meaning.kind, fp32, mixed, meaning.real, meaning.traits.scores_pixels)

    def row(self, row: int) -> "OutputPair":
        """One example of a batch."""
        real = None if self.real is None else self.real[row]
        return replace(self, fp32=self.fp32[row, ...], mixed=self.mixed[row, ...], real=real)

    def unpadded(self) -> "OutputPair":
        """Without padded positions. Boxes become corners first, as their format is guessed from all of them."""
        if self.real is None or self.is_broken or self.kind == "label":  # A label's positions are its classes.
            return self
        if self.kind == "boxes":
            ref, got = (side[self.real.reshape(-1)] for side in self.corners())
        else:
            axes = 1 + max((axis for axis, length in enumerate(self.real.shape) if length > 1), default=0)
            kept = np.broadcast_to(self.real.reshape(self.real.shape[:axes]), self.fp32.shape[:axes])
            ref, got = self.fp32[kept], self.mixed[kept]
        return replace(self, fp32=ref, mixed=got, real=None)

    def _counted(self) -> np.ndarray:
        """True at the elements that a figure covers."""
        counted = counted_elements(self.fp32, self.mixed, self.real, are_logits=self.kind in CLASS_KINDS)
        finite = np.isfinite(self.fp32) if is_float(self.fp32.dtype) else np.ones(self.fp32.shape, bool)
        return finite if counted is None else finite & counted

    @cached_property
    def is_broken(self) -> bool:
        """Whether the mixed output has another shape, or a NaN or Inf where fp32 is finite."""
        if self.fp32.shape != self.mixed.shape:
            return True
        if not is_float(self.fp32.dtype) or np.isfinite(self.mixed).all():
            return False
        return not np.isfinite(self.mixed[self._counted()]).all()

    @cached_property
    def error(self) -> float:
        """The relative L2 error, or for a non-float output, the share of elements that differ."""
        if self.is_broken:
            return math.inf
        kept = self._counted()
        if not kept.any():
            return 0.0
        if not is_float(self.fp32.dtype):
            return float(np.mean(self.fp32[kept] != self.mixed[kept]))
        ref, got = (side[kept].astype(np.float64) for side in (self.fp32, self.mixed))
        return math.sqrt(np.square(got - ref).sum() / (np.square(ref).sum() or ref.size))

    @property
    def classes(self) -> int | None:
        """The number of classes. None if the output already holds class ids rather than scores."""
        if not is_float(self.fp32.dtype):
            return None
        return max(self.fp32.size, 2) if self.kind == "label" or not self.fp32.ndim else self.fp32.shape[-1]

    @cached_property
    def choices(self) -> tuple[np.ndarray, np.ndarray]:
        """Each model's class at each position. A label has one position."""

        def chosen(values: np.ndarray) -> np.ndarray:
            if self.classes is None or not values.size:
                return values.reshape(-1)
            rows = values.reshape(-1, values.size if self.kind == "label" or not values.ndim else values.shape[-1])
            top = rows.argmax(axis=1) if rows.shape[1] > 1 else (rows[:, 0] > 0).astype(int)  # One logit: its sign.
            return np.where(np.isnan(rows).any(axis=1), BROKEN, top)

        return chosen(self.fp32), chosen(self.mixed)

    def masks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each model's class at each pixel. Scores are thresholded at 0, or at 0.5 if they are probabilities."""
        if not is_float(self.fp32.dtype):
            return self.fp32, self.mixed
        if self.by_channel and self.fp32.ndim > 2 and self.fp32.shape[-3] > 1:
            return self.fp32.argmax(axis=-3), self.mixed.argmax(axis=-3)
        cut = 0.5 if self.fp32.min(initial=0) >= 0 and self.fp32.max(initial=0) <= 1 else 0.0
        return self.fp32 > cut, self.mixed > cut

    @cached_property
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
        ref, got = self.directions
        return 1.0 if np.array_equal(ref, got) else min(float(ref @ got), 1.0)

    @property
    def largest_gap(self) -> float:
        """The largest absolute difference, as a share of the fp32 output's range."""
        if self.is_broken:
            return math.inf
        kept = self._counted()
        ref, got = (side[kept].astype(np.float64) for side in (self.fp32, self.mixed))
        return float(np.abs(got - ref).max() / (np.ptp(ref) or 1)) if ref.size else 0.0

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Both models' boxes as (x1, y1, x2, y2). If fp32's are not valid in that form, they are (cx, cy, w, h)."""
        ref, got = (side.reshape(-1, 4).astype(np.float64) for side in (self.fp32, self.mixed))
        if (ref[:, 2:] >= ref[:, :2]).all():
            return ref, got
        ref, got = (np.hstack([box[:, :2] - box[:, 2:] / 2, box[:, :2] + box[:, 2:] / 2]) for box in (ref, got))
        return ref, got

    @property
    def least_overlap(self) -> float:
        """The lowest intersection over union of a box with its counterpart."""
        if self.is_broken:
            return 0.0
        ref, got = self.corners()
        sides = np.minimum(ref[:, 2:], got[:, 2:]) - np.maximum(ref[:, :2], got[:, :2])
        shared = np.maximum(sides, 0).prod(axis=1)
        own, other = (np.abs(box[:, 2:] - box[:, :2]).prod(axis=1) for box in (ref, got))
        has_area = (ref[:, 2:] > ref[:, :2]).all(axis=1)
        return float((shared[has_area] / (own + other - shared)[has_area]).min(initial=1))
