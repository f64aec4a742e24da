"""halfwise convert"""

from pathlib import Path
from typing import Any

from .. import Bounds, Conversion, Mending, Plan, has_gpu, open_model, prepare
from .files import check_files, write_files
from .options import RealInputOptions
from .output import print_json, progress_bar, say, table, warn
from .plan_options import PlanOptions
from .transfer import show_transfer, transfer_json
from .views import (
    comparison_json,
    evaluations_text,
    named,
    show_agreements,
    show_comparison,
    show_generation,
    show_plan,
    show_verdict,
    show_written,
)

_CHANGES_SHOWN = 5
_NO_GPU = (
    "No GPU was found here, and {dtype} does not speed up a CPU. This file is for CUDA; "
    "--target cpu makes a smaller file for a CPU."
)


def _show_changes(result: Mending, plan: Plan) -> None:
    say(f"Fixed, in {evaluations_text(result)}. {result.message}")
    shown = result.changes[:_CHANGES_SHOWN]
    table(("node", "why"), [(named(plan, change.selector.removeprefix("id:")), change.note) for change in shown])
    if more := len(result.changes) - len(shown):
        say(f"  and {more:,} more, which --save-plan lists.")


def _show_refusal(conversion: Conversion) -> None:
    run = conversion.comparison
    say(f"Failed on {run.extent}, so nothing was written." if run else "Not run, so nothing was written.")
    say(conversion.refusal or "")
    if run:
        is_own = any(output.passed is False for output in run.outputs.values())
        show_comparison(run.model_copy(update={"on_built_in": None}) if is_own else run.on_built_in or run)
        if run.no_figure != "nothing compared":
            say(f"`halfwise blame` names the cause, with the same options{' but no --inputs' * (not is_own)}.")


def _show_export(conversion: Conversion, facts: dict[str, Any], *, unchecked: bool) -> None:
    run, plan = conversion.comparison, conversion.plan
    if run:
        show_verdict(run)
        show_agreements(run)
    else:
        say("Not checked: nothing was run." if unchecked else "Replayed as it is locked: nothing was run.")
    show_written(facts, plan)
    if run and run.synthetic:
        say("Made-up inputs show gross faults only. Give your own with --inputs, to check the error that you will get.")
    if run:
        show_generation(run)
    if conversion.mending and conversion.mending.changes:
        _show_changes(conversion.mending, plan)
    show_plan(facts, plan)


def run(
    path: Path,
    options: PlanOptions,
    data: RealInputOptions,
    max_error: list[str],
    unchecked: bool,
    budget: float | None,
    output: Path,
    save_plan: Path | None,
    report: Path | None,
    as_json: bool,
) -> int:
    bounds, model, facts = Bounds.parse(max_error), open_model(path), dict[str, Any]()
    planned = options.plan(model)
    inputs, spec = None, None
    if data != RealInputOptions():
        from .loading import checked_inputs, spec_for  # An unchecked conversion starts sooner without these.

        inputs = checked_inputs(model, data, bounds, "cpu") if data.path and not unchecked else None
        spec = spec_for(model, data)
    unread = [data.path] if data.path and unchecked else []  # They are not loaded, but must not be overwritten.
    check_files(model, [inputs], options.plan_file, output, save_plan, report, reads=unread)
    with progress_bar() as progress:
        conversion = prepare(planned, inputs or spec, bounds, unchecked=unchecked, budget=budget, progress=progress)
        warnings = list(conversion.warnings)
        if not conversion.refusal:
            facts, notes = write_files(conversion, output, save_plan, report, progress)
            warnings += notes
    plan, mending = conversion.plan, conversion.mending
    if as_json:
        details = {
            "comparison": conversion.comparison and comparison_json(conversion.comparison),
            "mending": mending and mending.model_dump(exclude={"plan_json", "before", "comparison"}),
            "refusal": conversion.refusal,
            "warnings": warnings,
        }
        print_json({"output": None} | facts | transfer_json(conversion.planned) | details)
    elif conversion.refusal:
        _show_refusal(conversion)
    else:
        _show_export(conversion, facts, unchecked=unchecked)
    if not as_json:
        show_transfer(conversion.planned)
        if facts and not options.target and not options.plan_file and not has_gpu():
            say(_NO_GPU.format(dtype=plan.dtype))
    about_inputs = inputs.notes if inputs else ()
    warn([warning for warning in warnings if warning not in about_inputs])
    warn(about_inputs, "note")
    return int(bool(conversion.refusal))
