"""Times fp32 and the mixed model in alternating rounds, on any device.

TF32 is on, as it is in deployment. The time with host copies is given separately. Models that do not fit in memory
together run one after the other, and the result says so.
"""

import contextlib
import gc
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ..data.fit import Sample
from ..progress import Progress
from ..runtime.binding import BoundSession, feeds_for
from ..runtime.devices.backend import Backend
from ..runtime.runner import Deployed, OutOfMemory, runtime_errors
from .results import Latency
from .statistics import speedup, summarise_times, without_drift

_WARM_UP_SECONDS, _WARM_UP_RUNS = 0.2, 3  # cuDNN searches for algorithms on the first runs.
_ROUNDS, _FEWEST_ROUNDS = 20, 6
_GPU_SECONDS, _CPU_SECONDS = 3.0, 0.5  # For each model.


@dataclass
class _Times:
    rounds: list[list[float]] = field(default_factory=list)
    end_to_end: list[float] = field(default_factory=list)


def _timed(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def _run_for(bound: BoundSession, seconds: float, least: int) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < end:
        bound.prepare()
        times.append(_timed(bound.run))
    return times


def _time_rounds(
    models: list[Deployed], sample: Sample, backend: Backend, progress: Progress, rounds: int = 0
) -> list[_Times]:
    """Loads all of `models` together, and times them in alternating rounds."""
    seconds = _GPU_SECONDS if backend.on_gpu else _CPU_SECONDS
    with runtime_errors(f"time the model on {backend.label}"):
        progress.step(0, f"Warming up on {backend.label}")
        sessions = [model.open(backend) for model in models]
        runs = [(BoundSession(session, feeds_for(session, sample), backend), _Times()) for session in sessions]
        slowest = max(min(_run_for(bound, _WARM_UP_SECONDS, _WARM_UP_RUNS)) for bound, _ in runs) / 1e3
        rounds = rounds or max(_FEWEST_ROUNDS, min(_ROUNDS, int(seconds / slowest)))
        for number in range(rounds):
            progress.step(number / rounds, f"Timing on {backend.label}: round {number + 1} of {rounds}")
            for bound, times in runs[:: -1 if number % 2 else 1]:  # Neither always goes first.
                times.rounds.append(_run_for(bound, seconds / rounds, 1))
                if number < _FEWEST_ROUNDS // 2 or backend.on_gpu:
                    times.end_to_end.append(_timed(bound.run_with_copies))
    return [times for _, times in runs]


def measure_latency(fp32: Deployed, mixed: Deployed, sample: Sample, backend: Backend, progress: Progress) -> Latency:
    times = None
    # Retry outside the handler, because the traceback keeps both sessions in memory.
    with contextlib.suppress(OutOfMemory):
        times = _time_rounds([fp32, mixed], sample, backend, progress)
    alternated = times is not None
    if times is None:
        gc.collect()
        times = _time_rounds([fp32], sample, backend, progress)
        times += _time_rounds([mixed], sample, backend, progress, len(times[0].rounds))
    ours, theirs = times
    ours.rounds, theirs.rounds = without_drift(ours.rounds, theirs.rounds)
    ratio, interval, verdict = speedup(ours.rounds, theirs.rounds)
    return Latency(
        device=backend.label,
        on_gpu=backend.on_gpu,
        fp32=summarise_times(ours.rounds, ours.end_to_end),
        mixed=summarise_times(theirs.rounds, theirs.end_to_end),
        speedup=ratio,
        interval=interval,
        verdict=verdict,
        alternated=alternated,
    )
