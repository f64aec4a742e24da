"""halfwise convert"""

import math
from pathlib import Path
from typing import Any

from .. import Bounds, Comparison, InputError, Inputs, Mending, Plan, Progress, open_model
from .files import check_files, export
from .options import InputOptions, PlanOptions
from .output import print_json, progress_bar, say, table, warn
from .setup import inputs_for, plan_for
from .views import comparison_json, show_advice, show_comparison, show_export

_CHANGES_SHOWN = 10


def _on_synthetic(plan: Plan, inputs: Inputs, bounds: Bounds, progress: Progress) -> tuple[Comparison, list[str]]:
    """Made-up inputs can fail a plan, but are no reason to change one."""
    from .. import compare

    comparison = compare(plan, inputs, device="cpu", max_error=bounds, progress=progress)
    return comparison, ["The bound was checked on synthetic inputs alone. Gate on real ones, with --inputs."]


def _mended(
    plan: Plan, inputs: Inputs, bounds: Bounds | None, budget: float | None, progress: Progress
) -> tuple[Plan, Mending]:
    from .. import mend, parse_plan

    result = mend(plan, inputs, bounds, device="cpu", budget=budget, progress=progress)
    return parse_plan(plan.model, result.plan_json) if result.changes else plan, result


def _show_changes(result: Mending) -> None:
    say(f"Mended, in {result.evaluations} evaluations: {result.message}")
    shown = result.changes[:_CHANGES_SHOWN]
    table(("node", "why"), [(change.selector.removeprefix("id:"), change.note) for change in shown])
    if more := len(result.changes) - len(shown):
        say(f"  and {more:,} more, which --save-plan lists.")


def run(
    path: Path,
    options: PlanOptions,
    inputs_path: Path | None,
    max_error: list[str],
    budget: float | None,
    output: Path,
    save_plan: Path | None,
    report: Path | None,
    as_json: bool,
) -> int:
    bounds = Bounds.parse(max_error) if max_error else None
    if bounds and not bounds.given:
        raise InputError("--max-error only ignores outputs here, so it checks nothing. Add a number, such as 1e-3.")
    if budget is not None and not inputs_path:
        raise InputError("--budget is for mending a plan that measures wrong, which needs --inputs. Give them.")
    model, comparison, mending, facts = open_model(path), None, None, dict[str, Any]()
    inputs = inputs_for(model, InputOptions(inputs_path)) if inputs_path or bounds else None
    check_files(model, [inputs], options.file, output, save_plan, report)
    with progress_bar() as progress:
        plan, warnings = plan_for(model, options, inputs, progress)
        is_converted = any(getattr(warning, "code", "") == "already_converted" for warning in warnings)
        if inputs and bounds and inputs.synthetic:
            comparison, found = _on_synthetic(plan, inputs, bounds, progress)
            warnings += [*comparison.notes, *found]
        elif inputs and (bounds or not is_converted):
            plan, mending = _mended(plan, inputs, bounds, budget, progress)
            comparison = mending.comparison if bounds or not mending.met else mending.comparison.judged(Bounds())
            warnings += comparison.notes
            if not mending.met and not bounds:
                broken = "is broken" if comparison.error == math.inf else "measures wrong"
                warnings.append(
                    f"This model {broken} on these inputs. {mending.message} `halfwise blame` names the cause."
                )
            elif mending.only_in_fp32 and not bounds:
                warnings.append("Only an all-fp32 model was within 0.01, so that is what was written.")
        is_refused = bool(bounds and comparison and (not comparison.passed or (mending and mending.only_in_fp32)))
        if mending and mending.only_in_fp32 and is_refused:
            comparison = mending.before
        if not is_refused:
            facts, notes = export(plan, comparison, output, save_plan, report, progress)
            warnings += notes
    warn(warnings)
    if as_json:
        measured = comparison and comparison_json(comparison)
        mended = mending and mending.model_dump(exclude={"plan_json", "before", "comparison"})
        print_json({"output": None} | facts | {"comparison": measured, "mending": mended, "warnings": warnings})
        return int(is_refused)
    if not is_refused:
        show_export(facts, plan)
    if mending and is_refused:
        say(mending.message)
    elif mending and mending.changes:
        _show_changes(mending)
    if comparison:
        show_comparison(comparison)
    if comparison and is_refused:
        show_advice(comparison, has_plan=True)
        say("The bound was not met, so nothing was written.")
    return int(is_refused)
