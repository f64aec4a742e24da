"""halfwise convert"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from .. import InputError, internal
from . import folders, views
from . import options as o
from .files import check_files, write_files
from .library import core
from .loading import checked_inputs, spec_for
from .output import print_json, progress_bar, say, table, warn

_CHANGES_SHOWN = 5
_BUDGET_HELP = (
    "End the search for a fix after this long. The command takes longer: loading, the ranges, the first three "
    "evaluations, up to seven fallback plans, the final check and the export are never cut short.  [default: 300]"
)


def _show_changes(result: core.Mending, plan: core.Plan) -> None:
    say(f"Fixed, in {views.evaluations_text(result)}. {result.message}")
    shown = result.changes[:_CHANGES_SHOWN]
    if shown:
        table([{"node": views.named(plan, one.selector.removeprefix("id:")), "why": one.note} for one in shown])
    if more := len(result.changes) - len(shown):
        say(f"  and {more:,} more, which --save-plan lists.")


def _show_refusal(conversion: core.Conversion) -> None:
    run = conversion.comparison
    views.show_refusal(conversion.refusal, run)
    if run:
        is_own = any(output.passed is False for output in run.outputs.values())
        views.show_comparison(run.model_copy(update={"on_built_in": None}) if is_own else run.on_built_in or run)
        if run.no_figure != "nothing compared":
            say(f"`halfwise blame` names the cause, with the same options{' but no --inputs' * (not is_own)}.")


def _show_export(conversion: core.Conversion, facts: dict[str, Any], *, unchecked: bool) -> None:
    run, plan = conversion.comparison, conversion.plan
    if run:
        views.show_verdict(run)
        views.show_agreements(run)
    else:
        views.show_not_run(is_replay=plan.replayed and not unchecked)
    views.show_written(facts, plan)
    if run and run.synthetic:
        say(views.MADE_UP)
    if run:
        views.show_generation(run)
    if conversion.mending and conversion.mending.is_changed:
        _show_changes(conversion.mending, plan)
    views.show_plan(facts, plan)


def run(
    model_path: o.ModelOrFolder,
    output: Annotated[
        Path,
        Option(
            "-o", "--output", metavar="OUT", help="Where to write the mixed model: a file, or for a folder, a folder."
        ),
    ],
    options: o.PlanOptions,
    data: o.RealInputOptions,
    max_error: o.MaxErrorFlag = None,
    unchecked: Annotated[bool, Option("--unchecked", help="Run nothing, and write the plan as it is.")] = False,
    budget: Annotated[float | None, Option(metavar="SECONDS", help=_BUDGET_HELP)] = None,
    library: Annotated[
        Literal["transformers.js"] | None, Option("--for", help="Give a folder that library's layout, for WebGPU.")
    ] = None,
    save_plan: o.SavePlanFlag = None,
    report: o.ReportFlag = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Write the mixed-precision model. It is run first, fixed if it is wrong, and not written if it stays so."""
    bounds = core.Bounds.parse(max_error or ())
    if internal.as_path(model_path).is_dir():
        checks = {"max_error": bounds, "unchecked": unchecked, "budget": budget}
        return folders.convert(model_path, output, options, data, checks, library, save_plan, report, as_json)
    model, facts = core.open_model(model_path), dict[str, Any]()
    if library:
        raise InputError(f"--for {library} writes a folder, with the model's configs. Give {model.path.parent}.")
    planned = options.plan(model)
    inputs, spec = None, None
    if data != o.RealInputOptions():  # An unchecked conversion starts sooner without an `InputSpec`.
        inputs = checked_inputs(model, data, bounds, "cpu") if data.path and not unchecked else None
        spec = spec_for(model, data)
    unread = [data.path] if data.path and unchecked else []  # They are not loaded, but must not be overwritten.
    check_files(model, [inputs], options.plan_file, output, save_plan, report, reads=unread)
    with progress_bar() as progress:
        conversion = core.prepare(
            planned, inputs or spec, bounds, unchecked=unchecked, budget=budget, progress=progress
        )
        warnings = list(conversion.warnings)
        if not conversion.refusal:
            facts, notes = write_files(conversion, output, save_plan, report, progress)
            warnings += notes
    plan, mending = conversion.plan, conversion.mending
    if as_json:
        details = {
            "comparison": conversion.comparison and views.comparison_json(conversion.comparison),
            "mending": mending and mending.model_dump(exclude={"plan_json", "before", "comparison"}),
            "refusal": conversion.refusal,
            "warnings": warnings,
        }
        print_json({"output": None} | facts | views.transfer_json(conversion.planned) | details)
    elif conversion.refusal:
        _show_refusal(conversion)
    else:
        _show_export(conversion, facts, unchecked=unchecked)
    if not as_json:
        views.show_transfer(conversion.planned)
        views.show_no_gpu(options, plan.dtype if facts else None)
    about_inputs = inputs.notes if inputs else ()
    warn([warning for warning in warnings if warning not in about_inputs])
    warn(about_inputs, "note")
    return int(bool(conversion.refusal))
