"""Puts what a search found into plans and words."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from ..evaluate.results import Comparison
from ..plan.plan import Plan
from ..plan.summary import summarise
from ..targets.lowtype import BITS
from ..text import format_count, format_error, format_share, format_size
from .holdout import Holdout
from .results import FrontierPoint, Tuning
from .search import Search, Trial
from .space import Choice
from .weight_space import WeightSpace

_FRONTIER = 12  # About this many points are kept.


def harm_alone(search: Search) -> dict[int, str]:
    """For each node that was measured, a clause on what it does by itself."""
    clauses: dict[int, str] = {}
    narrow = f"in {search.space.narrow}" if isinstance(search.space, WeightSpace) else "low"
    for group, output in search.sensitivity.errors.items():  # Later ones are parts of earlier ones, and say more.
        subject = f"{narrow} by itself " + ("it" if len(group) == 1 else f"its group of {len(group)} nodes")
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
    alone, space = harm_alone(search), search.space
    if isinstance(space, WeightSpace):
        return _with_weights(space, choice, alone)
    assignment = space.assignment(choice)

    def why(index: int) -> str:
        if index in choice:
            return f"The search lowered it: that saves work or Casts, and its range fits {space.base.dtype}"
        if space.costs.change(assignment, [index]) >= 0 and not space.rules.graph.nodes[index].heavy:
            return "The search kept it in fp32: lowering it would cost more in Casts than it saves"
        if index not in alone:
            return "The search kept it in fp32: that was the cheapest plan that it saw pass"
        return f"The search kept it in fp32: {alone[index]}"

    return space.plan(choice, why)


def widened(space: WeightSpace) -> Plan:
    """The plan with every free unit in the wider type."""
    return _with_weights(space, frozenset(), {})


def _with_weights(space: WeightSpace, choice: Choice, alone: Mapping[int, str]) -> Plan:
    def why(first: int) -> str:
        if first in choice:
            return f"Measuring gave its weights {space.narrow}, the narrowest type that met the bound"
        wide = "left its weights in floats" if space.wide == "float" else f"widened its weights to {space.wide}"
        return f"Measuring {wide}: {alone.get(first, f'the plan was over its bound with them in {space.narrow}')}"

    return space.plan(choice, why)


def about_integers(plan: Plan) -> str:
    """Such as "the weights of 120 nodes in int4 and 31 in int8". Empty if it has none."""
    counts = Counter(plan.integer_weights.values())
    if not (types := [dtype for dtype in BITS if counts[dtype]]):
        return ""
    rest = "".join(f" and {counts[dtype]:,} in {dtype}" for dtype in types[1:])
    return f"the weights of {format_count(counts[types[0]], 'node')} in {types[0]}{rest}"


def _times_bound(comparison: Comparison) -> float:
    return comparison.times_bound or 0.0


def _point(plan: Plan, cost: float, own: Comparison, holdout: Comparison | None, rejected: bool) -> FrontierPoint:
    runs = [own, holdout] if holdout else [own]
    passed, worst = not rejected and all(run.passed for run in runs), max(map(_times_bound, runs))
    figures = summarise(plan).model_dump(include={"heavy_low", "size_bytes"})
    figures |= {"headline": own.headline.named}
    return FrontierPoint.of(plan, error=own.error, cost=cost, passed=passed, times_bound=worst, **figures)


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
    heavy = f"{summary.heavy_low} of {summary.heavy} heavy nodes in {plan.dtype}"
    return Tuning.of(
        plan,
        met=True,
        message=f"The plan still holds, with {about_integers(plan) or heavy}, so no search was needed.",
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
        text = f"The search {stop} before it had verified any plan in {plan.narrowest}."
    elif not result.met:
        text = _why_not_met(plan, comparison, result.holdout)
    elif summary.integers:
        text = f"The bound is met in {format_size(summary.size_bytes)}, with {about_integers(plan)}."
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
    forced = [item.selector for item in plan.overrides if not item.tuned and item.may_narrow]
    causes = [f"the overrides {', '.join(map(repr, forced[:5]))}"] * bool(forced)
    causes += ["the low inputs and outputs"] * (plan.dtype in plan.ports.values())
    causes += ["the weights that are stored low"] * bool(plan.low_weights)
    left = min(plan.integer_weights.values(), default=plan.dtype)
    return (
        f"What is left in {left} is there because of {' and '.join(causes)}: drop that, or loosen the bound."
        if causes
        else "Loosen the bound."
    )
