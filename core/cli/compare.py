"""halfwise compare"""

from pathlib import Path
from typing import Any

from .. import Bounds, InputError, compare, compare_file, open_model, render_report, write_text
from .files import check_files
from .loading import checked_inputs, metric_file, metric_for
from .options import InputOptions
from .output import print_json, progress_bar, warn
from .plan_options import PlanOptions
from .transfer import show_transfer, transfer_json
from .views import comparison_json, show_advice, show_comparison, show_verdict


def run(
    path: Path,
    options: PlanOptions,
    mixed: Path | None,
    data: InputOptions,
    device: str,
    max_error: list[str],
    metric: str | None,
    latency: bool | None,
    profile: bool | None,
    report: Path | None,
    as_json: bool,
) -> int:
    if mixed and (not options.only_target or report):
        raise InputError(
            "--mixed measures a finished file, which has no plan. Leave out --report and the plan options but --target."
        )
    bounds, model = Bounds.parse(max_error), open_model(path)
    own, planned = metric_for(metric), None if mixed else options.plan(model)
    inputs = checked_inputs(model, data, bounds, device, has_metric=bool(own))
    check_files(model, [inputs], options.plan_file, report=report, reads=metric_file(metric))
    with progress_bar() as progress:
        shared: dict[str, Any] = {
            "device": device,
            "max_error": bounds,
            "metric": own,
            "latency": latency,
            "profile": profile,
            "progress": progress,
        }
        if mixed:
            result = compare_file(model, mixed, inputs, target=options.target, **shared)
        elif planned:
            planned = planned.with_ranges(inputs, progress)
            result = compare(planned.plan, inputs, **shared)
            if report:
                write_text(report, render_report(planned.plan, result))
    warnings = planned.warnings if planned else ()
    warn(warnings)
    warn(result.notes, "note")
    if as_json:
        print_json(comparison_json(result) | transfer_json(planned) | {"warnings": warnings})
    else:
        show_verdict(result)
        show_transfer(planned)
        show_comparison(result)
        show_advice(result, bounds, has_plan=not mixed)
    return int(not result.passed)
