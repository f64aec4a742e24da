"""halfwise tune"""

from pathlib import Path
from typing import Any

from .. import Bounds, Cancelled, Conversion, Progress, format_share, load_inputs, open_model, tune
from ..text import passing_bound
from .files import check_files, write_files
from .loading import checked_inputs, metric_file, metric_for
from .options import InputOptions
from .output import print_json, progress_bar, say, table, warn
from .plan_options import PlanOptions
from .signals import GracefulStop
from .transfer import show_transfer, transfer_json
from .views import comparison_json, evaluations_text, show_comparison, show_plan, show_verdict, show_written


def run(
    path: Path,
    options: PlanOptions,
    data: InputOptions,
    holdout_path: Path | None,
    device: str,
    max_error: list[str],
    metric: str | None,
    budget: float | None,
    output: Path,
    save_plan: Path | None,
    report: Path | None,
    as_json: bool,
) -> int:
    bounds, model = Bounds.parse(max_error), open_model(path)
    own, planned = metric_for(metric), options.plan(model)  # The search measures the ranges itself.
    inputs = checked_inputs(model, data, bounds, device, has_metric=bool(own))
    holdout = load_inputs(model, inputs.spec.for_samples(str(holdout_path))) if holdout_path else None
    check_files(model, [inputs, holdout], options.plan_file, output, save_plan, report, reads=metric_file(metric))
    with GracefulStop() as stop:
        with progress_bar() as progress, stop.searching(progress):
            start = planned.plan
            shared: dict[str, Any] = {"holdout": holdout, "device": device, "budget": budget, "metric": own}
            result = tune(start, inputs, bounds, progress=progress, warm_start=options.transfer, **shared)
        if result.stopped == "cancelled" and result.stopped_short:
            warn(["The search was stopped before it had verified a plan, so nothing was written."])
            raise Cancelled
        plan, planned, facts = result.plan, planned.with_plan(result.plan), dict[str, Any]()
        warnings = [*planned.warnings, *result.cautions]
        if start.replayed:
            warnings.append(f"The search starts from the overrides in {options.plan_file}, not from its precisions.")
        if result.met:
            facts, notes = write_files(Conversion(planned, result.comparison), output, save_plan, report, Progress())
            warnings += notes
    warn(warnings)
    warn(result.comparison.notes, "note")
    if as_json:
        details = result.model_dump(
            exclude={"plan_json": True, "comparison": True, "frontier": {"__all__": {"plan_json"}}}
        )
        unseen = result.holdout and comparison_json(result.holdout)
        rest = {"holdout": unseen, "warnings": warnings}
        print_json(comparison_json(result.comparison) | details | facts | transfer_json(planned) | rest)
        return int(not result.met)

    show_transfer(planned)
    say(f"{result.message} It took {evaluations_text(result)}.")
    if result.stopped != "finished":
        say("The same command goes on from here: finished evaluations are kept.")
    if result.met:
        show_verdict(result.comparison)
    show_comparison(result.comparison)
    if result.holdout:
        show_comparison(result.holdout, "on the holdout")
    say("The frontier; give a point's error as --max-error to choose it. Cost is an estimate, and fp32's is 100%:")
    table(
        ("error", "cost", "heavy low", ""),
        [
            (
                passing_bound(point.error, bounds.default),
                format_share(point.cost),
                str(point.heavy_low),
                "passes" * point.passed,
            )
            for point in result.frontier
        ],
    )
    if result.met:
        show_written(facts, plan)
        show_plan(facts, plan)
    else:
        say("No model was written.")
    return int(not result.met)
