"""Finds the plan that keeps the least work in fp32 and still meets the error bounds."""

import math
import time

from ..diagnostics import Diagnostic, Option
from ..errors import Cancelled, DeviceError, InputError
from ..measure.backend import Backend
from ..measure.bench import METRIC, Bench, Candidate, Metric
from ..measure.bounds import MaxError
from ..measure.compare import bounds_for, compare
from ..measure.devices import choose
from ..measure.inputs import Inputs, load_inputs
from ..measure.ranges import measure_ranges
from ..measure.timing import measure_latency
from ..plan.plan import Plan
from ..progress import Progress
from .holdout import Holdout
from .outcome import as_plan, frontier, verdict
from .results import Stop, Tuning
from .search import Search, Trial
from .space import Space

_FINALISTS = 3


class _OutOfTime(Exception):
    pass


def tune(
    plan: Plan,
    inputs: Inputs | None,
    max_error: MaxError,
    *,
    holdout: Inputs | None = None,
    device: str = "auto",
    budget: float | None = None,
    metric: Metric | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """The user's overrides in `plan` are fixed, and guards hold. Without `inputs` they are synthetic.

    After `budget` seconds, or on `progress.cancel()`, the best plan verified so far is the result.
    `metric` is as in `compare`.
    """
    if budget is not None and not budget > 0:
        raise InputError(f"{budget} is not a time budget. Give a number of seconds above 0.")
    deadline = time.monotonic() + (budget or math.inf)
    progress, model, inputs = progress or Progress(), plan.model, inputs or load_inputs(plan.model)
    backend = choose(device)[0]
    bench = Bench(model, inputs, backend.without_tensorrt, metric=metric)
    bounds = bounds_for(bench, max_error)
    if all(bounds.bound(name) is None for name in (*bench.names, *[METRIC] * bool(metric))):
        raise InputError(
            Diagnostic(
                "no_bound",
                "The search needs an error bound.",
                "Give one, such as {bound}.",
                bound=Option("max-error", "1e-3"),
            )
        )
    ranges = measure_ranges(model, inputs, progress.part(0, 0.04))
    space = Space(plan.edit(overrides=[item for item in plan.overrides if not item.tuned], ranges=ranges))
    self_error = _self_error(bench, progress.part(0.04, 0.08, "Measuring how far fp32 differs from itself"))
    unseen = Holdout(space, Bench(model, holdout, bench.backend, metric=metric) if holdout else None, bounds)

    def timed(fraction: float, message: str) -> None:
        if len(search.trials) > 1 and time.monotonic() > deadline:
            raise _OutOfTime
        progress.step(fraction, message)

    search = Search(space, bench, bounds, Progress(timed))
    floor = search.evaluate(frozenset(), "Measuring the plan with the least in the low type")
    stopped: Stop = "finished"
    try:
        search.evaluate(space.start, "Measuring the plan as it is")
        if search.passing() and space.free:
            search.run()
            found = search.passing()[0]
            if (checked := unseen.check(found.choice)) and not checked.passed:
                # The holdout is that much harder, so the inputs must do that much better.
                harder = search.load(checked).max() / (search.load(found.comparison).max() or 1)
                search.run(unseen.accepts, 1 / harder if 1 < harder < 100 else 1)
    except _OutOfTime:
        stopped = "budget"
    except Cancelled:
        stopped = "cancelled"

    finalists = []
    for trial in search.passing():
        if unseen.accepts(trial):
            finalists.append(trial)
            if len(finalists) == (_FINALISTS if backend.on_gpu and stopped == "finished" else 1):
                break
    best = fastest(space, bench, backend, finalists) if finalists else floor
    result = as_plan(search, best.choice)
    comparison = compare(result, inputs, device=device, max_error=bounds, metric=metric)
    checked = unseen.check(best.choice)
    met = bool(comparison.passed and (checked is None or checked.passed))
    return Tuning(
        met=met,
        message=verdict(result, comparison, checked, met, stopped, self_error, bounds, unseen.refused),
        plan_json=result.to_json(),
        comparison=comparison,
        holdout=checked,
        frontier=frontier(search, best, unseen),
        self_error=self_error,
        evaluations=bench.evaluations + len(search.sensitivity.loads) + len(unseen.results) + 1,
        stopped=stopped,
        warnings=result.warnings,
    )


def _self_error(bench: Bench, progress: Progress) -> dict[str, float]:
    errors = bench.errors(Candidate.of_model(bench.model), progress, native=True)
    return {name: error.error for name, error in errors.items()}


def fastest(space: Space, bench: Bench, backend: Backend, finalists: list[Trial]) -> Trial:
    """The cheapest, unless another is measured to be faster beyond the cheapest one's confidence interval."""
    if len(finalists) == 1:
        return finalists[0]
    try:
        with Candidate.of_model(bench.model).deploy() as fp32:
            times = []
            for trial in finalists:
                with Candidate.of_plan(space.base, space.low(trial.choice)).deploy() as mixed:
                    times.append(measure_latency(fp32, mixed, bench.inputs[0], backend, Progress()))
    except DeviceError:  # The final comparison meets the same fault, and reports it.
        return finalists[0]
    quickest = max(range(len(times)), key=lambda at: times[at].speedup)
    return finalists[quickest if times[quickest].speedup > times[0].interval[1] else 0]
