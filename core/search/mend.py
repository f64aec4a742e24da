"""Checks a plan, and fixes it if it fails: by its ranges, by shorter sums, and then by keeping more nodes in fp32."""

import math
from dataclasses import replace

from ..data.inputs import Inputs
from ..emulate.candidate import Candidate
from ..evaluate.calibration import calibrated
from ..evaluate.check import built_in_evaluator, with_built_in
from ..evaluate.compare import criteria_for, judged
from ..evaluate.evaluator import Evaluator
from ..evaluate.fusions import verified
from ..evaluate.results import Comparison
from ..metrics.bounds import MaxError
from ..metrics.criteria import Criteria
from ..plan.plan import Plan, lowers_something
from ..plan.summary import summarise
from ..plan.warnings.converted import refuse_converted
from ..progress import Progress
from ..runtime.providers import choose_for
from ..text import format_count, format_share
from .deadline import Deadline
from .fix import Fix, aimed_share, cure_gross_faults, find_fix
from .outcome import about_integers, unmovable
from .results import Mending
from .sums import may_need_blocks, with_blocks

DEFAULT_BUDGET = 300.0
_MOST_ROUNDS = 3  # Of searching and verifying, where the two run in different places.


def mend(
    plan: Plan,
    inputs: Inputs,
    max_error: MaxError = None,
    *,
    device: str = "auto",
    budget: float | None = None,
    progress: Progress | None = None,
) -> Mending:
    """Check `plan` as `convert` does, and fix it if it fails. Export the result's `plan`, not the one that was given.

    A plan with no ranges from real inputs first gets those of `inputs`. `max_error` is added to the default bounds.
    A gross fault on the built-in inputs fails it too. The user's overrides, and a replayed plan, are never changed.
    Every verdict is from `device`, also on TensorRT, whose search runs on CUDA or by emulation.

    `budget` seconds after the call (300 by default), or on `progress.cancel()`, the search ends with the best plan that
    has passed. The call can take longer: the ranges, the first three evaluations and the last always finish. If only
    the all-fp32 plan has passed by then, the budget's end still tries up to seven fallback plans, and cancelling raises
    `Cancelled`.
    """
    progress, deadline = progress or Progress(), Deadline(DEFAULT_BUDGET if budget is None else budget)
    refuse_converted(plan.model, lowers_more=lowers_something(plan))
    fixer = Fixer(plan, inputs, max_error, device)
    has_ranges = plan.ranges and plan.ranges.are_real and plan.ranges.built_in_peaks is not None
    start = (verified if has_ranges else calibrated)(plan, inputs, progress.part(0, 0.04))
    if start.digest == plan.digest:
        return fixer.fix(start, deadline, progress)
    before, result = fixer.check(plan, progress.part(0.04, 0.04)), fixer.fix(start, deadline, progress)
    lead = f"Before: {before.failure} " if before.failure else ""
    rest = (
        "It now passes." if result.met and not result.is_changed else f"Then: {result.message.removeprefix('Before: ')}"
    )
    return result.model_copy(update={"before": before, "message": f"{lead}{_about_ranges(plan, start)} {rest}"})


class Fixer:
    """Checks and fixes plans of one model, against one set of inputs and bounds."""

    def __init__(self, plan: Plan, inputs: Inputs, max_error: MaxError, device: str) -> None:
        backend, target, self._notes = choose_for(plan, device)
        self._inputs = inputs
        self._verifier = self._evaluator = Evaluator(plan.model, inputs, backend, target)
        self._criteria = criteria_for(self._verifier, max_error, plan.narrowest)
        if backend.builds_engines:
            self._evaluator = Evaluator(plan.model, inputs, *choose_for(plan, device, searching=True)[:2])
            self._evaluator.set_task_metrics(self._verifier.task_metrics)
        self._built_in = built_in_evaluator(plan, inputs)

    def check(self, plan: Plan, progress: Progress, *, forgiving: bool = False) -> Comparison:
        evaluator, candidate = self._verifier, Candidate.of_plan(plan)
        found = evaluator.evaluate(candidate, progress.part(0, 0.7), forgiving=forgiving, detailed=True)
        own = judged(evaluator, found, self._criteria, self._notes)
        return with_built_in(own, plan, self._inputs, self._built_in, progress.part(0.7, 1)).by(self._criteria)

    def keep(self, plan: Plan, progress: Progress) -> Mending:
        """Checks the plan, and leaves it as it is."""
        before = self.check(plan, progress)
        return self._result(Fix(plan), before, before, before.failure or "The plan is within the bound as it is.")

    def fix(self, plan: Plan, deadline: Deadline, progress: Progress) -> Mending:
        kept, inputs = self.keep(plan, progress.part(0.04, 0.08)), self._inputs
        before = kept.before

        def unchanged(why: str) -> Mending:
            return self._result(Fix(plan), before, before, f"{before.failure} {why}")

        wants_blocks = inputs.synthetic and inputs.distinct and may_need_blocks(plan, before, self._criteria)
        if kept.met and (plan.replayed or not (before.is_narrow or wants_blocks)):
            return kept
        if plan.replayed:
            return unchanged("A locked plan is replayed as it is, so nothing was changed.")
        if not inputs.distinct or before.no_figure == "nothing compared":
            return unchanged("No plan can change that.")
        found, after = self._search_and_verify(plan, before, deadline, progress)
        if found.plan.options == plan.options:
            is_fine = inputs.synthetic and before.by(self._criteria.for_gross_faults()).passed
            why = "Made-up inputs change a plan only for a gross fault." if is_fine else self._obstacle(plan, before)
            return kept if kept.met else unchanged(why)
        # A plan that only lacked a margin is better than a fix that fails, or that leaves nothing low.
        if kept.met and not (after.passed and lowers_something(found.plan)):
            return kept
        message = _message(plan, found, before, after, self._obstacle(found.plan, after))
        return self._result(found, before, after, message).model_copy(update={"is_changed": True})

    def _search_and_verify(
        self, plan: Plan, before: Comparison, deadline: Deadline, progress: Progress
    ) -> tuple[Fix, Comparison]:
        """A search that runs elsewhere than the verification goes on from its result for as long as that fails."""
        found, after = Fix(plan), before
        for _ in range(1 if self._verifier is self._evaluator else _MOST_ROUNDS):
            more = self._search(found.plan, after, deadline, progress)
            if more.plan.options == found.plan.options:
                break
            found = Fix(more.plan, found.changes + more.changes, more.stopped)
            after = self.check(found.plan, Progress(), forgiving=True)
            if after.passed is not False or found.stopped != "finished":
                break
        return found, after

    def _as_searched(self, plan: Plan) -> Comparison:
        found = self._evaluator.evaluate(Candidate.of_plan(plan), Progress(), forgiving=True)
        return judged(self._evaluator, found, self._criteria)

    def _aim(self, plan: Plan, confirmed: Comparison) -> Criteria:
        """The search's criteria: tighter by as much as it sees less of the plan's error than the verification does."""
        if self._verifier is self._evaluator:
            return self._criteria
        names = [name for name in self._evaluator.names if not self._criteria.bounds.ignores(name)]
        seen, real = (
            max((self._criteria.severity(name, run.outputs[name]) for name in names), default=0.0)
            for run in (self._as_searched(plan), confirmed)
        )
        return replace(self._criteria, slack=seen / real) if 0 < seen < real < math.inf else self._criteria

    def _obstacle(self, plan: Plan, confirmed: Comparison) -> str:
        """Why no fix was found for a plan that fails, and what the user can do."""
        if self._verifier is self._evaluator or not _fails_on_its_inputs(confirmed) or self._as_searched(plan).failure:
            return unmovable(plan)
        place = f"on {self._evaluator.backend.label}" if self._evaluator.native else "by emulation"
        return (
            f"It fails on {self._verifier.backend.label} alone, and the search, which runs {place}, cannot see why. "
            "Keep more nodes in fp32 with overrides."
        )

    def _search(self, plan: Plan, before: Comparison, deadline: Deadline, progress: Progress) -> Fix:
        """Fixes the plan on real inputs first, since that often cures its faults on the built-in ones too."""
        found, aim, step = Fix(plan), self._aim(plan, before), progress.part(0.08, 0.08)
        made_up = [(self._built_in, self._criteria)] if self._built_in else []
        if self._inputs.synthetic:
            made_up.insert(0, (self._evaluator.on_inputs(self._inputs), aim))
            found = Fix(with_blocks(plan, self._evaluator, aim, 1, step)[0])
            if plan.integer_weights and _fails_on_its_inputs(before):  # Made-up inputs then decide the mix.
                found = find_fix(found.plan, self._evaluator, aim, deadline, progress)
        elif _fails_on_its_inputs(before) or before.is_narrow:
            plan, is_enough = with_blocks(plan, self._evaluator, aim, aimed_share(self._inputs), step)
            found = Fix(plan) if is_enough else find_fix(plan, self._evaluator, aim, deadline, progress)
        for evaluator, criteria in made_up if found.stopped != "cancelled" else ():
            more = cure_gross_faults(found.plan, evaluator, criteria, deadline, progress)
            stopped = more.stopped if found.stopped == "finished" else found.stopped
            found = Fix(more.plan, found.changes + more.changes, stopped)
        return found

    def _result(self, found: Fix, before: Comparison, after: Comparison, message: str) -> Mending:
        used = {self._verifier, self._evaluator, *([self._built_in] if self._built_in and found.changes else [])}
        return Mending.of(
            found.plan,
            met=after.passed is not False,
            message=message,
            before=before,
            comparison=after,
            changes=found.changes,
            only_in_fp32=bool(found.changes) and not lowers_something(found.plan),
            stopped=found.stopped,
            evaluations=sum(evaluator.count.evaluations for evaluator in used),
            reused=sum(evaluator.count.reused for evaluator in used),
        )


def _fails_on_its_inputs(run: Comparison) -> bool:
    """As opposed to failing only on the built-in inputs that a check adds."""
    return any(output.passed is False for output in run.outputs.values())


def _about_ranges(old: Plan, new: Plan) -> str:
    rescaled = [repair.reason for repair in new.repairs if repair.kind == "rescale" and repair not in old.repairs]
    moved = sum(bool(was and now and was.precision != now.precision) for was, now in old.diff(new).values())
    effects = [*rescaled, *[f"{format_count(moved, 'node')} changed precision."] * bool(moved)]
    unfused = len(new.options.skip_fusions) - len(old.options.skip_fusions)
    causes = ["The plan was made again with the activation ranges."] * (new.ranges is not old.ranges)
    return " ".join([*causes, *[f"It now leaves out {format_count(unfused, 'fusion')}."] * bool(unfused), *effects])


def _message(old: Plan, found: Fix, before: Comparison, after: Comparison, obstacle: str) -> str:
    new, stop = found.plan, "ran out of time" if found.stopped == "budget" else "was stopped"
    if after.passed and not lowers_something(new):
        if found.stopped != "finished":
            return f"{before.failure} The search {stop} before any plan in {new.narrowest} had passed."
        return f"{before.failure} Of the plans that were tried, only the one with everything in fp32 meets it."
    was, now = summarise(old), summarise(new)
    nodes, weights = was.nodes_low - now.nodes_low, len({*old.low_weights} - {*new.low_weights})
    counts = ((nodes, "node"), (weights, "weight"))
    kept = " and ".join(format_count(count, f"more {noun}") for count, noun in counts if count > 0)
    means = [f"{kept or 'other nodes'} in fp32"] * any(change.colour for change in found.changes)
    if any(change.weights for change in found.changes):
        means.insert(0, about_integers(new) or "no weight quantised")
    if new.options.longest_sum != old.options.longest_sum:
        means.insert(0, f"layers of over {new.options.longest_sum:,} terms summed in blocks")
    lead = after.headline_after(before)
    narrow = f"It used {format_share(before.share_used)} of its bound, on few examples."
    fault = before.failure or ("Its long sums made the error large." if before.synthetic else narrow)
    text = f"Before: {fault} With {' and '.join(means)}, the {lead.title} of '{lead.output}' is {lead.figure}"
    text += f", and {now.heavy_low} of {now.heavy} heavy nodes are low." if now.heavy and new.computes_low else "."
    if not after.passed:
        elsewhere = f" {after.failure}" * (after.headline != lead)
        text += f" That is about the closest plan, and still fails.{elsewhere} {obstacle}"
    return text + f" The search {stop}, so fewer changes may do." * (found.stopped != "finished")
