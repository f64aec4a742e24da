"""From recorded times to percentiles and a speed-up with its confidence interval."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .results import Timing

Rounds = Sequence[Sequence[float]]
_RESAMPLES = 4000
# Two sessions of one model differ by this much from where their memory lies, however long they are timed.
_NEGLIGIBLE = 0.02


def summarise_times(rounds: Rounds, end_to_end: Sequence[float]) -> Timing:
    times = np.concatenate(rounds)
    median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    kept = times[np.linspace(0, len(times) - 1, min(len(times), 500)).astype(int)]
    return Timing(
        median=median, p90=p90, p99=p99, end_to_end=float(np.median(end_to_end)), samples=tuple(kept.tolist())
    )


def speedup(
    fp32: Rounds, mixed: Rounds
) -> tuple[float, tuple[float, float], Literal["faster", "slower", "no difference"]]:
    """The median over rounds of the ratio of the two medians, with a 95% bootstrap interval.

    Runs within a round share a clock speed and neighbours, so rounds are resampled, not runs. Pairing them
    cancels a drift that both models see.
    """
    ratios = np.array([np.median(ours) / np.median(theirs) for ours, theirs in zip(fp32, mixed, strict=True)])
    resampled = np.random.default_rng(0).choice(ratios, (_RESAMPLES, len(ratios)))
    low, high = np.percentile(np.median(resampled, axis=1), [2.5, 97.5]).tolist()
    ratio = float(np.median(ratios))
    if low <= 1 <= high or abs(ratio - 1) < _NEGLIGIBLE:
        return ratio, (low, high), "no difference"
    return ratio, (low, high), "faster" if ratio > 1 else "slower"
