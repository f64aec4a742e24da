"""Searches for the fewest nodes to keep in fp32, so that a plan passes on one set of inputs with a margin.

It is the search of `tune`, but starts from the current plan and only moves nodes, with their weights, to fp32. Heavy
nodes cost the most to move. With n examples it aims at n / (n + 1) of the bound, and at 4/5 at most. If the result
misses its aim on the samples that were held back, a second search learns from all, and aims lower.
"""

import itertools
import math
from typing import NamedTuple

from ..data.inputs import Inputs, some_samples
from ..emulate.candidate import Candidate
from ..errors import Cancelled
from ..evaluate.compare import judged
from ..evaluate.evaluator import Evaluator
from ..evaluate.results import ENOUGH_EXAMPLES, SAFE_SHARE, Comparison
from ..metrics.criteria import Criteria
from ..plan.overrides import Override
from ..plan.plan import Plan, low_nodes
from ..plan.summary import summarise
from ..progress import Progress
from .deadline import Deadline, OutOfTime
from .fix_space import FixSpace
from .groups import make_groups
from .outcome import as_plan, harm_alone, widened
from .results import StopReason
from .search import Search, Trial
from .space import Choice
from .weight_space import WeightSpace

_HELD_BACK = 4  # Where there are enough samples, the search does not learn from one in this many.
_LEAST_SHARE = 1 / 2  # A fix never aims at less than this share of its bound.
_NEAR_THE_FLOOR = 1.5  # If no plan meets the bound, accept one within this factor of the lowest possible error.


class Fix(NamedTuple):
    plan: Plan
    changes: tuple[Override, ...] = ()  # Those that the plan gained.
    stopped: StopReason = "finished"


def aimed_share(inputs: Inputs) -> float:
    """Of the bounds: n / (n + 1) for n examples, up to `SAFE_SHARE`."""
    return max(_LEAST_SHARE, min(inputs.examples / (inputs.examples + 1), SAFE_SHARE))


def cure_gross_faults(
    plan: Plan, evaluator: Evaluator, criteria: Criteria, deadline: Deadline, progress: Progress
) -> Fix:
    """For an evaluator of made-up inputs. The plan changes only if it has a NaN or a gross error on them."""
    found, gross = evaluator.evaluate(Candidate.of_plan(plan), progress.part(0, 0.05)), criteria.for_gross_faults()
    if judged(evaluator, found, gross).passed is not False:
        return Fix(plan)
    return find_fix(plan, evaluator, gross, deadline, progress)


def find_fix(plan: Plan, evaluator: Evaluator, criteria: Criteria, deadline: Deadline, progress: Progress) -> Fix:
    """The plan with the changes that meet `criteria`, or that come closest. It has none if none helps.

    A search stops as soon as it passes on the samples that it learns from, and the next input may then fail. So it
    aims at `aimed_share`, and holds samples back if there are enough.
    """
    share = aimed_share(evaluator.inputs)
    learning, held_back = _split(evaluator, criteria)
    if held_back:
        fix = _fix_within(share, plan, learning, criteria, deadline, progress)
        found = held_back.evaluate(Candidate.of_plan(fix.plan), Progress(), forgiving=True)
        unseen = judged(held_back, found, criteria)
        if fix.stopped == "cancelled" or (unseen.passed and (unseen.share_used <= share or fix.stopped == "budget")):
            return fix
        # The cause may lie in a sample that was held back, so the next search learns from all. If a fix did not carry
        # over to those samples, it also aims lower by as much as that one missed.
        if fix.changes and unseen.share_used > share:
            share = max(_LEAST_SHARE, share * share / unseen.share_used)
    return _fix_within(share, plan, evaluator, criteria, deadline, progress)


def _fix_within(
    share: float, plan: Plan, evaluator: Evaluator, criteria: Criteria, deadline: Deadline, progress: Progress
) -> Fix:
    """One search, for a plan within `share` of its bounds. If only fp32 meets that, it aims at the full bounds."""
    if weights := WeightSpace.of(plan):
        return _fix_weights(share, weights, evaluator, criteria, deadline, progress)
    space = FixSpace(plan)
    search = Search(space, evaluator, criteria, deadline.watching(progress))
    start = search.evaluate(space.start, "Measuring the plan as it is")
    floor = search.evaluate(frozenset(), "Measuring the plan with the least in the low type")
    if not floor.comparison.passed:
        least, most = (math.sqrt(search.load(one.comparison).max()) for one in (floor, start))
        if not least * _NEAR_THE_FLOOR < most:
            return Fix(plan)
        search.loosen(least * _NEAR_THE_FLOOR)
        share = 1
    stopped = _run(search, share, deadline)
    best = _best_within(search, share) or _best_within(search, 1) or floor
    if stopped == "finished" and (safer := _without_second_causes(search, best)).choice:
        best = safer
    return Fix(*_explained(search, space, best.choice), stopped)


def _fix_weights(
    share: float, space: WeightSpace, evaluator: Evaluator, criteria: Criteria, deadline: Deadline, progress: Progress
) -> Fix:
    """Widens the fewest bytes of integer weights. If one step wider is not enough for all, that is fixed first."""

    def measured(plan: Plan) -> Comparison:
        step = progress.part(0.08, 0.08, "Measuring the plan with wider weights")
        return judged(evaluator, evaluator.evaluate(Candidate.of_plan(plan), step, forgiving=True), criteria)

    def is_within(run: Comparison) -> bool:
        return bool(run.passed) and run.share_used <= share

    start, wider = space.base, Fix(widened(space))
    if is_within(measured(start)):
        return Fix(start)
    if not is_within(measured(wider.plan)):
        wider = _fix_within(share, wider.plan, evaluator, criteria, deadline, progress)
    plan, stopped, space = wider.plan, wider.stopped, space.within(wider.plan)
    if stopped == "finished" and space.free and measured(plan).passed:
        search = Search(space, evaluator, criteria, deadline.watching(progress))
        floor = search.evaluate(frozenset())
        stopped = _run(search, share, deadline)
        plan = as_plan(search, (_best_within(search, share) or _best_within(search, 1) or floor).choice)
    return Fix(plan, tuple(new for new in plan.overrides if new not in start.overrides), stopped)


def _split(evaluator: Evaluator, criteria: Criteria) -> tuple[Evaluator, Evaluator | None]:
    """Evaluators of the samples to learn from, and of those to hold back.

    A decode step stays with its prompt. A verdict such as (accuracy) is a share of all samples, so it cannot be split.
    """
    inputs = evaluator.inputs
    owners = list(itertools.accumulate(int(rows > 0) for rows in inputs.rows))
    if inputs.synthetic or criteria.task_metrics or owners[-1] < ENOUGH_EXAMPLES:
        return evaluator, None
    parts = ([at for at, owner in enumerate(owners) if (owner % _HELD_BACK == 0) == held] for held in (False, True))
    learning, held_back = (evaluator.on_inputs(some_samples(inputs, part)) for part in parts)
    return learning, held_back


def _best_within(search: Search, share: float) -> Trial | None:
    """The cheapest trial that leaves something low, and uses at most that share of the bounds."""
    return next((trial for trial in search.passing() if trial.choice and trial.comparison.share_used <= share), None)


def _run(search: Search, share: float, deadline: Deadline) -> StopReason:
    def aim_at(most: float) -> None:
        if search.trials[frozenset()].comparison.share_used <= most:
            search.run(lambda trial: trial.comparison.share_used <= most, most**2)

    deadline.armed = True
    try:
        aim_at(share)
        if share < 1 and not _best_within(search, share):
            aim_at(1)
    except Cancelled:
        if not _best_within(search, 1):
            raise
        return "cancelled"
    except OutOfTime:
        deadline.armed = False
        for choice in _quick_guesses(search):
            if _best_within(search, 1):
                break
            search.evaluate(choice)
        return "budget"
    finally:
        deadline.armed = False
    return "finished"


def _without_second_causes(search: Search, best: Trial) -> Trial:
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
    if isinstance(space, WeightSpace):
        return [search.harmless()]
    layers = make_groups(space.rules.wiring, space.free)

    def part(start: float, end: float) -> Choice:
        return frozenset().union(*layers[int(start * len(layers)) : int(end * len(layers))])

    nodes, is_table = space.rules.graph.nodes, space.rules.wiring.is_embedding
    heavy = frozenset(index for index in space.free if nodes[index].heavy or is_table(nodes[index]))
    guesses = [part(0, 1 / 2), part(1 / 2, 1), heavy, part(1 / 4, 1 / 2), part(1 / 2, 3 / 4), part(3 / 4, 7 / 8)]

    def cost(choice: Choice) -> tuple[float, int]:
        summary = summarise(space.plan(choice, lambda _: ""))
        return summary.cost if summary.nodes_low else math.inf, summary.size_bytes

    return sorted(filter(None, (*guesses, search.harmless())), key=cost)


def _explained(search: Search, space: FixSpace, choice: Choice) -> tuple[Plan, tuple[Override, ...]]:
    """The plan, and the overrides that it gained. A `follow` node that goes to fp32 by itself gets none."""
    harm, raised = harm_alone(search), space.free - choice

    def why(index: int) -> str:
        kept = "it" if index in low_nodes(space.base) else "its weights"
        return f"Measuring kept {kept} in fp32: {harm.get(index, 'the plan was over its bound with it low')}"

    follow = (index for index in raised if space.rules.defaults[index].colour == "follow")
    implied = {index for index in follow if not raised.isdisjoint(space.rules.wiring.producers(index))}
    whole, few = space.overrides(raised, why), space.overrides(raised - implied, why)
    plan, shorter = space.with_overrides(whole), space.with_overrides(few)
    return (shorter, tuple(few)) if shorter.digest == plan.digest else (plan, tuple(whole))
