"""Finds the plan that keeps the least work in fp32 and still meets the error bounds.

1. It measures how much the runtime's optimiser changes fp32's own results.
2. `search.py` ranks the layers, predicts plans and evaluates them. The result and each point of the frontier were
   evaluated on every sample, and a plan that does not load counts as failed.
3. If the best plan fails the holdout, the search continues with the holdout as a second test.
4. On a GPU, it times the cheapest passing plans.
5. It verifies the finished plan on the chosen device, and turns to the other finalists if that fails.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

from ..data.inputs import Inputs
from ..diagnostics import Diagnostic
from ..emulate.candidate import Candidate
from ..errors import Cancelled, DeviceError
from ..evaluate.calibration import calibrated
from ..evaluate.check import built_in_evaluator, check
from ..evaluate.compare import criteria_for, judged
from ..evaluate.detailed import UserMetric
from ..evaluate.evaluator import Evaluator
from ..evaluate.results import ENOUGH_EXAMPLES
from ..inputs.load import load_inputs
from ..metrics.bounds import MaxError
from ..metrics.criteria import Criteria
from ..perf.results import Latency
from ..perf.speed import measure_speed
from ..plan.idle import refuse_idle
from ..plan.plan import Plan, lowers_something
from ..plan.warnings.converted import refuse_converted
from ..progress import Progress
from ..runtime.devices.backend import Backend
from ..runtime.providers import choose_for
from ..runtime.shortage import TooLarge
from .deadline import Deadline, OutOfTime
from .fix import cure_gross_faults, find_fix
from .holdout import Holdout
from .outcome import as_plan, conclusion, frontier, still_holds, widened
from .results import StopReason, Tuning
from .search import Search, Trial
from .space import Choice, SearchSpace
from .sums import with_blocks
from .weight_space import WeightSpace

_FINALISTS = 3
_ONE_SAMPLE = Diagnostic(
    "one_sample",
    "The search had one sample and no holdout, so its plan may hold on that sample alone.",
    "Give samples of each kind that the model will meet, such as a prefill and a decode step, and a holdout.",
)
_NOT_WHOLE = Diagnostic(
    "not_whole",
    "The model is too large to load whole, so how far fp32 differs from itself once it is optimised was not measured.",
    "A higher memory limit allows that.",
)


def tune(
    plan: Plan,
    inputs: Inputs | None,
    max_error: MaxError,
    *,
    holdout: Inputs | None = None,
    device: str = "auto",
    budget: float | None = None,
    metric: UserMetric | None = None,
    progress: Progress | None = None,
    warm_start: bool = False,
) -> Tuning:
    """Find the cheapest plan within `max_error` and the default bounds. `inputs` default to the built-in ones.

    For a plan with integer weights, the cheapest is the smallest. The user's overrides in `plan` are kept, and guards
    hold. `metric` is as in `compare`. With `warm_start`, an earlier search's overrides are tried first: `plan` is the
    result if it still meets the bounds, and else the search widens more of it.

    `budget` seconds after the call, or on `progress.cancel()`, the search ends with the best plan so far. The call can
    take longer, because the budget never cuts short the ranges, the first three evaluations (fp32 against itself, the
    plan with the least low, and the plan as it is), a warm start's check, the holdout or the final verification.
    """
    deadline = Deadline(budget)
    refuse_idle(plan)
    progress, model, inputs = progress or Progress(), plan.model, inputs or load_inputs(plan.model)
    backend = choose_for(plan, device).backend
    evaluator = Evaluator(model, inputs, *choose_for(plan, device, searching=True)[:2], metric=metric)
    criteria = criteria_for(evaluator, max_error, plan.narrowest)
    refuse_converted(model)
    untuned = plan.edit(overrides=[one for one in plan.overrides if not one.tuned])
    base = calibrated(untuned, inputs, progress.part(0, 0.04))
    base = with_blocks(base, evaluator, criteria, 1, progress.part(0.04, 0.04))[0]
    ranges, extremes = base.ranges, built_in_evaluator(base, inputs)
    held_out = evaluator.on_inputs(holdout, metric) if holdout else None
    if weights := WeightSpace.of(base):
        space: SearchSpace = _from_a_pass(weights, [evaluator, held_out], extremes, criteria, deadline, progress)
    else:
        if extremes:  # The search may not lower the nodes that this keeps in fp32, just as with the user's overrides.
            base = cure_gross_faults(base, extremes, criteria, deadline, progress.part(0.04, 0.04)).plan
        real = sum(some.distinct for some in (inputs, holdout) if some and not some.synthetic)
        # Few samples say too little about the range of an op such as Exp.
        space = SearchSpace(base, well_sampled=not inputs.synthetic and real >= ENOUGH_EXAMPLES)
    if not space.free:
        refuse_converted(model, lowers_more=lowers_something(base))
    unseen = Holdout(space, held_out, criteria)
    # Every narrow weight adds to the error on the built-in inputs, so no cure beforehand holds for all choices.
    gross = Holdout(space, extremes if weights else None, criteria.for_gross_faults())

    def accepts(trial: Trial) -> bool:
        return unseen.accepts(trial) and gross.accepts(trial)

    cautions: tuple[str, ...] = (_ONE_SAMPLE,) if inputs.distinct == 1 and not holdout else ()
    start: Choice | None = None  # Set for a warm start: the nodes that the earlier plan has at their narrowest.
    if warm_start and lowers_something(earlier := plan.edit(ranges=ranges)):
        start = space.narrowest_in(earlier)
        step = progress.part(0.04, 0.04, "Verifying the plan as it is")
        comparison = check(earlier, inputs, criteria.bounds, device=device, metric=metric, progress=step)
        checked = unseen.measure(Candidate.of_plan(earlier)) if comparison.passed else None
        if comparison.passed and (checked is None or checked.passed):
            return still_holds(earlier, comparison, checked, cautions)
    self_error = _self_error(evaluator, progress.part(0.04, 0.08, "Measuring how far fp32 differs from itself"))
    cautions += () if self_error else (_NOT_WHOLE,)

    search = Search(space, evaluator, criteria, deadline.watching(progress), within=start)
    floor = search.evaluate(frozenset(), "Measuring the plan with the least in the low type")
    stopped: StopReason = "finished"
    try:
        search.evaluate(space.start if start is None else start, "Measuring the plan as it is")
        deadline.armed = True
        if search.passing() and space.free:
            search.run()
            found = search.passing()[0]
            if (checked := unseen.check(found.choice)) and not checked.passed:
                # The holdout's load is this many times the inputs', so aim that much lower on the inputs.
                harder = search.load(checked).max() / (search.load(found.comparison).max() or 1)
                search.run(unseen.accepts, 1 / harder if 1 < harder < 100 else 1)
                found = next(filter(unseen.accepts, search.passing()), found)
            if gross.evaluator and not gross.accepts(found):
                step = progress.part(0.95, 0.95, "Fixing the plan on the built-in inputs")
                cure = cure_gross_faults(as_plan(search, found.choice), gross.evaluator, criteria, deadline, step)
                search.evaluate(space.narrowest_in(cure.plan))
                stopped = cure.stopped
            if weights and stopped == "finished":
                deadline.armed = True
                search.survey()
    except OutOfTime:
        stopped = "budget"
    except Cancelled:
        stopped = "cancelled"

    rejected: list[Choice] = []  # They passed in the search, and failed as a finished plan on the chosen device.
    for best in _finalists(search, accepts, floor, backend if stopped == "finished" else None):
        result = as_plan(search, best.choice)
        try:
            comparison = check(result, inputs, criteria.bounds, device=device, metric=metric)
            if comparison.passed or not best.comparison.passed:
                break
        except DeviceError:  # An engine may fail to build for one plan, and not for the next.
            if best is floor or not best.comparison.passed:
                raise
        rejected.append(best.choice)
    checked = unseen.check(best.choice)
    met = bool(comparison.passed and (checked is None or checked.passed))
    stopped_short = (
        stopped != "finished" and not best.choice and bool(space.free) and met and not result.integer_weights
    )
    met &= not stopped_short
    verifications = len({*rejected, best.choice}) + (start is not None)
    tuning = Tuning.of(
        result,
        met=met,
        message="",
        comparison=comparison,
        holdout=checked,
        frontier=tuple(frontier(search, best, unseen, [*rejected, *gross.refused])),
        self_error=self_error,
        evaluations=evaluator.count.evaluations + verifications,
        reused=evaluator.count.reused,
        stopped=stopped,
        warnings=(*result.warnings, *cautions),
        cautions=cautions,
        stopped_short=stopped_short,
        by_size=bool(weights),
    )
    any_failed = bool(rejected or unseen.refused or gross.refused) or len(search.passing()) < len(search.trials)
    return tuning.model_copy(update={"message": conclusion(tuning, len(rejected), len(unseen.refused), any_failed)})


def _from_a_pass(
    space: WeightSpace,
    evaluators: Sequence[Evaluator | None],
    extremes: Evaluator | None,
    criteria: Criteria,
    deadline: Deadline,
    progress: Progress,
) -> WeightSpace:
    """The same search, from a plan that is fixed if it fails even with every free weight one step wider."""
    plan, step = widened(space), progress.part(0.04, 0.04, "Measuring the plan with wider weights")
    for evaluator in filter(None, evaluators):
        found = evaluator.evaluate(Candidate.of_plan(plan), step, forgiving=True)
        if judged(evaluator, found, criteria).passed is False:
            plan = find_fix(plan, evaluator, criteria, deadline, step).plan
    return space.within(cure_gross_faults(plan, extremes, criteria, deadline, step).plan if extremes else plan)


def _finalists(
    search: Search, accepts: Callable[[Trial], bool], floor: Trial, timed_on: Backend | None
) -> Iterator[Trial]:
    """The plans to verify until one passes: the best few, then the most accurate, then the one with the least low."""
    accepted = filter(accepts, search.passing())
    best = list(itertools.islice(accepted, _FINALISTS if timed_on and timed_on.on_gpu else 1))
    if timed_on and len(best) > 1:
        winner = fastest(search.space, search.evaluator, timed_on, best)
        best.sort(key=lambda trial: trial is not winner)
    yield from (trial for trial in best if trial is not floor or trial is best[0])
    if not best or best[0] is not floor:
        others = [trial for trial in accepted if trial is not floor]
        spare = _FINALISTS - len(best)
        yield from others[:spare]
        yield from sorted(others[spare:], key=lambda trial: trial.comparison.error)[:1]
        yield floor


def _self_error(evaluator: Evaluator, progress: Progress) -> dict[str, float]:
    """How far optimised fp32 is from the reference, by output. Empty if the model is too large to load whole."""
    plain = evaluator.on_inputs(evaluator.inputs, evaluator.metric)  # Without the task metrics.
    try:
        found = plain.evaluate(Candidate.of_model(evaluator.model), progress, native=True)
    except TooLarge:
        return {}
    return {name: error.error for name, error in found.outputs.items()}


def fastest(space: SearchSpace, evaluator: Evaluator, backend: Backend, finalists: list[Trial]) -> Trial:
    """The cheapest, unless another is measured to be faster beyond the cheapest one's confidence interval."""
    candidates = [space.candidate(trial.choice) for trial in finalists]
    try:
        found = measure_speed(evaluator.model, candidates, evaluator.inputs, backend, Progress())
        times = [latency for latency in found if isinstance(latency, Latency)]
    except DeviceError:  # The final comparison meets the same fault, and reports it.
        return finalists[0]
    quickest = max(range(len(times)), key=lambda at: times[at].speedup)
    return finalists[quickest if times[quickest].speedup > times[0].interval[1] else 0]
