"""Fix it: find the fewest changes that meet the bounds, apply them, and say what changed."""

import core

from .. import edits
from ..bench import Bench
from ..bench.queue import Outcome
from ..wording import place_of
from . import measuring, placing, worker


def start(bench: Bench) -> None:
    forced = edits.is_forced(bench.plan)  # That leaves no node that a fix may change.
    given = bench.plan.edit(**edits.unforced(bench.plan)) if forced else bench.plan
    place = placing.deciding(bench)

    def keep(result: core.Mending, before: core.Plan, inputs: str) -> Outcome:
        is_cut_short = result.only_in_fp32 and result.stopped != "finished"
        if is_cut_short or (not result.is_changed and not result.met and not forced):
            return Outcome("mend", "bad", f"Nothing was changed. {result.message}")
        with bench.document.changing():
            plan, was_edited = bench.editor.editable(result.plan_json), bench.plan.digest != before.digest
            run = bench.runs.keep(plan, inputs, result.comparison, "mend", device=place.device, set_aside=was_edited)
            if was_edited:
                words = f"You edited the plan meanwhile, so the fix waits as run {run.number} on the Runs page."
                return Outcome("mend", "info", words)
            bench.editor.restore(result.plan_json)
        measuring.time_later(bench, run, plan)
        done = ["“Force every node low” is taken back."] * forced
        done += edits.rescalings(plan, before)
        met, where = result.met, place_of(result.comparison)
        if other := bench.runs.overruling(result.comparison, plan):  # The fix led back to a plan that had run there.
            met = bool(bench.runs.judged(other).passed)
            verdict = f"{'passes' if met else 'fails'} {place_of(other.comparison)}"
            done.append(f"That gives the plan of run {other.number}, which {verdict}.")
        elif result.is_changed or not met:
            done += [result.message, *[f"Verified {where}."] * (met and not result.comparison.emulated)]
        else:
            done.append(f"It passes {where}, with {run.summary.heavy_low} of {run.summary.heavy} heavy nodes low.")
        return Outcome("mend", "good" if met else "bad", " ".join(done), tuple(edits.moved(before, plan)))

    worker.start(bench, "mend", keep, place, plan=given.to_json())
