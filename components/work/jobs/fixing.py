"""Fix it: find the fewest changes that meet the bounds, apply them, and say what changed."""

import core

from .. import edits
from ..bench import Bench
from ..bench.document import WholePlan, plans_of
from ..bench.queue import Outcome
from ..saved.records import ALONE
from ..wording import narrowed, place_of
from . import measuring, placing, worker


def _unforced(whole: WholePlan) -> WholePlan:
    plans = {name: plan.edit(**edits.unforced(plan)) for name, plan in plans_of(whole).items()}
    return whole.with_plans(plans) if isinstance(whole, core.FolderPlan) else plans[ALONE]


def _is_only_in_fp32(bench: Bench, result: core.Mending | core.FolderMending) -> bool:
    if isinstance(result, core.Mending):
        return result.only_in_fp32
    return all(map(edits.lowers_nothing, plans_of(bench.document.parse(result.plan_json)).values()))


def _subject(bench: Bench) -> object:
    """All that a fix depends on."""
    return bench.work.choice, bench.whole.digest, bench.inputs.key, bench.work.bounds, bench.work.device


def is_exhausted(bench: Bench) -> bool:
    """Whether Fix it has run to its end on the work as it is, so that it would find nothing new."""
    return bench.jobs.fix_tried == _subject(bench)


def start(bench: Bench) -> None:
    forced = any(map(edits.is_forced, bench.plans))  # That leaves no node that a fix may change.
    given = _unforced(bench.whole) if forced else bench.whole
    place, subject = placing.deciding(bench), _subject(bench)

    def keep(result: core.Mending | core.FolderMending, before: WholePlan, inputs: str) -> Outcome:
        is_cut_short = result.stopped != "finished" and _is_only_in_fp32(bench, result)
        if is_cut_short or (not result.is_changed and not result.met and not forced):
            bench.jobs.fix_tried = subject if result.stopped == "finished" else None
            return Outcome("mend", "bad", f"Nothing was changed. {result.message}")
        with bench.document.changing():
            plan, was_edited = bench.editor.editable(result.plan_json), bench.whole.digest != before.digest
            run = bench.runs.keep(plan, inputs, result.comparison, "mend", device=place.device, set_aside=was_edited)
            if was_edited:
                words = f"You edited the plan meanwhile, so the fix waits as run {run.number} on the Runs page."
                return Outcome("mend", "info", words)
            is_final = result.stopped == "finished" and subject == _subject(bench)
            bench.editor.restore(result.plan_json)
            bench.jobs.fix_tried = _subject(bench) if is_final else None
        measuring.time_later(bench, run, plan)
        done = ["“Force every node low” is taken back."] * forced
        old, new = plans_of(before), plans_of(plan)
        done += dict.fromkeys(reason for name in new for reason in edits.rescalings(new[name], old[name]))
        met, where = result.met, place_of(run.comparison)
        if other := bench.runs.overruling(run.comparison, plan):  # The fix led back to a plan that had run there.
            met = bool(bench.runs.judged(other).passed)
            verdict = f"{'passes' if met else 'fails'} {place_of(other.comparison)}"
            done.append(f"That gives the plan of run {other.number}, which {verdict}.")
        elif result.is_changed or not met:
            done += [result.message, *[f"Verified {where}."] * (met and not run.comparison.emulated)]
        else:
            low = f"{run.summary.heavy_low} of {run.summary.heavy} heavy nodes low"
            if run.summary.integers or not bench.plan.computes_low:
                low = narrowed(run.summary, run.dtype, bench.plan.computes_low)
            done.append(f"It passes {where}, with {low}.")
        return Outcome(
            "mend", "good" if met else "bad", " ".join(done), tuple(edits.moved(old[bench.name], new[bench.name]))
        )

    worker.start(bench, "mend", keep, place, plan=given.to_json())
