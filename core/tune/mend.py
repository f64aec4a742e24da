"""Fixes a plan that is over its error bound, by keeping as few more nodes as possible in fp32."""

import math

from ..errors import Cancelled
from ..measure.bounds import Bounds, MaxError
from ..measure.candidate import Candidate
from ..measure.compare import bounds_for, format_worst_error, judged
from ..measure.evaluator import Evaluator
from ..measure.inputs import Inputs
from ..measure.ranges import measure_ranges
from ..measure.results import Comparison
from ..measure.venues import choose_for
from ..plan.converted import refuse_converted
from ..plan.overrides import Override
from ..plan.plan import Plan, low_nodes, lowers_something
from ..plan.summary import summarise
from ..progress import Progress
from ..text import format_count
from .changes import Changes
from .deadline import Deadline, OutOfTime
from .groups import make_groups
from .outcome import harm_alone, unmovable
from .results import Mending, Stop
from .search import Search, Trial
from .space import Choice

DEFAULT_BOUND, DEFAULT_BUDGET = 1e-2, 300.0
_NEAR_THE_FLOOR = 1.5  # If no plan meets the bound, accept one within this factor of the lowest possible error.


def mend(
    plan: Plan,
    inputs: Inputs,
    max_error: MaxError = None,
    *,
    device: str = "auto",
    budget: float | None = None,
    progress: Progress | None = None,
) -> Mending:
    """Measure `plan`, and if it is over its bound, fix it by keeping more nodes in fp32.

    The bound is 1e-2 unless `max_error` gives one, and a ruined row fails it too. The user's overrides, and a replayed
    plan, are never changed.

    `budget` seconds after the call (300 by default), or on `progress.cancel()`, the search ends with the best plan that
    has passed. The call can take longer: the ranges, the first two evaluations and the final one always finish. If only
    the all-fp32 plan has passed by then, the budget's end still tries up to seven fallback plans, and cancelling raises
    `Cancelled`.
    """
    progress, model = progress or Progress(), plan.model
    deadline = Deadline(DEFAULT_BUDGET if budget is None else budget)
    refuse_converted(model, lowers_more=lowers_something(plan))
    backend, target, notes = choose_for(plan, device, searching=True)
    evaluator = Evaluator(model, inputs, backend, target)
    bounds = bounds_for(evaluator, max_error)
    if not plan.replayed and not inputs.synthetic and not (plan.ranges and plan.ranges.are_evidence):
        plan = plan.edit(ranges=measure_ranges(model, inputs, progress.part(0, 0.04)))
    found = evaluator.evaluate(Candidate.of_plan(plan), progress.part(0.04, 0.08), detailed=True)
    if not bounds.given:  # Without a bound from the user, ignore the outputs that are empty or all NaN even in fp32.
        blank = {name: None for name, error in found.outputs.items() if error.nothing_compared}
        bounds = Bounds(default=DEFAULT_BOUND, outputs=blank | bounds.outputs)
    before = judged(evaluator, found, bounds, list(notes), rows=True)

    def unchanged(message: str) -> Mending:
        result = {"plan_json": plan.to_json(), "before": before, "comparison": before, **vars(evaluator.count)}
        return Mending.model_validate({"met": before.passed is not False, "message": message, **result})

    if before.passed is not False:
        return unchanged("The plan is within the bound as it is.")
    if plan.replayed:
        return unchanged(f"{before.failure} A locked plan is replayed as it is, so nothing was changed.")
    if not evaluator.inputs.distinct or before.no_figure == "nothing compared":
        return unchanged(f"{before.failure} No plan can change that.")

    space = Changes(plan)
    search = Search(space, evaluator, bounds, deadline.watching(progress), rows=True)
    search.trials[space.start] = Trial(space.start, before, space.cost(space.start), found.worst_samples)
    floor = search.evaluate(frozenset(), "Measuring the plan with the least in the low type")
    if not floor.comparison.passed:
        least, start = (math.sqrt(search.load(one).max()) for one in (floor.comparison, before))
        if not least * _NEAR_THE_FLOOR < start:
            return unchanged(f"{before.failure} {unmovable(plan)}")
        search = search.loosened(least * _NEAR_THE_FLOOR)
    stopped = _run(search, deadline)

    best = next(iter(search.passing()), floor)
    if stopped == "finished":
        best = _with_margin(search, best)
    fixed, changes = _explained(search, space, best.choice)
    found = evaluator.evaluate(space.candidate(best.choice), Progress(), forgiving=True, detailed=True)
    comparison = judged(evaluator, found, bounds, list(notes), rows=True)
    return Mending(
        met=bool(comparison.passed),
        message=_message(plan, fixed, before, comparison, stopped),
        plan_json=fixed.to_json(),
        before=before,
        comparison=comparison,
        changes=changes,
        only_in_fp32=not lowers_something(fixed),
        evaluations=evaluator.count.evaluations,
        reused=evaluator.count.reused,
        stopped=stopped,
    )


def _run(search: Search, deadline: Deadline) -> Stop:
    deadline.armed = True
    try:
        search.run()
        deadline.armed = False
    except Cancelled:
        if not any(trial.choice for trial in search.passing()):
            raise
        return "cancelled"
    except OutOfTime:
        deadline.armed = False
        if not any(trial.choice for trial in search.passing()):
            next((choice for choice in _quick_guesses(search) if search.evaluate(choice).comparison.passed), None)
        return "budget"
    return "finished"


def _with_margin(search: Search, best: Trial) -> Trial:
    """Also keeps in fp32 any group of cheap ops that makes most of the remaining error.

    A plan may only just pass with such a second cause left in, and lowering cheap ops saves too little for that risk.
    """
    loads, nodes = search.sensitivity.loads, search.space.rules.graph.nodes
    light = (group for group in loads if not any(nodes[index].heavy for index in group))
    for group in sorted(light, key=lambda group: (-loads[group].max(), len(group))):
        load = search.load(best.comparison).max()  # The square of the error over its bound.
        if load < 1 / 4 or loads[group].max() < load / 2:
            break
        if best.choice.issuperset(group):
            trial = search.evaluate(best.choice.difference(group))
            best = trial if trial.comparison.passed and search.load(trial.comparison).max() < load / 4 else best
    return best


def _quick_guesses(search: Search) -> list[Choice]:
    """Fallback plans for a search that ran out of time: a few that lower large parts, the cheapest first."""
    space = search.space
    layers = make_groups(space.rules.wiring, space.free)

    def part(start: float, end: float) -> Choice:
        return frozenset(
            index for layer in layers[int(start * len(layers)) : int(end * len(layers))] for index in layer
        )

    nodes, is_table = space.rules.graph.nodes, space.rules.wiring.is_embedding
    heavy = frozenset(index for index in space.free if nodes[index].heavy or is_table(nodes[index]))
    guesses = [part(0, 1 / 2), part(1 / 2, 1), heavy, part(1 / 4, 1 / 2), part(1 / 2, 3 / 4), part(3 / 4, 7 / 8)]

    def cost(choice: Choice) -> tuple[float, int]:
        summary = summarise(space.plan(choice, lambda _: ""))
        return summary.cost if summary.nodes_low else math.inf, summary.size_bytes

    return sorted(filter(None, (*guesses, search.harmless())), key=cost)


def _explained(search: Search, space: Changes, choice: Choice) -> tuple[Plan, tuple[Override, ...]]:
    """The plan, and the overrides that it gained. A `follow` node that goes to fp32 by itself gets none."""
    harm, raised = harm_alone(search), space.free - choice

    def why(index: int) -> str:
        kept = "it" if index in low_nodes(space.base) else "its weights"
        return f"Measuring kept {kept} in fp32: {harm.get(index, 'the plan was over its bound with it low')}"

    whole = space.overrides(raised, why)
    follow = {index for index in raised if space.rules.defaults[index].colour == "follow"}
    few = space.overrides(raised - {at for at in follow if not raised.isdisjoint(space.rules.wiring.writers(at))}, why)
    plan, shorter = space.with_overrides(whole), space.with_overrides(few)
    return (shorter, tuple(few)) if shorter.digest == plan.digest else (plan, tuple(whole))


def _message(old: Plan, new: Plan, before: Comparison, after: Comparison, stopped: Stop) -> str:
    was, now = summarise(old), summarise(new)
    nodes, weights = was.nodes_low - now.nodes_low, len({*old.low_weights} - {*new.low_weights})
    counts = ((nodes, "node"), (weights, "weight"))
    kept = " and ".join(format_count(count, f"more {noun}") for count, noun in counts if count > 0)
    size = format_worst_error(after) if math.isfinite(after.error) else "not finite"
    text = f"Before: {before.failure} With {kept or 'other nodes'} in fp32, the error is {size}"
    text += f", and {now.heavy_low} of {now.heavy} heavy nodes are low." if now.heavy and new.computes_low else "."
    if after.passed and not lowers_something(new):
        text = f"{before.failure} Of the plans that were tried, only the one with everything in fp32 meets it."
    if not after.passed:
        text += f" That is about the closest plan, and still fails. {unmovable(new)}"
    if stopped != "finished":
        text += f" The search {'ran out of time' if stopped == 'budget' else 'was stopped'}, so fewer changes may do."
    return text
