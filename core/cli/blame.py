"""halfwise blame"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import (
    Blame,
    Bounds,
    InputError,
    Override,
    Plan,
    blame,
    blame_file,
    format_error,
    format_share,
    open_mixed,
    open_model,
    shorten,
)
from ..internal import Suspect, quoted
from .files import check_files
from .loading import checked_inputs
from .options import InputOptions
from .output import print_json, progress_bar, say, table, warn
from .plan_options import PlanOptions
from .transfer import show_transfer, transfer_json
from .views import comparison_json, evaluations_text, show_comparison, show_verdict

_SHOWN, _EXPLAINED = 10, 3
_MOST_FLAGS = 6


def _flags(overrides: Sequence[Override]) -> str:
    return " ".join(f"--{item.dtype or item.colour} {quoted(item.selector)}" for item in overrides)


def _errors(item: Suspect, result: Blame) -> tuple[str, str]:
    """The suspect's error alone, and the error predicted after its fix. Each is rounded to suit its output's bound."""
    bounds = {name: output.bound for name, output in result.comparison.outputs.items()}
    worst = max(item.expected_errors, key=item.expected_errors.__getitem__, default="")
    alone = "shape changed" if item.kind == "shape" else format_error(item.error_alone, bounds.get(item.output))
    return alone, format_error(item.expected_error, bounds.get(worst))


def _show_causes(result: Blame) -> None:
    shown = result.nodes[:_SHOWN]
    say(f"The worst {len(shown)} of {len(result.nodes)} causes, from {evaluations_text(result)}:")
    table(
        ("node", "op", "scope", "cause", "share", "error alone", "predicted after fixing down to here"),
        [
            (
                item.id,
                item.op_type,
                item.scope,
                item.kind + f" in {len(item.members):,} nodes" * (item.layers > 1),
                format_share(item.share[1]) + f" of {item.share[0]}" * (len(result.comparison.outputs) > 1),
                *_errors(item, result),
            )
            for item in shown
        ],
    )
    for item in result.urgent[:_EXPLAINED]:
        say(f"{item.id}: {item.explanation}")
    if trips := result.round_trips:
        say(f"Needless round trips between fp32 nodes: {len(trips):,}, '{trips[0].down}' first. --json lists all.")


def _show_fix(
    plan: Plan, result: Blame, urgent: Sequence[Suspect], fix: Sequence[Override], *, of_a_file: bool
) -> None:
    if {item.id for item in urgent} & {trip.down for trip in result.round_trips}:
        say("No node list removes those Casts. Halfwise's export of the same precisions has none of them.")
    if len(fix) > _MOST_FLAGS:
        say(f"The fix takes {len(fix):,} overrides, too many for a command line.")
    elif fix:
        say(f"To fix, {'keep these in fp32' if of_a_file else 'add'}: {_flags(fix)}")
    if all(item.other_type_fix for item in urgent):
        other = shorten(plan, [override for item in urgent for override in item.other_type_fix])
        if len(other) <= _MOST_FLAGS:
            say(f"Or, to keep them in 16 bits: {_flags(other)}")


def run(
    path: Path,
    options: PlanOptions,
    mixed: Path | None,
    data: InputOptions,
    device: str,
    max_error: list[str],
    budget: float | None,
    save_plan: Path | None,
    as_json: bool,
) -> int:
    if mixed and not options.only_target:
        raise InputError("--mixed blames a finished file, which has no plan. Leave out the plan options but --target.")
    bounds, model = Bounds.parse(max_error), open_model(path)
    file, planned = (open_mixed(model, mixed), None) if mixed else (None, options.plan(model))
    inputs = checked_inputs(model, data, bounds, device)
    check_files(model, [inputs], options.plan_file, save_plan=save_plan, reads=file.files if file else ())
    with progress_bar() as progress:
        shared: dict[str, Any] = {"device": device, "max_error": bounds, "budget": budget, "progress": progress}
        if planned:
            planned = planned.with_ranges(inputs, progress)
            plan, result = planned.plan, blame(planned.plan, inputs, **shared)
        elif file:
            result = blame_file(model, file, inputs, target=options.target, **shared)
            plan = file.adopt(target=result.comparison.target or "cuda")
    has_failed = result.comparison.passed is False
    causes = (has_failed and result.needed(bounds)) or result.urgent
    fix = shorten(plan, [override for item in causes for override in item.fix])
    if save_plan:
        plan.override(*fix).save(save_plan)
    warnings = planned.warnings if planned else ()
    warn(warnings)
    warn(result.comparison.notes + result.notes, "note")
    if as_json:
        details = result.model_dump(exclude={"comparison", "notes"}) | {"fix": list(map(vars, fix))}
        print_json(comparison_json(result.comparison) | details | transfer_json(planned) | {"warnings": warnings})
        return 0
    show_transfer(planned)
    show_verdict(result.comparison)
    show_comparison(result.comparison)
    for text in result.rescalings:
        say(text)
    if result.nodes:
        _show_causes(result)
        _show_fix(plan, result, causes, fix, of_a_file=bool(mixed))
    else:
        say(f"No node{' before these outputs' * bool(bounds.outputs)} is in {plan.dtype}, so none is to blame.")
    subject = "the file's precisions as a plan, with the fix" if mixed else "the plan with the fix"
    if save_plan:
        say(f"Wrote {save_plan}: {subject}. `halfwise convert --plan` takes it; give that --inputs, to measure it.")
    elif mixed or len(fix) > _MOST_FLAGS:
        say(f"--save-plan F writes {subject}.")
    return 0
