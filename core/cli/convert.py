"""halfwise convert"""

from pathlib import Path
from typing import Any

from .. import Bounds, Comparison, InputError, Inputs, Plan, Progress, open_model
from .files import check_files, export
from .options import InputOptions, PlanOptions
from .output import print_json, progress_bar, say, warn
from .setup import inputs_for, plan_for
from .views import comparison_json, show_advice, show_comparison, show_export

_SUSPICIOUS = {"fp16": 1e-2, "bf16": 8e-2}  # About twenty roundings' worth.


def _measured(plan: Plan, inputs: Inputs, bounds: Bounds, progress: Progress) -> tuple[Comparison, list[str]]:
    """The emulated error, and what to warn of."""
    from .. import compare

    comparison = compare(plan, inputs, device="cpu", max_error=bounds, progress=progress)
    warnings = list(comparison.notes)
    if inputs.synthetic:
        warnings.append("The bound was checked on synthetic inputs alone. Gate on real ones, with --inputs.")
    if not bounds.given:
        if any(output.passed is False and not output.nothing_compared for output in comparison.outputs.values()):
            warnings.append("This model is broken on these inputs. `halfwise blame` names the cause.")
        elif comparison.passed is None and comparison.error > _SUSPICIOUS[plan.dtype]:
            warnings.append(f"An error of {comparison.error:.1e} is large. `halfwise tune` finds a closer plan.")
    return comparison, warnings


def run(
    path: Path,
    options: PlanOptions,
    inputs_path: Path | None,
    max_error: list[str],
    output: Path,
    save_plan: Path | None,
    report: Path | None,
    as_json: bool,
) -> int:
    bounds = Bounds.parse(max_error) if max_error else None
    if bounds and not bounds.given:
        raise InputError("--max-error only ignores outputs here, so it checks nothing. Add a number, such as 1e-3.")
    model, comparison, facts = open_model(path), None, dict[str, Any]()
    inputs = inputs_for(model, InputOptions(inputs_path)) if inputs_path or bounds else None
    check_files(model, [inputs], options.file, output, save_plan, report)
    with progress_bar() as progress:
        plan, warnings = plan_for(model, options, inputs, progress)
        is_converted = any(getattr(warning, "code", "") == "already_converted" for warning in warnings)
        if inputs and (bounds or not is_converted):
            comparison, found = _measured(plan, inputs, bounds or Bounds(), progress)
            warnings += found
        is_refused = bool(bounds and comparison and not comparison.passed)
        if not is_refused:
            facts, notes = export(plan, comparison, output, save_plan, report, progress)
            warnings += notes
    warn(warnings)
    if as_json:
        measured = comparison and comparison_json(comparison)
        print_json({"output": None} | facts | {"comparison": measured, "warnings": warnings})
        return int(is_refused)
    if not is_refused:
        show_export(facts, plan)
    if comparison:
        show_comparison(comparison)
    if comparison and is_refused:
        show_advice(comparison, has_plan=True)
        say("The bound was not met, so nothing was written.")
    return int(is_refused)
