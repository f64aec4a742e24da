"""A bench's jobs in the worker process. A result is saved when it arrives, whether or not a page is open."""

import atexit
import functools
import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import core

from ..wording import in_app
from . import edits, resources
from .access import Access, confined, server_arguments
from .activity import Activity, Outcome
from .bench import Bench
from .records import Run, SavedBlame, SavedRanges, SavedTuning

TITLES = {
    "ranges": "Measuring ranges",
    "compare": "Running",
    "blame": "Finding the cause",
    "tune": "Tuning",
    "mend": "Fixing",
    "convert": "Exporting",
    "example": "Running the example",
}
EXAMPLES_KEPT = 32
_log = logging.getLogger(__name__)


@functools.cache
def worker() -> core.Worker:
    """The server's one worker."""
    started = core.Worker()
    atexit.register(started.close)
    return started


@functools.cache
def device_search() -> core.Task:
    """Started once a server; `device_search.cache_clear()` looks again."""
    return worker().submit(core.Job(kind="devices", **resources.current().options))


def _submit(bench: Bench, kind: Any, **options: Any) -> core.Task:
    work = bench.work
    for path in filter(None, (str(bench.model.path), work.inputs.labels, work.inputs.processor)):
        Access(server_arguments().root).require(path)  # It may have become a link since it was chosen.
    settings = {"device": work.device, "max_error": work.bounds, "plan": bench.plan.to_json()}
    settings |= {"inputs": confined(work.inputs), **resources.current().options}
    return worker().submit(core.Job(kind=kind, model=str(bench.model.path), **{**settings, **options}))


def start(bench: Bench, kind: Any, keep: Callable[[Any, core.Plan, str], Outcome | None], **options: Any) -> core.Task:
    """`keep(result, plan, inputs key)` stores the result, and may say how it went."""
    if (timing := bench.timing) and kind != "convert":
        timing.cancel()
    with bench.lock:
        if bench.activity and not bench.activity.has_ended:
            raise core.InputError(f"{TITLES[bench.activity.kind]} is under way. Wait for it, or cancel it.")
        plan, inputs = bench.plan, bench.inputs
        task = _submit(bench, kind, **options)
        bench.activity = Activity(kind, task)

    def finish(task: core.Task) -> None:
        try:
            outcome = keep(task.result(), plan, inputs) or Outcome(kind, "good")
        except core.Cancelled:
            outcome = Outcome(kind, "info", f"{TITLES[kind]} was cancelled.")
        except core.HalfwiseError as error:
            outcome = Outcome(kind, "bad", f"{TITLES[kind]} failed. {in_app(error)}")
        except Exception as error:
            _log.exception("A result could not be kept")
            outcome = Outcome(kind, "bad", f"The result could not be kept ({error}). Try again.")
        with bench.lock:
            if (activity := bench.activity) and activity.task is task:
                # Pages read `activity` without the lock, and stop polling at None. So there is no gap before the run.
                bench.outcome, activity.has_ended = outcome, True
                try:
                    if activity.then_run and outcome.tone == "good":
                        run(bench)
                finally:
                    if bench.activity is activity:
                        bench.activity = None

    task.on_done(finish)
    return task


def cancel(bench: Bench) -> None:
    if activity := bench.activity:
        activity.stopping = True
        activity.task.cancel()


def abandon(bench: Bench) -> None:
    """Cancel without waiting or a word, to make way for another job."""
    with bench.lock:
        activity, bench.activity, bench.tried = bench.activity, None, None
    if activity:
        activity.task.cancel()


def measure_ranges(bench: Bench) -> None:
    def keep(ranges: core.Ranges, plan: core.Plan, inputs: str) -> Outcome | None:
        with bench.lock:
            if samples != bench.samples:
                return None
            before = bench.plan
            bench.keep_ranges(SavedRanges(inputs=samples, ranges=ranges))
            moved = tuple(edits.moved(before, bench.plan))
        nodes = f"{len(moved):,} node{'s' * (len(moved) > 1)}"
        words = f"The activation ranges on your inputs changed the precision of {nodes}."
        return Outcome("ranges", "good", words, moved) if moved else None

    with bench.lock:
        samples = bench.samples
        start(bench, "ranges", keep)


def ensure_ranges(bench: Bench) -> None:
    """Real inputs inform the plan, so they are measured without being asked for, once."""
    with bench.lock:
        if not bench.synthetic and bench.ranges is None and not bench.activity and bench.tried != bench.samples:
            bench.tried = bench.samples
            measure_ranges(bench)


def _time_later(bench: Bench, run: Run, plan: core.Plan) -> None:
    """Timing on the CPU takes many times longer than the error, so it follows the run and yields to the next job."""
    task = bench.timing = _submit(bench, "compare", plan=plan.to_json(), latency=True)

    def finish(task: core.Task) -> None:
        try:
            timed = task.result()
            bench.amend_run(run, latency=timed.latency, notes=timed.notes)
        except core.Cancelled:
            pass
        except core.HalfwiseError as error:
            bench.outcome = Outcome("timing", "warn", f"The error stands, but timing failed. {in_app(error)}")
        finally:
            if bench.timing is task:
                bench.timing = None

    task.on_done(finish)


def run(bench: Bench, *, profile: bool = False) -> None:
    timed, device = bench.work.latency, bench.work.device

    def keep(comparison: core.Comparison, plan: core.Plan, inputs: str) -> None:
        kept = bench.keep_run(plan, inputs, comparison, "compare")
        if timed and not profile and comparison.emulated and (inputs, device) == (bench.inputs, bench.work.device):
            _time_later(bench, kept, plan)

    # None means: on a GPU only.
    wish = True if profile else None if timed else False
    start(bench, "compare", keep, latency=wish, profile=wish)


def run_next(bench: Bench) -> None:
    """Run now, or else once the ranges of new inputs are in, since those may change the plan."""
    with bench.lock:
        activity = bench.activity
        if activity and activity.kind == "ranges":
            activity.then_run = True
        elif not activity or activity.kind != "compare":
            run(bench)


def fetch_example(bench: Bench, run: Run, number: int) -> None:
    """A run holds only its worst examples. Any other is run again by itself, with that run's plan and device."""

    def keep(example: core.Example, *_: object) -> None:
        kept = list(bench.examples.items())[-EXAMPLES_KEPT:]
        bench.examples = dict([*kept, ((run.number, number), example)])

    device = "cpu" if run.comparison.emulated else bench.work.device
    start(bench, "example", keep, example=number, plan=bench.store.plan_text(run.plan).decode(), device=device)


def blame(bench: Bench) -> None:
    bounds = bench.work.bounds

    def keep(found: core.Blame, plan: core.Plan, inputs: str) -> None:
        bench.keep_blame(SavedBlame(inputs=inputs, digest=plan.digest, blame=found, bounds=bounds))
        if not any(run.digest == plan.digest and run.inputs == inputs for run in bench.runs):
            bench.keep_run(plan, inputs, found.comparison, "blame")

    start(bench, "blame", keep, budget=bench.work.blame_budget)


def _cost(tuning: core.Tuning) -> float:
    return min((point.cost for point in tuning.frontier if point.passed), default=math.inf)


def tune(bench: Bench, budget: float | None, *, warm_start: bool = False) -> None:
    bounds = bench.work.bounds

    def keep(tuning: core.Tuning, plan: core.Plan, inputs: str) -> Outcome | None:
        if tuning.stopped_short:
            return Outcome("tune", "info", "The search stopped before it had verified a plan, so nothing has changed.")
        earlier = bench.tuning
        is_comparable = earlier and (earlier.inputs, earlier.bounds) == (inputs, bounds)
        if earlier and is_comparable and tuning.stopped != "finished" and _cost(tuning) >= _cost(earlier.tuning):
            return Outcome("tune", "info", "The search stopped with nothing better, so the earlier result stays.")
        bench.keep_tuning(SavedTuning(inputs=inputs, bounds=bounds, tuning=tuning))
        bench.keep_run(bench.revived(tuning.plan_json), inputs, tuning.comparison, "tune")
        return None

    holdout = bench.work.holdout and confined(bench.work.inputs.for_samples(bench.work.holdout.path))
    start(bench, "tune", keep, holdout=holdout, budget=budget, warm_start=warm_start)


def convert(bench: Bench, path: Path, then: Callable[[core.Export], Outcome | None], **options: Any) -> core.Task:
    return start(bench, "convert", lambda export, *_: then(export), output=str(path), **options)
