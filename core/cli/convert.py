"""halfwise convert"""

from pathlib import Path

from .. import open_model
from .files import check_targets, export
from .options import InputOptions, PlanOptions
from .output import print_json, progress_bar, warn
from .setup import inputs_for, plan_for
from .views import comparison_json, show_comparison, show_export

_SUSPICIOUS = {"fp16": 1e-2, "bf16": 8e-2}  # About twenty roundings' worth.


def run(
    path: Path,
    options: PlanOptions,
    inputs_path: Path | None,
    output: Path,
    save_plan: Path | None,
    report: Path | None,
    as_json: bool,
) -> int:
    model, comparison = open_model(path), None
    check_targets(model, (output, save_plan, report), [inputs_path])
    check_targets(model, (output, report), [options.file])
    inputs = inputs_for(model, InputOptions(inputs_path)) if inputs_path else None
    with progress_bar() as progress:
        plan, warnings = plan_for(model, options, inputs, progress)
        if inputs:
            from .. import compare

            comparison = compare(plan, inputs, device="cpu", progress=progress)
            warnings += comparison.notes
            if comparison.passed is False:
                warnings.append("This model is broken on these inputs. `halfwise blame` names the cause.")
            elif comparison.error > _SUSPICIOUS[plan.dtype]:
                warnings.append(f"An error of {comparison.error:.1e} is large. `halfwise tune` finds a closer plan.")
        facts, notes = export(plan, comparison, output, save_plan, report, progress)
    warn(warnings + notes)
    if as_json:
        print_json(facts | {"comparison": comparison and comparison_json(comparison), "warnings": warnings + notes})
        return 0
    show_export(facts, plan)
    if comparison:
        show_comparison(comparison)
    return 0
