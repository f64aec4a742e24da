"""halfwise compare"""

from typing import Annotated, Any

from typer import Option

from .. import InputError, internal
from . import folders
from . import options as o
from .files import check_files
from .library import core
from .loading import checked_inputs, metric_file, metric_for
from .output import print_json, progress_bar, warn
from .views import comparison_json, show_advice, show_comparison, show_transfer, show_verdict, transfer_json


def run(
    model_path: o.ModelOrFolder,
    options: o.PlanOptions,
    data: o.InputOptions,
    mixed: o.MixedFlag = None,
    device: o.DeviceFlag = "auto",
    max_error: o.MaxErrorFlag = None,
    metric: o.MetricFlag = None,
    latency: Annotated[bool | None, Option(help="Time both models.  [default: on a GPU]")] = None,
    profile: Annotated[
        bool | None, Option(help="Time each node, and check its placement.  [default: on a GPU]")
    ] = None,
    report: o.ReportFlag = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Measure error and latency against fp32."""
    if mixed and (not options.only_target or report):
        raise InputError(
            "--mixed measures a finished file, which has no plan. Leave out --report and the plan options but --target."
        )
    bounds = core.Bounds.parse(max_error or ())
    if internal.as_path(model_path).is_dir():
        measuring = {"device": device, "max_error": bounds, "metric": metric, "latency": latency, "profile": profile}
        return folders.compare(model_path, options, data, mixed, measuring, report, as_json)
    model = core.open_model(model_path)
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
            result = core.compare_file(model, mixed, inputs, target=options.target, **shared)
        elif planned:
            planned = planned.with_ranges(inputs, progress)
            result = core.compare(planned.plan, inputs, **shared)
            if report:
                core.write_text(report, core.render_report(planned.plan, result))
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
