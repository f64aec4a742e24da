"""Finds the plan that keeps the least work in fp32 and still meets the error bounds."""

import math
import time
from typing import Literal

from ..errors import Cancelled, DeviceError, InputError
from ..measure.bench import METRIC, Bench, Candidate, Metric
from ..measure.bounds import Bounds, MaxError
from ..measure.compare import bounds_for, compare, judged
from ..measure.devices import choose
from ..measure.inputs import Inputs, load_inputs
from ..measure.ranges import measure_ranges
from ..measure.results import Comparison
from ..measure.target import Target
from ..measure.timing import measure_latency
from ..plan.plan import Plan
from ..plan.summary import summarise
from ..progress import Progress
from .results import FrontierPoint, Tuning
from .search import Search, Trial
from .space import Choice, Space

_FINALISTS, _FRONTIER = 3, 12
Stop = Literal["finished", "budget", "cancelled"]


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
    target = choose(device)[0]
    bench = Bench(model, inputs, target.without_tensorrt, metric=metric)
    bounds = bounds_for(bench, max_error)
    if all(bounds.bound(name) is None for name in (*bench.names, *[METRIC] * bool(metric))):
        raise InputError("The search needs an error bound. Give one, such as --max-error 1e-3.")
    ranges = measure_ranges(model, inputs, progress.part(0, 0.04))
    space = Space(plan.edit(overrides=[item for item in plan.overrides if not item.tuned], ranges=ranges))
    self_error = _self_error(bench, progress.part(0.04, 0.08, "Measuring how far fp32 differs from itself"))
    unseen = _Holdout(space, Bench(model, holdout, bench.target, metric=metric) if holdout else None, bounds)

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
            if len(finalists) == (_FINALISTS if target.on_gpu and stopped == "finished" else 1):
                break
    best = fastest(space, bench, target, finalists) if finalists else floor
    result = _as_plan(search, best.choice)
    comparison = compare(result, inputs, device=device, max_error=bounds, metric=metric)
    checked = unseen.check(best.choice)
    met = bool(comparison.passed and (checked is None or checked.passed))
    return Tuning(
        met=met,
        message=_outcome(result, comparison, checked, met, stopped, self_error, bounds, unseen.refused),
        plan_json=result.to_json(),
        comparison=comparison,
        holdout=checked,
        frontier=_frontier(search, best, unseen),
        self_error=self_error,
        evaluations=bench.evaluations + len(search.sensitivity.loads) + len(unseen.results) + 1,
        stopped=stopped,
        warnings=result.warnings,
    )


def _self_error(bench: Bench, progress: Progress) -> dict[str, float]:
    errors = bench.errors(Candidate.of_model(bench.model), progress, native=True)
    return {name: error.error for name, error in errors.items()}


class _Holdout:
    def __init__(self, space: Space, bench: Bench | None, bounds: Bounds) -> None:
        self.space, self.bench, self.bounds = space, bench, bounds
        self.results: dict[Choice, Comparison] = {}

    def check(self, choice: Choice) -> Comparison | None:
        if self.bench and choice not in self.results:
            errors = self.bench.errors(Candidate.of_plan(self.space.base, self.space.low(choice)), Progress())
            self.results[choice] = judged(self.bench, errors, self.bounds, [])
        return self.results.get(choice)

    def accepts(self, trial: Trial) -> bool:
        checked = self.check(trial.choice)
        return checked is None or bool(checked.passed)

    @property
    def refused(self) -> int:
        return sum(not result.passed for result in self.results.values())


def fastest(space: Space, bench: Bench, target: Target, finalists: list[Trial]) -> Trial:
    """The cheapest, unless another is measured to be faster beyond the cheapest one's confidence interval."""
    if len(finalists) == 1:
        return finalists[0]
    try:
        with Candidate.of_model(bench.model).deploy() as fp32:
            times = []
            for trial in finalists:
                with Candidate.of_plan(space.base, space.low(trial.choice)).deploy() as mixed:
                    times.append(measure_latency(fp32, mixed, bench.inputs[0], target, Progress()))
    except DeviceError:  # The final comparison meets the same fault, and reports it.
        return finalists[0]
    quickest = max(range(len(times)), key=lambda at: times[at].speedup)
    return finalists[quickest if times[quickest].speedup > times[0].interval[1] else 0]


def _as_plan(search: Search, choice: Choice) -> Plan:
    # Later entries are parts of earlier ones, and say more.
    alone = {index: (error, len(group)) for group, error in search.sensitivity.errors.items() for index in group}
    space, ends = search.space, search.space.ends(choice)

    def why(index: int) -> str:
        if index in choice:
            return f"The search lowered it: that saves work or Casts, and its range fits {space.base.dtype}"
        if space.costs.change(ends, [index]) >= 0 and not space.rules.graph.nodes[index].heavy:
            return "The search kept it in fp32: lowering it would cost more in Casts than it saves"
        if index not in alone:
            return "The search kept it in fp32: of the plans that it tried, this one does best so"
        error, size = alone[index]
        subject = "low by itself it" if size == 1 else f"low by itself its group of {size} nodes"
        harm = "breaks an output" if math.isinf(error) else f"gives an error of {error:.1e}"
        return f"The search kept it in fp32: {subject} {harm}"

    return space.plan(choice, why)


def _frontier(search: Search, best: Trial, unseen: _Holdout) -> tuple[FrontierPoint, ...]:
    front: list[Trial] = []
    for trial in sorted(search.trials.values(), key=lambda trial: (trial.cost, trial.comparison.error)):
        if trial is best or trial.comparison.error < (front[-1].comparison.error if front else math.inf):
            front.append(trial)
    stride = -(-len(front) // _FRONTIER) or 1
    points = []
    for trial in (trial for at, trial in enumerate(front) if at % stride == 0 or trial is best or trial is front[-1]):
        plan, checked = _as_plan(search, trial.choice), unseen.results.get(trial.choice)
        points.append(
            FrontierPoint(
                error=trial.comparison.error,
                cost=trial.cost,
                heavy_low=summarise(plan).heavy_low,
                passed=bool(trial.comparison.passed and (checked is None or checked.passed)),
                plan_json=plan.to_json(),
            )
        )
    return tuple(points)


def _outcome(
    plan: Plan,
    comparison: Comparison,
    holdout: Comparison | None,
    met: bool,
    stopped: Stop,
    self_error: dict[str, float],
    bounds: Bounds,
    refused: int,
) -> str:
    summary = summarise(plan)
    if met and summary.nodes_low:
        text = f"The bound is met with {summary.heavy_low} of {summary.heavy} heavy nodes in {plan.dtype}."
    elif met:
        text = f"The bound is met, but only with every node in fp32: no cheaper plan in {plan.dtype} was close enough."
    else:
        failed, where = (comparison, "") if not comparison.passed or not holdout else (holdout, " on the holdout")
        name, output = max(
            ((name, item) for name, item in failed.outputs.items() if item.passed is False),
            key=lambda pair: pair[1].error,
        )
        size = (
            "changes shape"
            if output.shape_changed
            else "is not finite"
            if math.isinf(output.error)
            else f"has an error of {output.error:.2e}"
        )
        forced = [item.selector for item in plan.overrides if not item.tuned and item.colour != "never"]
        causes = [f"the overrides {', '.join(map(repr, forced[:5]))}"] * bool(forced) + ["--io low"] * (
            plan.io == "low"
        )
        cause = (
            f"What is left in {plan.dtype} is there because of {' and '.join(causes)}: drop that, or loosen the bound."
            if causes
            else "Loosen the bound."
        )
        text = f"The bound cannot be met: with all that the search may change in fp32, '{name}' {size}{where}. {cause}"
    if met and refused:
        text += f" The holdout failed {refused} of the plans that the inputs passed, so it took part in the choice."
    for name, error in self_error.items():
        if (bound := bounds.bound(name)) is not None and error > bound:
            text += (
                f" fp32 differs from itself by {error:.1e} on '{name}' between sessions, which is more than the bound."
            )
    if stopped != "finished":
        text += (
            f" The search {'ran out of time' if stopped == 'budget' else 'was stopped'}, so a cheaper plan may exist."
        )
    return text
