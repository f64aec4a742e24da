"""Fix it: find the fewest changes that meet the bounds, apply them, and say what changed."""

import core

from . import edits, jobs
from .activity import Outcome
from .bench import Bench


def start(bench: Bench) -> None:
    forced = edits.is_forced(bench.plan)  # That leaves no node that a fix may change.
    given = bench.plan.edit(**edits.unforced(bench.plan)) if forced else bench.plan

    def keep(result: core.Mending, before: core.Plan, inputs: str) -> Outcome:
        is_cut_short = result.only_in_fp32 and result.stopped != "finished"
        if is_cut_short or (not result.changes and not result.met and not forced):
            return Outcome("mend", "bad", f"Nothing was changed. {result.message}")
        with bench.changing():
            plan, was_edited = bench.revived(result.plan_json), bench.plan.digest != before.digest
            run = bench.keep_run(plan, inputs, result.comparison, "mend", set_aside=was_edited)
            if was_edited:
                words = f"You edited the plan meanwhile, so the fix waits as run {run.number} on the Runs page."
                return Outcome("mend", "info", words)
            bench.restore(result.plan_json)
        jobs.time_later(bench, run, plan)
        done = ["“Force every node low” is taken back."] * forced
        done += [repair.reason for repair in plan.repairs if repair.kind == "rescale" and repair not in before.repairs]
        if result.changes or not result.met:
            done.append(result.message)
        else:
            done.append(f"It passes with {run.summary.heavy_low} of {run.summary.heavy} heavy nodes low.")
        return Outcome("mend", "good" if result.met else "bad", " ".join(done), tuple(edits.moved(before, plan)))

    jobs.start(bench, "mend", keep, plan=given.to_json())
