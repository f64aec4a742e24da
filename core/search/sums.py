"""Chooses how many layers are summed in blocks. That costs less than keeping them in fp32, so a fix tries it first."""

from dataclasses import replace

from ..emulate.candidate import Candidate
from ..evaluate.compare import judged
from ..evaluate.evaluator import Evaluator
from ..evaluate.results import Comparison
from ..metrics.criteria import Criteria
from ..passes.blocks import SHORTEST, block_counts
from ..plan.plan import Plan, assignment_of, rules_of
from ..progress import Progress

_MADE_UP_FACTOR = 2  # The built-in inputs are extreme, and give about this many times the error of real ones.
_LEAST_SAVING = 0.05  # Of fp32's cost. A plan that is no faster still halves the file.


def longest_sums(plan: Plan) -> list[int]:
    """The values of that option to choose from, the highest first. Empty if no layer could be summed in blocks."""
    rules = rules_of(plan)
    if not rules.source.derived(block_counts, rules.target, SHORTEST):
        return []
    return sorted({plan.options.longest_sum, *(SHORTEST << doublings for doublings in range(6))}, reverse=True)


def _for_blocks(criteria: Criteria) -> Criteria:
    """Blocks lose no accuracy, so made-up inputs may ask for them short of a gross fault."""
    factor = 1 if criteria.bounds.given else _MADE_UP_FACTOR
    return replace(criteria, made_up=False, slack=criteria.slack * factor) if criteria.made_up else criteria


def may_need_blocks(plan: Plan, run: Comparison, criteria: Criteria) -> bool:
    """Whether `with_blocks` could change the plan, given a `run` of it on made-up inputs."""
    own = run.model_copy(update={"on_built_in": None})
    return bool(longest_sums(plan)) and not own.by(_for_blocks(criteria)).passed


def with_blocks(
    plan: Plan, evaluator: Evaluator, criteria: Criteria, share: float, progress: Progress
) -> tuple[Plan, bool]:
    """The plan with the `longest_sum` that should be cheapest within `share` of its bounds, and whether it is."""
    if not (shorter := [count for count in longest_sums(plan) if count < plan.options.longest_sum]):
        return plan, False
    criteria = _for_blocks(criteria)
    # By digest: the share of fp32's cost that is saved once a search has made up the rest, and the plan.
    trials: dict[str, tuple[float, Plan]] = {}
    for count in (plan.options.longest_sum, *shorter):
        if (one := plan.edit(longest_sum=count)).digest in trials:
            continue
        saving = max(1 - rules_of(one).cost(assignment_of(one)), _LEAST_SAVING)
        if any(saving <= other for other, _ in trials.values()):
            break
        step = progress.part(0, 1, f"Measuring the plan with sums of up to {count:,} terms")
        run = judged(evaluator, evaluator.evaluate(Candidate.of_plan(one), step, forgiving=True), criteria)
        if run.passed and run.share_used <= share:
            return one, True
        stays_low = (share / max(run.share_used, share)) ** 2  # The layers' errors add up in squares.
        trials[one.digest] = saving * stays_low, one
    return max(trials.values(), key=lambda trial: trial[0])[1], False
