"""halfwise compare"""

import math
from pathlib import Path
from typing import Any

from .. import Bounds, InputError, compare, compare_file, open_model
from .files import check_targets, write_report
from .options import InputOptions, PlanOptions
from .output import print_json, progress_bar, say, warn
from .setup import inputs_for, plan_for
from .views import comparison_json, show_comparison


def run(
    path: Path,
    options: PlanOptions,
    mixed: Path | None,
    data: InputOptions,
    device: str,
    max_error: list[str],
    latency: bool | None,
    profile: bool | None,
    report: Path | None,
    as_json: bool,
) -> int:
    if mixed and (options.file or options.decides or report):
        raise InputError(
            "--mixed measures a finished file, which has no plan. Leave out the plan options and --report."
        )
    bounds, model = Bounds.parse(max_error), open_model(path)
    check_targets(model, [report], [data.path, options.file])
    inputs, warnings = inputs_for(model, data), list[str]()
    with progress_bar() as progress:
        shared: dict[str, Any] = {
            "device": device,
            "max_error": bounds,
            "latency": latency,
            "profile": profile,
            "progress": progress,
        }
        if mixed:
            result = compare_file(model, mixed, inputs, **shared)
        else:
            plan, warnings = plan_for(model, options, inputs, progress)
            result = compare(plan, inputs, **shared)
            write_report(report, plan, result)
    warn(warnings)
    warn(result.notes, "note")
    bounded = any(output.bound is not None for output in result.outputs.values())
    if as_json:
        print_json(comparison_json(result) | {"warnings": warnings})
    else:
        show_comparison(result)
        if result.passed is False and math.isfinite(result.error):
            say(f"A bound of {result.error * 1.01:.2e} would pass.")
        if result.passed is False and not mixed:
            say("`halfwise blame` names the cause, and `halfwise tune` finds a plan.")
    return int(bounded and not result.passed)
