"""halfwise tune"""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .. import Cancelled, Progress, format_share, format_size, internal
from ..text import passing_bound
from . import options as o
from . import views
from .files import check_files, write_files
from .library import core
from .loading import checked_inputs, metric_file, metric_for
from .output import print_json, progress_bar, say, table, warn
from .signals import graceful_interrupt, graceful_termination

_BUDGET_HELP = (
    "End the search after this long, with the best plan so far. The command takes longer: loading, the ranges, the "
    "first three evaluations, the holdout, the final check and the export are never cut short."
)


def _frontier_row(point: internal.FrontierPoint, bounds: core.Bounds, by_size: bool) -> dict[str, str]:
    if by_size:
        size, figure = format_size(point.size_bytes or 0), point.headline
        return {
            "size": size,
            "of fp32": format_share(point.cost),
            "nearest its bound": figure,
            "": "passes" * point.passed,
        }
    error, cost = passing_bound(point.error, bounds.default), format_share(point.cost)
    return {"error": error, "cost": cost, "heavy low": str(point.heavy_low), "": "passes" * point.passed}


def run(
    model_path: o.ModelPath,
    max_error: o.RequiredMaxErrorFlag,
    output: o.OutputFlag,
    options: o.PlanOptions,
    data: o.InputOptions,
    holdout: Annotated[Path | None, Option(metavar="F", help="Other inputs that the plan must pass too.")] = None,
    device: o.DeviceFlag = "auto",
    metric: o.MetricFlag = None,
    budget: Annotated[float | None, Option(metavar="SECONDS", help=_BUDGET_HELP)] = None,
    save_plan: o.SavePlanFlag = None,
    report: o.ReportFlag = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Find the cheapest plan within an error bound."""
    bounds, model = core.Bounds.parse(max_error), core.open_model(model_path)
    own, planned = metric_for(metric), options.plan(model)  # The search measures the ranges itself.
    internal.refuse_idle(planned.plan)
    inputs = checked_inputs(model, data, bounds, device, has_metric=bool(own))
    unseen = core.load_inputs(model, inputs.spec.for_samples(str(holdout))) if holdout else None
    check_files(model, [inputs, unseen], options.plan_file, output, save_plan, report, reads=metric_file(metric))
    start = planned.plan
    shared: dict[str, Any] = {"holdout": unseen, "device": device, "budget": budget, "metric": own}
    with contextlib.ExitStack() as until_written:
        with progress_bar() as progress, graceful_interrupt(progress):
            until_written.enter_context(graceful_termination(progress))
            result = core.tune(start, inputs, bounds, progress=progress, warm_start=options.transfer, **shared)
        if result.stopped == "cancelled" and result.stopped_short:
            warn(["The search was stopped before it had verified a plan, so nothing was written."])
            raise Cancelled
        plan, planned, facts = result.plan, planned.with_plan(result.plan), dict[str, Any]()
        warnings = [*planned.warnings, *result.cautions]
        if start.replayed:
            warnings.append(f"The search starts from the overrides in {options.plan_file}, not from its precisions.")
        if result.met:
            conversion = core.Conversion(planned, result.comparison)
            facts, notes = write_files(conversion, output, save_plan, report, Progress())
            warnings += notes
    warn(warnings)
    warn(result.comparison.notes, "note")
    if as_json:
        details = result.model_dump(
            exclude={"plan_json": True, "comparison": True, "frontier": {"__all__": {"plan_json"}}}
        )
        rest = {"holdout": result.holdout and views.comparison_json(result.holdout), "warnings": warnings}
        print_json(views.comparison_json(result.comparison) | details | facts | views.transfer_json(planned) | rest)
        return int(not result.met)

    views.show_transfer(planned)
    say(f"{result.message} It took {views.evaluations_text(result)}.")
    if result.stopped != "finished":
        say("The same command goes on from here: finished evaluations are kept.")
    if result.met:
        views.show_verdict(result.comparison)
    views.show_comparison(result.comparison)
    if result.holdout:
        views.show_comparison(result.holdout, "on the holdout")
    about_cost = "" if result.by_size else " Cost is an estimate, and fp32's is 100%."
    say(f"The frontier; give a point's error as --max-error to choose it.{about_cost}".removesuffix(".") + ":")
    table([_frontier_row(point, bounds, result.by_size) for point in result.frontier])
    if result.met:
        views.show_written(facts, plan)
        views.show_plan(facts, plan)
    else:
        say("No model was written.")
    return int(not result.met)
