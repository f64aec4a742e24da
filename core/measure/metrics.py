"""The error of one output, gathered sample by sample."""

import math
import re
from typing import Any

import numpy as np

from ..model.facts import finite_peak
from ..model.graph import Graph
from ..targets.op_table import RESHAPES
from .inputs.fit import is_float
from .results import ROW_FACTOR, RUINED, OutputError
from .rows import WorstRow, op_before, worst_row

_PLOTTED = 1000
_BLOCK = 1 << 18


def looks_like_logits(graph: Graph, name: str) -> bool:
    """Guesses from the output's name, or else from whether it comes straight from a linear layer or a Softmax."""
    if re.search(r"logit|prob|score|class", name, re.IGNORECASE):
        return True
    if re.search(r"embed|hidden|feat|recon|present|box|pool", name, re.IGNORECASE):
        return False
    return op_before(graph, name, RESHAPES | {"Add"}) in ("MatMul", "Gemm", "Softmax", "LogSoftmax")


def _flatten(value: Any) -> tuple[np.ndarray, Any]:
    """The elements of a tensor, a sequence or a map, and a description of their arrangement."""
    if isinstance(value, dict):
        return np.array(list(value.values())), tuple(value)
    if isinstance(value, list):
        parts = [_flatten(item) for item in value]
        return np.concatenate([part[0] for part in parts] or [np.zeros(0)]), [part[1] for part in parts]
    return (np.zeros(0), None) if value is None else (value.reshape(-1), value.shape)


class Tally:
    """Accumulates one output's error. Error, cosine and SNR are the worst sample's; the rest cover all samples."""

    def __init__(self, is_logits: bool, is_linear: bool = False, *, plots: bool = True) -> None:
        self._is_logits, self._is_linear, self._plots = is_logits, is_linear, plots
        self._row: WorstRow | None = None
        self._worst: dict[str, Any] = {"error": -1.0, "metric": "relative_l2"}
        self._max_abs: float | None = None
        self._peak: float | None = None
        self._non_finite = self._agreeing = self._rows = 0
        self._shape_changed = self._has_elements = self._compared = False
        self.fp32_has_nan = False
        self.rms = 0.0  # Of the latest fp32 output.

    @property
    def error(self) -> float:
        return self._worst["error"]

    @property
    def harm(self) -> float:
        """The score that picks the worst sample: the error, or the worst row's if that is over `RUINED`."""
        row = self._row.error if self._row and self._row.error > RUINED else 0.0
        return max(self.error, row / ROW_FACTOR) if row else self.error

    def fail(self) -> None:
        """Records that the mixed model gave no output, or one of another shape."""
        self._shape_changed = True
        self._worst = {"error": math.inf, "metric": self._worst["metric"]}

    def add(self, reference: Any, mixed: Any) -> None:
        (expected, layout), (found, other) = _flatten(reference), _flatten(mixed)
        floats = is_float(expected.dtype)
        if floats:
            self._peak = max(self._peak or 0.0, finite_peak(expected.astype(np.float32, copy=False)))
        if layout != other:
            self._worst["metric"] = "relative_l2" if floats else "mismatch_share"
            self.fail()
            return
        self._has_elements |= bool(expected.size)
        if floats:
            figures = self._floats(expected, found)
            if isinstance(reference, np.ndarray):
                row = worst_row(reference, mixed, counts_tiny=self._is_linear)
                self._row = max(filter(None, (self._row, row)), default=None)
        else:
            self._compared |= bool(expected.size)
            share = float(np.mean(expected != found)) if expected.size else 0.0
            figures = {"error": share, "metric": "mismatch_share"}
            if expected.dtype.kind in "iub":
                self._max_abs = max(self._max_abs or 0, float(np.abs(expected.astype(float) - found).max(initial=0)))
        if figures["error"] > self._worst["error"]:
            self._worst = figures
        if self._is_logits and floats and isinstance(layout, tuple) and expected.size and layout and layout[-1] != 1:
            ours, theirs = (values.reshape(-1, np.shape(reference)[-1]) for values in (expected, found))
            self._agreeing += int(np.sum((ours.argmax(-1) == theirs.argmax(-1)) & ~np.isnan(theirs).any(-1)))
            self._rows += len(ours)

    def merge(self, later: "Tally") -> None:
        """Adds the tally of later samples, with the same result as adding those samples one by one."""
        if later._shape_changed or later.error > self.error:
            self._worst = later._worst
        self._row = max(filter(None, (self._row, later._row)), default=None)
        self._max_abs = max((one for one in (self._max_abs, later._max_abs) if one is not None), default=None)
        self._peak = max((one for one in (self._peak, later._peak) if one is not None), default=None)
        self._non_finite += later._non_finite
        self._agreeing += later._agreeing
        self._rows += later._rows
        self._shape_changed |= later._shape_changed
        self._has_elements |= later._has_elements
        self._compared |= later._compared
        self.fp32_has_nan |= later.fp32_has_nan

    def _floats(self, expected: np.ndarray, found: np.ndarray) -> dict[str, Any]:
        signal = noise = power = shared = largest = 0.0
        count = wrong = worst_at = 0
        for start in range(0, expected.size, _BLOCK):
            ours, theirs = (values[start : start + _BLOCK].astype(np.float64) for values in (expected, found))
            finite = np.isfinite(ours) & np.isfinite(theirs)
            count += int(finite.sum())
            if not finite.all():
                self.fp32_has_nan |= bool(np.isnan(ours).any())
                wrong += int(np.sum(~finite & (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))))
                ours, theirs = np.where(finite, ours, 0), np.where(finite, theirs, 0)
            gap = np.abs(theirs - ours)
            if gap.max() > largest:
                largest, worst_at = float(gap.max()), start + int(gap.argmax())
            signal, noise = signal + _dot(ours, ours), noise + _dot(gap, gap)
            power, shared = power + _dot(theirs, theirs), shared + _dot(ours, theirs)
        self._non_finite += wrong
        self.rms = math.sqrt(signal / (count or 1))
        self._compared |= bool(count or wrong)
        self._max_abs = math.inf if wrong else max(self._max_abs or 0.0, largest)
        figures: dict[str, Any] = {
            "error": math.inf if wrong else math.sqrt(noise / (signal or count or 1)),
            "metric": "relative_l2" if signal or wrong else "absolute_rms",
        }
        if self._plots:
            picks = np.arange(min(expected.size, _PLOTTED))
            if expected.size > _PLOTTED:
                picks = np.sort(np.random.default_rng(0).integers(0, expected.size, _PLOTTED))
                picks[0] = worst_at
            figures["reference_values"] = tuple(expected[picks].astype(float).tolist())
            figures["mixed_values"] = tuple(found[picks].astype(float).tolist())
        if signal and not wrong:
            figures["cosine"] = min(1.0, shared / math.sqrt(signal) / math.sqrt(power)) if power else 0.0
            figures["snr_db"] = 10 * math.log10(signal / noise) if noise else math.inf
        return figures

    def result(self) -> OutputError:
        is_blind = not self._compared and not self._shape_changed
        self._worst["error"] = max(self.error, 0.0)
        row = self._row if math.isfinite(self.error) else None
        return OutputError(
            **self._worst,
            nothing_compared=("not_finite" if self._has_elements else "empty") if is_blind else None,
            max_abs=None if self._shape_changed else self._max_abs,
            non_finite=self._non_finite,
            worst_row=row and row.error,
            worst_row_at=row and row.place,
            top1_agreement=self._agreeing / self._rows if self._rows else None,
            shape_changed=self._shape_changed,
            reference_peak=self._peak,
        )


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i", first, second))  # BLAS would start threads that spin against the runtime's.
