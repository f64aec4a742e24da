"""Puts what a search found into plans and words."""

import math
from collections.abc import Collection, Iterator

from ..evaluate.results import Comparison
from ..plan.plan import Plan
from ..plan.summary import summarise
from ..text import format_error, format_share
from .holdout import Holdout
from .results import FrontierPoint, Tuning
from .search import Search, Trial
from .space import Choice

_FRONTIER = 12  # About this many points are kept.


def harm_alone(search: Search) -> dict[int, str]:
    """For each node that was measured, a clause on what it does by itself."""
    clauses: dict[int, str] = {}
    for group, output in search.sensitivity.errors.items():  # Later ones are parts of earlier ones, and say more.
        subject = "low by itself it" if len(group) == 1 else f"low by itself its group of {len(group)} nodes"
        if math.isinf(output.error):
            harm = "breaks an output"
        elif (check := output.deciding) is None or check.figure == "error":
            harm = f"gives an error of {format_error(output.error)}"
        elif check.figure == "row":
            harm = f"puts a row {format_share(check.value)} off"
        else:
            harm = f"makes the {check.title} {format_error(check.value)}"
        clauses |= dict.fromkeys(group, f"{subject} {harm}")
    return clauses


def as_plan(search: Search, choice: Choice) -> Plan:
    alone = harm_alone(search)
    space, assignment = search.space, search.space.assignment(choice)

    def why(index: int) -> str:
        if index in choice:
            return f"The search lowered it: that saves work or Casts, and its range fits {space.base.dtype}"
        if space.costs.change(assignment, [index]) >= 0 and not space.rules.graph.nodes[index].heavy:
            return "The search kept it in fp32: lowering it would cost more in Casts than it saves"
        if index not in alone:
            return "The search kept it in fp32: that was the cheapest plan that it saw pass"
        return f"The search kept it in fp32: {alone[index]}"

    return space.plan(choice, why)


def _times_bound(comparison: Comparison) -> float:
    return comparison.times_bound or 0.0


def _point(plan: Plan, cost: float, own: Comparison, holdout: Comparison | None, rejected: bool) -> FrontierPoint:
    runs = [own, holdout] if holdout else [own]
    passed, worst = not rejected and all(run.passed for run in runs), max(map(_times_bound, runs))
    heavy_low = summarise(plan).heavy_low
    return FrontierPoint.of(plan, error=own.error, cost=cost, heavy_low=heavy_low, passed=passed, times_bound=worst)


def frontier(search: Search, best: Trial, unseen: Holdout, rejected: Collection[Choice]) -> Iterator[FrontierPoint]:
    """The plans that no other beat in both cost and error, where each output's error counts relative to its bound."""
    front: list[Trial] = []
    for trial in sorted(search.trials.values(), key=lambda trial: (trial.cost, _times_bound(trial.comparison))):
        least = _times_bound(front[-1].comparison) if front else math.inf
        if trial is best or _times_bound(trial.comparison) < least:
            front.append(trial)
    stride = -(-len(front) // _FRONTIER) or 1
    for at, trial in enumerate(front):
        if at % stride == 0 or trial is best or trial is front[-1]:
            plan, checked = as_plan(search, trial.choice), unseen.results.get(trial.choice)
            yield _point(plan, trial.cost, trial.comparison, checked, trial.choice in rejected)


def still_holds(plan: Plan, comparison: Comparison, holdout: Comparison | None, cautions: tuple[str, ...]) -> Tuning:
    """The result of a warm start that needed no search."""
    summary = summarise(plan)
    return Tuning.of(
        plan,
        met=True,
        message=f"The plan still holds, with {summary.heavy_low} of {summary.heavy} heavy nodes in {plan.dtype}, "
        "so no search was needed.",
        comparison=comparison,
        holdout=holdout,
        frontier=(_point(plan, summary.cost, comparison, holdout, rejected=False),),
        self_error={},
        evaluations=1 + (holdout is not None),
        stopped="finished",
        warnings=(*plan.warnings, *cautions),
        cautions=cautions,
    )


def conclusion(result: Tuning, rejected: int, refused: int, any_failed: bool) -> str:
    """The message for `result`.

    `rejected` plans passed in the search and then failed their final verification. `refused` ones passed on the inputs
    and failed on the holdout. `any_failed` says whether a plan was turned down for its error, and not just its cost.
    """
    plan, comparison, summary = result.plan, result.comparison, summarise(result.plan)
    stop = "ran out of time" if result.stopped == "budget" else "was stopped"
    if result.stopped_short:
        text = f"The search {stop} before it had verified any plan in {plan.dtype}."
    elif not result.met:
        text = _why_not_met(plan, comparison, result.holdout)
    elif summary.nodes_low:
        text = f"The bound is met with {summary.heavy_low} of {summary.heavy} heavy nodes in {plan.dtype}."
    elif not plan.computes_low:
        text = f"The bound is met, with {len(plan.low_weights):,} weights stored in {plan.dtype}."
    elif not any_failed:
        text = f"The bound is met with every node in fp32: by estimate, no plan in {plan.dtype} costs less."
    else:
        text = f"The bound is met, but only with every node in fp32: no cheaper plan in {plan.dtype} was close enough."
    if rejected:
        text += f" Of the plans that passed in the search, {rejected} failed the final verification"
        text += f" ({comparison.source}), so the two measurements disagree."
    if result.met and refused:
        text += f" The holdout failed {refused} of the plans that the inputs passed,"
        text += " so it took part in the choice."
    for name, error in result.self_error.items():
        if (bound := comparison.outputs[name].bound) is not None and error > bound:
            text += f" fp32 differs from itself by {format_error(error, bound)} on '{name}' between sessions,"
            text += " which is more than the bound."
            text += " TF32, which is on as it is when deployed, does that." * ("tf32" in comparison.environment)
    if result.stopped != "finished" and not result.stopped_short:
        text += f" The search {stop}, so a cheaper plan may exist."
    return text


def _why_not_met(plan: Plan, comparison: Comparison, holdout: Comparison | None) -> str:
    """`plan` is the one with the least in the low type: the search gives up only once that one has failed."""
    failed, where = (comparison, "") if not comparison.passed or not holdout else (holdout, " on the holdout")
    assert failed.deciding, "it failed, so an output has a verdict"
    name, output = failed.deciding
    if output.nothing_compared:
        return f"The bound cannot be checked: in fp32 itself, '{name}' is {output.blank}{where}. Use other inputs."
    lead = f"The bound cannot be met{where}, even with all that the search may change in fp32."
    return f"{lead} {failed.headline.sentence} {unmovable(plan)}"


def unmovable(plan: Plan) -> str:
    """Names the user's own choices that stop a plan from meeting its bound, with the remedy."""
    forced = [item.selector for item in plan.overrides if not item.tuned and item.colour != "never"]
    causes = [f"the overrides {', '.join(map(repr, forced[:5]))}"] * bool(forced)
    causes += ["the low inputs and outputs"] * (plan.dtype in plan.ports.values())
    causes += ["the weights that are stored low"] * bool(plan.low_weights)
    return (
        f"What is left in {plan.dtype} is there because of {' and '.join(causes)}: drop that, or loosen the bound."
        if causes
        else "Loosen the bound."
    )
