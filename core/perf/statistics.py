"""From recorded times to percentiles and a speed-up with its confidence interval."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .results import Timing

Rounds = Sequence[Sequence[float]]
_RESAMPLES = 4000
# Two sessions of the same model can differ by this much through memory placement alone.
_NEGLIGIBLE = 0.02


def summarise_times(rounds: Rounds, end_to_end: Sequence[float]) -> Timing:
    times = np.concatenate(rounds)
    median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    kept = times[np.linspace(0, len(times) - 1, min(len(times), 500)).astype(int)]
    return Timing(
        median=median, p90=p90, p99=p99, end_to_end=float(np.median(end_to_end)), samples=tuple(kept.tolist())
    )


def without_drift(fp32: Rounds, mixed: Rounds) -> tuple[list[list[float]], list[list[float]]]:
    """Both models' times, with each round scaled so that the machine runs as fast as in the median round.

    Throttling or another process slows both models alike for a while. Uncorrected, that would put the two medians in
    different rounds, and their ratio would not be the speed-up.
    """
    round_times = np.sqrt([np.median(ours) * np.median(theirs) for ours, theirs in zip(fp32, mixed, strict=True)])
    scales = np.median(round_times) / round_times
    ours, theirs = (
        [(np.array(times) * scale).tolist() for times, scale in zip(side, scales)] for side in (fp32, mixed)
    )
    return ours, theirs


def speedup(
    fp32: Rounds, mixed: Rounds
) -> tuple[float, tuple[float, float], Literal["faster", "slower", "no difference"]]:
    """The ratio of the two medians, with a 95% bootstrap interval. It takes the rounds from `without_drift`.

    Runs within a round are correlated, so the bootstrap resamples the ratios of whole rounds. The interval is widened
    to hold the ratio itself.
    """
    ratios = np.array([np.median(ours) / np.median(theirs) for ours, theirs in zip(fp32, mixed, strict=True)])
    resampled = np.random.default_rng(0).choice(ratios, (_RESAMPLES, len(ratios)))
    low, high = np.percentile(np.median(resampled, axis=1), [2.5, 97.5]).tolist()
    ratio = float(np.median(np.concatenate(fp32)) / np.median(np.concatenate(mixed)))
    low, high = min(low, ratio), max(high, ratio)
    if low <= 1 <= high or abs(ratio - 1) < _NEGLIGIBLE:
        return ratio, (low, high), "no difference"
    return ratio, (low, high), "faster" if ratio > 1 else "slower"
