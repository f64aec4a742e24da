"""The error of one output, accumulated sample by sample. Infinities and NaNs that match fp32's are left out."""

import math
import statistics
from typing import Any

import numpy as np

from ..data.fit import is_float
from ..model.facts import finite_peak
from .answers.interpretation import Interpretation
from .answers.stats import AnswerStats
from .criteria import ROW_FACTOR, RUINED
from .figures import FIGURES, Family, OutputError
from .padding import counted_elements
from .rows import WorstRow, worst_row

_PLOTTED = 1000
_BLOCK = 1 << 16  # In float64, a few such blocks stay in the processor's cache.
# Logits near zero mean that the model is unsure, and would inflate a relative error. So a sample's RMS counts as at
# least this share of the median sample's.
_LEAST_LOGITS = 1 / 2


def _flatten(value: Any) -> tuple[np.ndarray, Any]:
    """The elements of a tensor, a sequence or a map, and a description of their arrangement."""
    if isinstance(value, dict):
        return np.array(list(value.values())), tuple(value)
    if isinstance(value, list):
        parts = [_flatten(item) for item in value]
        return np.concatenate([part[0] for part in parts] or [np.zeros(0)]), [part[1] for part in parts]
    return (np.zeros(0), None) if value is None else (value.reshape(-1), value.shape)


class OutputStats:
    """Accumulates one output's error. Error, cosine and SNR are the worst sample's; the rest cover all samples."""

    def __init__(self, *, plots: bool = True) -> None:
        self._plots = plots
        self._row: WorstRow | None = None
        self._worst: dict[str, Any] = {"error": -1.0, "metric": "relative_l2"}
        self._samples: list[tuple[float, float]] = []  # Each one's error, and the RMS of its fp32 output.
        self._answers = AnswerStats()
        self._family: Family = "values"
        self._max_abs: float | None = None
        self._peak: float | None = None
        self._non_finite = 0
        self._failed = self._shape_changed = self._has_elements = self._compared = self._is_logits = False
        self._of_tokens = False
        self.fp32_has_nan = False

    @property
    def error(self) -> float:
        return self._worst["error"]

    @property
    def severity(self) -> tuple[bool, float]:
        """The score that picks the worst sample: the KL divergence once that may fail, and else the error."""
        if self.error == math.inf:
            return True, math.inf
        if self._family == "logits" and self._answers.worst_kl > FIGURES["kl"].default:
            return True, self._answers.worst_kl
        return False, max(self.error, self._ruin)

    @property
    def _ruin(self) -> float:
        """The error that a ruined row counts as."""
        return self._row.error / ROW_FACTOR if self._row and self._row.error > RUINED else -1.0

    def fail(self) -> None:
        """Records that the mixed model gave no output."""
        self._failed = self._shape_changed = True
        self._worst = {"error": math.inf, "metric": self._worst["metric"]}

    def add(self, reference: Any, mixed: Any, meaning: Interpretation | None = None) -> None:
        """`meaning` is None for a sequence or a map."""
        (expected, layout), (found, other) = _flatten(reference), _flatten(mixed)
        floats, counted = is_float(expected.dtype), None
        if meaning and layout == other:
            counted = counted_elements(reference, mixed, meaning.real, are_logits=meaning.is_scores)
            if counted is not None:
                expected, found = reference[counted], mixed[counted]
        if floats:
            self._peak = max(self._peak or 0.0, finite_peak(expected.astype(np.float32, copy=False)))
        if layout != other:
            self._shape_changed = True
            self._worst = {"error": math.inf, "metric": "relative_l2" if floats else "mismatch_share"}
            self._samples.append((math.inf, 0.0))
            return
        self._has_elements |= bool(expected.size)
        figures, rms = self._floats(expected, found) if floats else (self._others(expected, found), 0.0)
        self._samples.append((figures["error"], rms))
        if figures["error"] > self.error:
            self._worst = figures
        if meaning and expected.size:
            self._add_details(meaning, reference, mixed, counted)

    def _add_details(
        self, meaning: Interpretation, fp32: np.ndarray, mixed: np.ndarray, counted: np.ndarray | None
    ) -> None:
        """Accumulates what the error of the whole output can hide: its worst row, and its task metrics."""
        self._family, self._is_logits = meaning.family, meaning.traits.is_logits
        self._of_tokens = meaning.kind == "tokens"
        if is_float(fp32.dtype):
            # A logit has a unit: a change of much less than 1 moves no probability.
            least = float(meaning.family == "logits" and self._is_logits)
            row = worst_row(fp32, mixed, counted, least=least, counts_tiny=meaning.traits.is_linear)
            self._row = max(filter(None, (self._row, row)), default=None)
        if not self._non_finite:
            self._answers.add(meaning, fp32, mixed, counted)

    def merge(self, later: "OutputStats") -> None:
        """Adds the statistics of later samples, with the same result as adding those samples one by one."""
        if later._shape_changed or later.error > self.error:
            self._worst = later._worst
        if later._has_elements:
            self._family, self._is_logits, self._of_tokens = later._family, later._is_logits, later._of_tokens
        self._row = max(filter(None, (self._row, later._row)), default=None)
        self._max_abs = max((one for one in (self._max_abs, later._max_abs) if one is not None), default=None)
        self._peak = max((one for one in (self._peak, later._peak) if one is not None), default=None)
        self._samples += later._samples
        self._answers.merge(later._answers)
        self._non_finite += later._non_finite
        self._failed |= later._failed
        self._shape_changed |= later._shape_changed
        self._has_elements |= later._has_elements
        self._compared |= later._compared
        self.fp32_has_nan |= later.fp32_has_nan

    def _others(self, expected: np.ndarray, found: np.ndarray) -> dict[str, Any]:
        self._compared |= bool(expected.size)
        if expected.dtype.kind in "iub":
            self._max_abs = max(self._max_abs or 0, float(np.abs(expected.astype(float) - found).max(initial=0)))
        return {"error": float(np.mean(expected != found)) if expected.size else 0.0, "metric": "mismatch_share"}

    def _floats(self, expected: np.ndarray, found: np.ndarray) -> tuple[dict[str, Any], float]:
        """One sample's figures, and the RMS of its fp32 output."""
        signal = noise = power = shared = largest = 0.0
        count = wrong = worst_at = 0
        for start in range(0, expected.size, _BLOCK):
            ref, got = (values[start : start + _BLOCK].astype(np.float64) for values in (expected, found))
            finite = np.isfinite(ref) & np.isfinite(got)
            count += int(finite.sum())
            if not finite.all():
                self.fp32_has_nan |= bool(np.isnan(ref).any())
                wrong += int(np.sum(~finite & (ref != got) & ~(np.isnan(ref) & np.isnan(got))))
                ref, got = np.where(finite, ref, 0), np.where(finite, got, 0)
            gap = np.abs(got - ref)
            if gap.max() > largest:
                largest, worst_at = float(gap.max()), start + int(gap.argmax())
            signal, noise = signal + _dot(ref, ref), noise + _dot(gap, gap)
            power, shared = power + _dot(got, got), shared + _dot(ref, got)
        self._non_finite += wrong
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
        return figures, math.sqrt(signal / (count or 1))

    def _worst_error(self, least_share: float) -> float:
        """The worst sample's error, where a sample's size counts as at least that share of the median sample's."""
        least = least_share * statistics.median_low(size for _, size in self._samples)
        return max(error * size / least if 0 < size < least else error for error, size in self._samples)

    def result(self) -> OutputError:
        compared_nothing, error = not self._compared and not self._shape_changed, max(self.error, 0.0)
        if math.isfinite(error) and self._is_logits:
            error = self._worst_error(_LEAST_LOGITS)
        row = self._row if math.isfinite(error) else None
        worst: dict[str, Any] = self._worst | {"error": error}
        return OutputError(
            **worst,
            nothing_compared=("not_finite" if self._has_elements else "empty") if compared_nothing else None,
            max_abs=None if self._shape_changed else self._max_abs,
            non_finite=self._non_finite,
            worst_row=row and row.error,
            worst_row_at=row and row.place,
            top1_agreement=None if self._non_finite else self._answers.top1_agreement,
            shape_changed=self._shape_changed,
            reference_peak=self._peak,
            family=self._family,
            of_tokens=self._of_tokens,
            figures=self._answers.figures() if math.isfinite(error) else {},
        )


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i", first, second))  # BLAS would start threads that spin against the runtime's.
