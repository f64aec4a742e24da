"""A bench's jobs in the worker process. A result is saved when it arrives, whether or not a page is open."""

import atexit
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import core

from . import edits, resources
from .access import Access, confined, launch_options
from .activity import Activity, Outcome, Queued
from .bench import Bench
from .records import Run, SavedBlame, SavedRanges
from .wording import in_app

TITLES = {
    "ranges": "Measuring ranges",
    "compare": "Running",
    "profile": "Profiling",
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
        Access(launch_options().root).require(path)  # It may have become a link since it was chosen.
    settings = {"device": work.device, "max_error": work.bounds, "plan": bench.plan.to_json()}
    settings |= {
        "inputs": confined(work.inputs),
        "weights_hash": bench.model.weights_hash,
        **resources.current().options,
    }
    return worker().submit(core.Job(kind=kind, model=str(bench.model.path), **{**settings, **options}))


def start(bench: Bench, kind: Any, keep: Callable[[Any, core.Plan, str], Outcome | None], **options: Any) -> core.Task:
    """`kind` is a key of `TITLES`. `keep(result, plan, inputs key)` stores the result, and may say how it went."""
    if (timing := bench.timing) and kind != "convert":
        timing.cancel()
    with bench.lock:
        if bench.activity and not bench.activity.has_ended:
            raise core.InputError(f"{TITLES[bench.activity.kind]} is under way. Wait for it, or cancel it.")
        plan, inputs = bench.plan, bench.inputs
        task = _submit(bench, "check" if kind in ("compare", "profile") else kind, **options)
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
                # Pages read `activity` without the lock, and stop polling at None. So the queued job starts first.
                bench.outcome, activity.has_ended = outcome, True
                try:
                    if activity.queued and outcome.tone != "bad" and not activity.stopping:
                        activity.queued.start()
                finally:
                    if bench.activity is activity:
                        bench.activity = None

    task.on_done(finish)
    return task


def start_or_queue(bench: Bench, kind: str, begin: Callable[[Bench], object]) -> bool:
    """Start a job now, or else when the present one ends, in place of any that was queued. True if it has started."""
    with bench.lock:
        if activity := bench.activity:
            activity.queued = Queued(kind, functools.partial(begin, bench))
        else:
            begin(bench)
    return activity is None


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
            rescaled = [one for one in bench.plan.repairs if one.kind == "rescale" and one not in before.repairs]
        effects = ["showed an overflow, which a rescaling now avoids"] * bool(rescaled)
        effects += [f"changed the precision of {core.format_count(len(moved), 'node')}"] * bool(moved)
        whose = f"the {bench.provenance}" if bench.synthetic else "your"
        words = f"The activation ranges on {whose} inputs {', and '.join(effects)}."
        return Outcome("ranges", "good", words, moved) if effects else None

    with bench.lock:
        samples = bench.samples
        start(bench, "ranges", keep)


def ensure_ranges(bench: Bench) -> None:
    """Ranges inform the plan, so they are measured without being asked for, once."""
    with bench.lock:
        plan, is_known = bench.plan, bench.ranges is not None and bench.ranges.built_in_peaks is not None
        is_idle = bench.synthetic and (plan.replayed or not plan.nodes or plan.warning("already_converted"))
        if (
            not is_known
            and not is_idle
            and not (bench.ranges and bench.lacks_inputs)
            and not bench.activity
            and bench.tried != bench.samples
        ):
            bench.tried = bench.samples
            measure_ranges(bench)


def time_later(bench: Bench, run: Run, plan: core.Plan) -> None:
    """Add latency to a run that has none, in the background. Software adapters are too slow to be worth timing."""
    if not bench.work.latency or run.comparison.latency or run.comparison.software or run.inputs != bench.inputs:
        return
    task = bench.timing = _submit(bench, "compare", plan=plan.to_json(), latency=True)

    def finish(task: core.Task) -> None:
        try:
            timed = task.result()
            bench.amend_run(run, latency=timed.latency, notes=timed.notes, speed_problem=timed.speed_problem)
        except core.Cancelled:
            pass
        except core.HalfwiseError as error:
            bench.outcome = Outcome("timing", "warn", f"The error stands, but timing failed. {in_app(error)}")
        finally:
            if bench.timing is task:
                bench.timing = None

    task.on_done(finish)


def run(bench: Bench, *, profile: bool = False, kind: str = "compare", times_later: bool = True) -> None:
    """Timing on the CPU takes many times longer than the error, so it follows the run, if `times_later`."""
    device = bench.work.device

    def keep(comparison: core.Comparison, plan: core.Plan, inputs: str) -> Outcome:
        kept = bench.keep_run(plan, inputs, comparison, "compare")
        if profile and not comparison.profile:
            return Outcome(kind, "warn", comparison.speed_problem or "The run could not be profiled.")
        if times_later and comparison.emulated and device == bench.work.device:
            time_later(bench, kept, plan)
        return Outcome(kind, "good")

    # None means: on a GPU only.
    wish = True if profile else None if bench.work.latency else False
    start(bench, kind, keep, latency=wish, profile=wish)


def profile(bench: Bench) -> None:
    """A run for the sake of its profile alone."""
    run(bench, profile=True, kind="profile")


def run_next(bench: Bench) -> None:
    """Run now, or else after the present job: the ranges of new inputs, for one, may change the plan."""
    with bench.lock:
        if not bench.activity or bench.activity.kind != "compare":
            start_or_queue(bench, "compare", run)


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


def convert(bench: Bench, path: Path, then: Callable[[core.Export], Outcome | None], **options: Any) -> core.Task:
    """Writes the plan as it is. `exports` has made sure that it passed its check, or that the user wants it anyway."""
    unchecked = {"inputs": core.InputSpec(), "max_error": core.Bounds()}
    return start(bench, "convert", lambda export, *_: then(export), output=str(path), **unchecked, **options)
