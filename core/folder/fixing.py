"""Fixes a folder that fails its check, one component at a time."""

import math

from ..data.inputs import Inputs, some_samples
from ..data.roles import is_cache_output
from ..emulate.candidate import Candidate
from ..evaluate.evaluator import Evaluator
from ..evaluate.fusions import verified
from ..evaluate.results import ENOUGH_EXAMPLES, Comparison
from ..metrics.bounds import KL, SHARES, Bounds, default_bound
from ..metrics.criteria import Criteria
from ..metrics.figures import OutputError
from ..model.graph import CONTROL_FLOW
from ..plan.plan import Plan, lowers_something
from ..progress import Progress
from ..runtime.providers import choose_for
from ..search.deadline import Deadline
from ..search.fix import Fix, aimed_share, find_fix
from ..search.mend import Fixer
from ..search.outcome import about_integers, unmovable
from ..search.results import StopReason
from ..search.sums import with_blocks
from ..text import format_count, format_share
from .check import FolderCheck, checked_alone
from .plan import FolderPlan
from .results import FolderComparison, FolderMending
from .tracing import failing_component, traced

_MOST_ROUNDS = 6
_TO_REJOIN = 2  # A text that differs says nothing of how far off it is, so the error is cut by this factor.


def fix_folder(
    start: FolderPlan, checker: FolderCheck, deadline: Deadline, progress: Progress
) -> tuple[FolderPlan, FolderMending]:
    """The plan that passes, or else the last that was tried."""
    plan, stopped, done, obstacle = start, list[StopReason](), list[str](), ""
    for name in checked_alone(checker.folder):
        own = plan.plans[name]
        fixer = Fixer(own, checker.inputs.of(name), checker.bounds_of(name), checker.device)
        result = fixer.fix(own, deadline, progress.part(0, 0.1))
        checker.known |= {(name, own.digest): result.before, (name, result.plan.digest): result.comparison}
        plan = plan.with_plans({name: result.plan}) if result.is_changed else plan
        done += [f"{name}: {result.message}"] * result.is_changed
        obstacle = obstacle or unmovable(result.plan) * (not result.met)
        stopped.append(result.stopped)
    before = found = checker.run(plan.plans, Progress() if "cancelled" in stopped else progress.part(0.1, 0.6))
    for _ in range(_MOST_ROUNDS):
        fails, wants_margin = found.passed is False, found is before and _is_narrow(found, checker)
        if not (fails or wants_margin) or not found.deciding_run.is_end_to_end or {*stopped} - {"finished"}:
            break
        step = progress.part(0.6, 0.95)
        name, inputs = failing_component(checker, found, plan.plans, step)
        fix = _fix_component(plan.plans[name], inputs, found.deciding, deadline, step)
        stopped.append(fix.stopped)
        obstacle = unmovable(fix.plan)
        if (fixed := plan.with_plans({name: fix.plan})).digest == plan.digest:
            break
        after = checker.run(fixed.plans, Progress() if fix.stopped == "cancelled" else step)
        if not fails and not (after.passed and lowers_something(fix.plan)):  # A narrow pass is better than that.
            break
        narrow = f"It used {format_share(found.deciding.share_used)} of its bound, on few examples."
        done += [f"Before: {found.deciding.failure or narrow}"] * (found is before)
        done.append(_about(name, plan.plans[name], fix))
        plan, found = fixed, after
    found = found if "cancelled" in stopped else traced(checker, found, plan.plans, progress.part(0.95, 1))
    passes = f"It {'now ' * bool(done)}passes. {found.deciding.headline_after(before.deciding).sentence}"
    gained = {
        name: [new for new in own.overrides if new not in start.plans[name].overrides]
        for name, own in plan.plans.items()
    }
    return plan, FolderMending(
        plan_json=plan.to_json(),
        met=found.passed is not False,
        is_changed=plan.digest != start.digest,
        message=" ".join(
            [*done, f"{'Still: ' * bool(done)}{found.failure} {obstacle}" if found.failure else passes]
        ).strip(),
        before=before,
        comparison=found,
        changes={name: tuple(some) for name, some in gained.items() if some},
        stopped=next((why for why in stopped if why != "finished"), "finished"),
    )


def _is_narrow(found: FolderComparison, checker: FolderCheck) -> bool:
    """Whether it passes on few real examples, with less of a margin than a fix would aim at.

    One changed token changes all the text after it, so this asks for more than a single model's check does.
    """
    inputs = checker.inputs.heads
    if not found.passed or not inputs or inputs.synthetic or inputs.examples >= ENOUGH_EXAMPLES:
        return False
    return found.deciding.share_used > aimed_share(inputs)


def _excess(failed: Comparison, share: float) -> float:
    """By what factor the rounding error must shrink for an end-to-end run to be within that share of its bounds."""
    factors = [1.0]
    for name, output in failed.outputs.items():
        for check in (check for check in output.all_checks if check.times_bound > share):
            is_count = name in SHARES or check.name in SHARES or math.isinf(check.times_bound)
            power = 1 / 2 if KL in (name, check.name) else 1
            factors.append(_TO_REJOIN if is_count else (check.times_bound / share) ** power)
    return max(factors)


def _fix_component(plan: Plan, inputs: Inputs, failed: Comparison, deadline: Deadline, progress: Progress) -> Fix:
    """Cuts the error of what the component passes on, by as much as the whole is over its bound."""
    if failed.wrong_fusions:
        return Fix(verified(plan, inputs, progress))
    backend, target, _ = choose_for(plan, failed.device, searching=True)

    def measured(some: Inputs) -> tuple[Evaluator, dict[str, OutputError]]:
        evaluator = Evaluator(plan.model, some, backend, target)
        found = evaluator.evaluate(Candidate.of_plan(plan), progress.part(0, 0.05), forgiving=True)
        return evaluator, found.outputs

    evaluator, outputs = measured(inputs)
    if all(math.isfinite(output.error) for output in outputs.values()):
        # A search ranks nodes on one sample, which takes one branch of a merged decoder. The other branch follows as
        # its counterpart, and need not pass by itself.
        evaluator, outputs = measured(some_samples(inputs, [at for at, rows in enumerate(inputs.rows) if rows]))
    share, gross = aimed_share(inputs), default_bound(plan.narrowest, synthetic=True)
    factor = _excess(failed.decided_by, share) * share  # The search aims at that share of these limits.
    limits = {
        name: None if is_cache_output(name) and math.isfinite(output.error) else min(output.error / factor, gross)
        for name, output in outputs.items()
    }
    scores = {name: one.figures["kl"] for name, one in outputs.items() if one.family == "logits" and one.figures}
    if scores and plan.integer_weights:  # They move logits in ways that the error says little about.
        limits = {name: limit for name, limit in limits.items() if name not in scores}
        limits[KL] = max(scores.values()) / factor**2 * share
    # As on made-up inputs, the other figures need only be free of gross faults. The end-to-end run judges them.
    criteria = Criteria(Bounds(outputs=limits), plan.narrowest, made_up=True)
    plan, is_enough = with_blocks(plan, evaluator, criteria, share, progress.part(0.05, 0.1))
    return Fix(plan) if is_enough else find_fix(plan, evaluator, criteria, deadline, progress.part(0.1, 1))


def _about(name: str, old: Plan, fix: Fix) -> str:
    if not lowers_something(fix.plan):
        return f"All of {name} stays in fp32."
    if not fix.changes:
        has_blocks = fix.plan.options.longest_sum < old.options.longest_sum
        return f"{name} now has {'shorter sums' if has_blocks else 'fewer fusions'}."
    if any(change.weights for change in fix.changes):
        return f"{name} now has {about_integers(fix.plan) or 'no weight quantised'}."
    raised = {node for node, (was, now) in old.diff(fix.plan).items() if was and now and was.precision != now.precision}
    nodes = [node for node in old.graph_nodes if node.id in raised]
    first = max(nodes, key=lambda node: (node.heavy, node.op not in CONTROL_FLOW), default=None)
    among = f", among them '{first.id}'" if first else ""
    return f"{name} keeps {format_count(len(raised) or len(fix.changes), 'more node')} in fp32{among}."
