"""The jobs that measure the current plan: its ranges, a run, its timing, one example, and blame."""

import core

from .. import edits
from ..bench import Bench
from ..bench.document import WholePlan, plans_of
from ..bench.queue import Outcome
from ..saved.records import SavedBlame, SavedRanges, SavedRun
from ..wording import in_app, place_of
from . import placing, worker


def measure_ranges(bench: Bench) -> None:
    def keep(found: core.Ranges | dict[str, core.Ranges], plan: WholePlan, inputs: str) -> Outcome | None:
        ranges = found if isinstance(found, dict) else {bench.name: found}
        with bench.lock:
            if samples != bench.document.samples_key:
                return None
            before = plans_of(bench.whole)
            bench.document.keep_ranges({name: SavedRanges(inputs=samples, ranges=ranges[name]) for name in before})
            after = plans_of(bench.whole)
        moved = {name: tuple(edits.moved(before[name], after[name])) for name in before}
        rescaled = any(edits.rescalings(after[name], before[name]) for name in before)
        changed = sum(map(len, moved.values()))
        effects = ["showed an overflow, which a rescaling now avoids"] * bool(rescaled)
        effects += [f"changed the precision of {core.format_count(changed, 'node')}"] * bool(changed)
        whose = f"the {bench.inputs.provenance}" if bench.inputs.synthetic else "your"
        words = f"The activation ranges on {whose} inputs {', and '.join(effects)}."
        return Outcome("ranges", "good", words, moved[bench.name]) if effects else None

    with bench.lock:
        samples = bench.document.samples_key
        worker.start(bench, "ranges", keep)


def ensure_ranges(bench: Bench) -> None:
    """Ranges inform the plan, so they are measured without being asked for, once."""
    with bench.lock:
        if not bench.jobs.busy:
            _start_lacking_ranges(bench)


def _start_lacking_ranges(bench: Bench) -> bool:
    plan, ranges, samples = bench.first.plan, bench.first.inputs.ranges, bench.document.samples_key
    is_known = ranges and (ranges.built_in_peaks is not None or bench.document.lacks_inputs)
    is_useless = bench.inputs.synthetic and (plan.replayed or not plan.nodes or plan.warning("already_converted"))
    if is_known or is_useless or bench.jobs.ranges_requested == samples:
        return False
    bench.jobs.ranges_requested = samples
    measure_ranges(bench)
    return True


def _source(run: SavedRun) -> str:
    """For a job that adds to `run`, and so needs the same hardware."""
    return "" if run.comparison.emulated else run.comparison.source


def time_later(bench: Bench, run: SavedRun, plan: WholePlan) -> None:
    if bench.work.latency and can_time(bench, run):
        start_timing(bench, run, plan)


def can_time(bench: Bench, run: SavedRun) -> bool:
    """Several components are timed within their run, or not at all."""
    return not bench.has_siblings and not run.comparison.latency and run.inputs == bench.inputs.key


def start_timing(bench: Bench, run: SavedRun, plan: WholePlan) -> None:
    """Add latency to a run, in the background, on the hardware that it ran on."""
    comparison = run.comparison
    text = plans_of(plan)[bench.name].to_json()
    job = worker.job(bench, "compare", plan=text, latency=True, device=run.device_name, source=_source(run))
    task = bench.jobs.timing = worker.get().submit(job)

    def finish(task: core.Task) -> None:
        try:
            timed = task.result()
            notes = tuple(dict.fromkeys((*comparison.notes, *timed.notes)))
            bench.runs.amend(run, latency=timed.latency, notes=notes, speed_problem=timed.speed_problem)
        except core.Cancelled:
            pass
        except core.HalfwiseError as error:
            bench.jobs.outcome = Outcome("timing", "warn", f"The error stands, but timing failed. {in_app(error)}")
        finally:
            if bench.jobs.timing is task:
                bench.jobs.timing = None

    task.on_done(finish)


def run(
    bench: Bench,
    place: placing.Place | None = None,
    *,
    profile: bool = False,
    kind: str = "compare",
    times_later: bool = True,
) -> None:
    """Timing on the CPU or a software adapter takes far longer than the error, so it follows, if `times_later`."""
    place = place or placing.as_set(bench)

    def keep(found: core.Comparison | core.FolderComparison, plan: WholePlan, inputs: str) -> Outcome:
        kept = bench.runs.keep(plan, inputs, found, "compare", device=place.device)
        comparison = bench.runs.timed(kept, bench.name)
        if profile and not comparison.profile:
            return Outcome(kind, "warn", comparison.speed_problem or "The run could not be profiled.")
        if (standing := bench.runs.on_device(plan, inputs)) and standing.number != kept.number:
            words = f"Run {kept.number}, {place_of(comparison)}, is on the Runs page."
            words += f" The result {place_of(standing.comparison)} stands."
            return Outcome(kind, "warn" if bench.runs.judged(standing).failure else "good", words)
        if times_later and not comparison.speed_problem:
            time_later(bench, kept, plan)
        return Outcome(kind, "good")

    timed = True if profile else None if bench.work.latency else False  # None means on a GPU only.
    # `time_later` takes one model, so a folder whose speed on the CPU counts is timed within its run.
    counts = bench.has_siblings and not bench.plan.computes_low and edits.has_integers(bench.whole)
    latency = True if timed is None and counts and times_later else timed
    worker.start(bench, kind, keep, place, latency=latency, profile=timed)


def profile(bench: Bench) -> None:
    """A run for the sake of its profile alone."""
    run(bench, placing.preferred(bench), profile=True, kind="profile")


def run_next(bench: Bench) -> None:
    """Run after the present job, and after the ranges of new inputs, which may change the plan.

    A run that is under way will do, unless the plan or the inputs have changed since it began. An earlier one, such as
    a search's own, will not.
    """

    def begin() -> None:
        if _start_lacking_ranges(bench):
            run_next(bench)
        elif not (follows_a_run and any(one.number > last for one in bench.runs.ranked())):
            run(bench, placing.preferred(bench))

    with bench.lock:
        follows_a_run, last = bench.jobs.is_running("compare"), max((one.number for one in bench.runs.all), default=0)
        bench.jobs.start_or_queue("compare", begin)


def fetch_example(bench: Bench, run: SavedRun, number: int) -> None:
    """A run holds only its worst examples. Any other is run again by itself, with that run's plan and device."""

    def keep(example: core.Example, *_: object) -> None:
        bench.runs.examples[run.number, run.component, number] = example

    plan, own = bench.store.plan_text(run.plan).decode(), bench.components[run.component]
    worker.start(own, "example", keep, placing.of_run(run), example=number, plan=plan, source=_source(run))


def blame(bench: Bench) -> None:
    bounds, place = bench.work.bounds, placing.preferred(bench)

    def keep(found: core.Blame, plan: core.Plan, inputs: str) -> None:
        bench.results.keep(blame=SavedBlame(inputs=inputs, digest=plan.digest, blame=found, bounds=bounds))
        if bench.folder:  # Its runs are of all components together.
            return
        is_first = not any(run.digest == plan.digest and run.inputs == inputs for run in bench.runs.all)
        if is_first or (found.comparison.device == plan.target and not bench.runs.on_device(plan, inputs)):
            bench.runs.keep(plan, inputs, found.comparison, "blame", device=place.device)

    worker.start(bench, "blame", keep, place, budget=bench.work.blame_budget)
