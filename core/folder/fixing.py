"""Fixes a folder that fails its check, one component at a time."""

import math

from ..data.inputs import Inputs
from ..data.roles import is_cache_output
from ..emulate.candidate import Candidate
from ..evaluate.evaluator import Evaluator
from ..evaluate.fusions import verified
from ..evaluate.results import Comparison
from ..metrics.bounds import Bounds, default_bound
from ..metrics.criteria import Criteria
from ..plan.plan import Plan, lowers_something
from ..progress import Progress
from ..runtime.providers import choose_for
from ..search.deadline import Deadline
from ..search.fix import Fix, aimed_share, find_fix
from ..search.mend import Fixer
from ..search.results import StopReason
from ..search.sums import with_blocks
from ..text import format_count
from .check import FolderCheck, checked_alone
from .plan import FolderPlan
from .results import FolderMending

_MOST_ROUNDS = 6
_TO_REJOIN = 3  # A text that differs says nothing of how far off it is, so the error is cut by this factor.


def fix_folder(
    plan: FolderPlan, checker: FolderCheck, deadline: Deadline, progress: Progress
) -> tuple[FolderPlan, FolderMending]:
    """The plan that passes, or else the last that was tried. A replayed plan is only checked."""
    start, stopped, notes = plan, list[StopReason](), list[str]()
    for name in () if plan.replayed else checked_alone(plan.folder):
        own = plan.plans[name]
        fixer = Fixer(own, checker.inputs.of(name), checker.bounds_of(name), checker.device)
        result = fixer.fix(own, deadline, progress.part(0, 0.1))
        checker.known |= {(name, own.digest): result.before, (name, result.plan.digest): result.comparison}
        plan = plan.with_plans({name: result.plan}) if result.is_changed else plan
        notes += [f"{name}: {result.message}"] * result.is_changed
        stopped.append(result.stopped)
    before = found = checker.run(plan.plans, progress.part(0.1, 0.6))
    for _ in range(0 if plan.replayed else _MOST_ROUNDS):
        if found.passed is not False or not found.deciding_run.is_end_to_end or {*stopped} - {"finished"}:
            break
        step = progress.part(0.6, 0.95)
        name, inputs = checker.failing_component(found, plan.plans, step)
        fix = _fix_component(plan.plans[name], inputs, found.deciding, deadline, step)
        stopped.append(fix.stopped)
        if (fixed := plan.with_plans({name: fix.plan})).digest == plan.digest:
            break
        notes.append(_about_fix(name, plan.plans[name], fix))
        plan, found = fixed, checker.run(fixed.plans, Progress() if fix.stopped == "cancelled" else step)
    found = found if "cancelled" in stopped else checker.traced(found, plan.plans, progress.part(0.95, 1))
    lead = [f"Before: {before.deciding.failure}"] * (before.passed is False and before is not found)
    last = found.failure or f"It {'now ' * bool(notes)}passes. {found.deciding.headline.sentence}"
    gained = {
        name: [one for one in own.overrides if one not in start.plans[name].overrides]
        for name, own in plan.plans.items()
    }
    return plan, FolderMending(
        plan_json=plan.to_json(),
        met=found.passed is not False,
        is_changed=plan.digest != start.digest,
        message=" ".join([*lead, *notes, last]),
        before=before,
        comparison=found,
        changes={name: tuple(some) for name, some in gained.items() if some},
        stopped=next((why for why in stopped if why != "finished"), "finished"),
    )


def _excess(failed: Comparison) -> float:
    """By what factor the rounding error must shrink for the end-to-end run to pass."""
    over = (
        check for one in failed.outputs.values() if one.passed is False for check in one.all_checks if not check.passed
    )
    return max(
        (min(check.severity, _TO_REJOIN) if check.name or not check.bound else check.severity for check in over),
        default=1.0,
    )


def _fix_component(plan: Plan, inputs: Inputs, failed: Comparison, deadline: Deadline, progress: Progress) -> Fix:
    """Cuts the error of what the component passes on, by as much as the whole is over its bound."""
    if failed.wrong_fusions:
        return Fix(verified(plan, inputs, progress))
    backend, target, _ = choose_for(plan, failed.device, searching=True)
    evaluator, failed = Evaluator(plan.model, inputs, backend, target), failed.decided_by
    own = evaluator.evaluate(Candidate.of_plan(plan), progress.part(0, 0.05), forgiving=True).outputs
    gross, excess = default_bound(plan.dtype, synthetic=True), _excess(failed)
    excess = excess if math.isfinite(excess) else _TO_REJOIN
    limits = {name: min(one.error / excess, gross) for name, one in own.items()}
    bounds = Bounds(
        outputs={
            name: None if is_cache_output(name) and own[name].error < math.inf else limit
            for name, limit in limits.items()
        }
    )
    # As for made-up inputs, the other figures need only be free of gross faults: the end-to-end run judges them.
    criteria = Criteria(bounds, plan.dtype, made_up=True)
    plan, is_enough = with_blocks(plan, evaluator, criteria, aimed_share(inputs), progress.part(0.05, 0.1))
    return Fix(plan) if is_enough else find_fix(plan, evaluator, criteria, deadline, progress.part(0.1, 1))


def _about_fix(name: str, old: Plan, fix: Fix) -> str:
    if not lowers_something(fix.plan):
        return f"All of {name} stays in fp32."
    raised = sum(bool(was and now and was.weights != now.weights) for was, now in old.diff(fix.plan).values())
    if not fix.changes:
        return (
            f"{name} has shorter sums."
            if fix.plan.options.longest_sum < old.options.longest_sum
            else f"{name} has fewer fusions."
        )
    first = fix.changes[0].selector.removeprefix("id:")
    return f"{name} keeps {format_count(raised or len(fix.changes), 'more node')} in fp32, from '{first}'."
