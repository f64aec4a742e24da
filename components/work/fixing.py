"""The one button for a failing run: mend the plan, take the result as the current one, and say what changed."""

import core

from . import edits, jobs
from .activity import Outcome
from .bench import Bench

FORCED = core.Override("*", "always")


def is_forced(plan: core.Plan) -> bool:
    """It shows what a plain converter does, and leaves no node that mending may change."""
    return FORCED in plan.overrides


def start(bench: Bench) -> None:
    given = bench.plan
    if forced := is_forced(given):
        others = [other for other in given.overrides if other != FORCED]
        skipped = [name for name in given.skip_repairs if name != "rescale"]  # As an adopted file has it.
        given = given.edit(overrides=others, repair="auto", skip_repairs=skipped)

    def keep(result: core.Mending, before: core.Plan, inputs: str) -> Outcome:
        if not result.changes and not result.met and not forced:
            return Outcome("mend", "bad", f"Nothing was changed. {result.message}")
        with bench.changing():
            plan = bench.revived(result.plan_json)
            run = bench.keep_run(plan, inputs, result.comparison, "mend")
            if bench.plan.digest != before.digest:
                return Outcome("mend", "info", f"You edited the plan meanwhile, so the fix waits as run {run.number}.")
            bench.restore(result.plan_json)
        words = ["“Force every node low” is taken back."] * forced
        words += [repair.reason for repair in plan.repairs if repair.kind == "rescale" and repair not in before.repairs]
        if result.changes or not result.met:
            words.append(result.message)
        else:
            words.append(f"It passes with {run.summary.heavy_low} of {run.summary.heavy} heavy nodes low.")
        return Outcome("mend", "good" if result.met else "bad", " ".join(words), tuple(edits.moved(before, plan)))

    jobs.start(bench, "mend", keep, plan=given.to_json())
