"""halfwise convert"""

import math
from pathlib import Path
from typing import Any, NamedTuple

from .. import Bounds, Comparison, InputError, Inputs, Mending, Plan, Progress, open_model
from .files import check_files, export
from .options import PlanOptions, RealInputOptions
from .output import print_json, progress_bar, say, table, warn
from .setup import inputs_for, plan_for
from .transfer import show_transfer, transfer_json
from .views import comparison_json, evaluations_text, named, show_advice, show_comparison, show_export

_CHANGES_SHOWN = 10


class _Measured(NamedTuple):
    plan: Plan
    comparison: Comparison | None = None
    mending: Mending | None = None
    warnings: tuple[str, ...] = ()


def _on_synthetic(plan: Plan, inputs: Inputs, bounds: Bounds, progress: Progress) -> _Measured:
    """Only measures: synthetic inputs can fail a plan, but are no reason to change one."""
    from .. import compare

    comparison = compare(plan, inputs, device="cpu", max_error=bounds, progress=progress)
    caveat = "The bound was checked on synthetic inputs alone. Gate on real ones, with --inputs."
    return _Measured(plan, comparison, None, (*comparison.notes, caveat))


def _fixed(plan: Plan, inputs: Inputs, bounds: Bounds | None, budget: float | None, progress: Progress) -> _Measured:
    """Measures and fixes the plan. With `bounds`, a failure refuses the export; without, it is a warning."""
    from .. import mend, parse_plan

    result = mend(plan, inputs, bounds, device="cpu", budget=budget, progress=progress)
    comparison, warnings = result.comparison, list(result.comparison.notes)
    if bounds:
        if result.only_in_fp32:  # An all-fp32 export is no conversion, so report the original plan's failure.
            return _Measured(plan, result.before, result, result.before.notes)
    elif result.met:
        comparison = comparison.judged(Bounds())
        warnings += [f"The export is all fp32. {result.message}"] * result.only_in_fp32
    else:
        broken = "is broken" if comparison.error == math.inf else "measures wrong"
        warnings.append(f"This model {broken} on these inputs. {result.message} `halfwise blame` names the cause.")
    fixed = parse_plan(plan.model, result.plan_json) if result.changes else plan
    return _Measured(fixed, comparison, result, tuple(warnings))


def _show_changes(result: Mending, plan: Plan) -> None:
    say(f"Fixed, in {evaluations_text(result)}: {result.message}")
    shown = result.changes[:_CHANGES_SHOWN]
    table(("node", "why"), [(named(plan, change.selector.removeprefix("id:")), change.note) for change in shown])
    if more := len(result.changes) - len(shown):
        say(f"  and {more:,} more, which --save-plan lists.")


def run(
    path: Path,
    options: PlanOptions,
    data: RealInputOptions,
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
    if not data.path and not bounds and data != RealInputOptions():
        raise InputError("These options describe inputs, and none were given. Add --inputs, or leave them out.")
    model, facts = open_model(path), dict[str, Any]()
    inputs = inputs_for(model, data) if data.path or bounds else None
    check_files(model, [inputs], options.file, output, save_plan, report)
    with progress_bar() as progress:
        planned = plan_for(model, options, inputs, progress)
        plan, warnings = planned.plan, planned.warnings
        is_converted = plan.warning("already_converted") is not None
        outcome = _Measured(plan)
        if inputs and bounds and inputs.synthetic:
            outcome = _on_synthetic(plan, inputs, bounds, progress)
        elif inputs and (bounds or not is_converted):
            outcome = _fixed(plan, inputs, bounds, budget, progress)
        plan, comparison, mending, found = outcome
        warnings += found
        if budget is not None and not data.path:
            warnings.append("--budget has no effect: it limits the search for a fix, which needs --inputs.")
        is_refused = bool(bounds and comparison and not comparison.passed)
        if not is_refused:
            facts, notes = export(plan, comparison, output, save_plan, report, progress)
            warnings += notes
    warn(warnings)
    if as_json:
        measured = comparison and comparison_json(comparison)
        fix = mending and mending.model_dump(exclude={"plan_json", "before", "comparison"})
        rest = {"comparison": measured, "mending": fix, "warnings": warnings}
        print_json({"output": None} | facts | transfer_json(planned._replace(plan=plan)) | rest)
        return int(is_refused)
    show_transfer(planned._replace(plan=plan))
    if not is_refused:
        show_export(facts, plan)
    if mending and is_refused:
        say(mending.message)
    elif mending and mending.changes:
        _show_changes(mending, plan)
    if comparison:
        show_comparison(comparison)
    if comparison and is_refused:
        show_advice(comparison, has_plan=True)
        say("The bound was not met, so nothing was written.")
    return int(is_refused)
