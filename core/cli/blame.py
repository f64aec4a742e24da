"""halfwise blame"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from .. import InputError, format_error, format_share, internal
from . import options as o
from .files import check_files
from .library import core
from .loading import checked_inputs
from .output import print_json, progress_bar, say, table, warn
from .views import comparison_json, evaluations_text, show_comparison, show_transfer, show_verdict, transfer_json

_SHOWN, _EXPLAINED = 10, 3
_MOST_FLAGS = 6
_BUDGET_HELP = (
    "Stop refining the ranking after this long. The command takes longer: loading, the ranges, the plan's own "
    "evaluation, the search for overflows and a few last evaluations are never cut short."
)


def _as_flags(overrides: Sequence[core.Override]) -> str:
    return " ".join(
        f"--{item.says}{'-weights' * (item.weights == 'float')} {internal.quoted(item.selector)}" for item in overrides
    )


def _cause_row(item: internal.Suspect, result: core.Blame) -> dict[str, str]:
    """Each error is rounded to suit its output's bound."""
    bounds = {name: output.bound for name, output in result.comparison.outputs.items()}
    worst = max(item.expected_errors, key=item.expected_errors.__getitem__, default="")
    alone = "shape changed" if item.kind == "shape" else format_error(item.error_alone, bounds.get(item.output))
    return {
        "node": item.id,
        "op": item.op_type,
        "scope": item.scope,
        "cause": item.kind + f" in {len(item.members):,} nodes" * (item.layers > 1),
        "share": format_share(item.share[1]) + f" of {item.share[0]}" * (len(bounds) > 1),
        "error alone": alone,
        "predicted after fixing down to here": format_error(item.expected_error, bounds.get(worst)),
    }


def _show_causes(result: core.Blame) -> None:
    shown = result.nodes[:_SHOWN]
    say(f"The worst {len(shown)} of {len(result.nodes)} causes, from {evaluations_text(result)}:")
    table([_cause_row(item, result) for item in shown])
    for item in result.urgent[:_EXPLAINED]:
        say(f"{item.id}: {item.explanation}")
    if trips := result.round_trips:
        say(f"Needless round trips between fp32 nodes: {len(trips):,}, '{trips[0].down}' first. --json lists all.")


def _show_fix(
    plan: core.Plan,
    result: core.Blame,
    urgent: Sequence[internal.Suspect],
    fix: Sequence[core.Override],
    *,
    of_a_file: bool,
) -> None:
    if {item.id for item in urgent} & {trip.down for trip in result.round_trips}:
        say("No node list removes those Casts. Halfwise's export of the same precisions has none of them.")
    if len(fix) > _MOST_FLAGS:
        say(f"The fix takes {len(fix):,} overrides, too many for a command line.")
    elif fix:
        say(f"To fix, {'keep these in fp32' if of_a_file else 'add'}: {_as_flags(fix)}")
    if all(item.other_type_fix for item in urgent):
        other = core.shorten(plan, [override for item in urgent for override in item.other_type_fix])
        if len(other) <= _MOST_FLAGS:
            say(f"Or, to keep them in 16 bits: {_as_flags(other)}")


def run(
    model_path: o.ModelPath,
    options: o.PlanOptions,
    data: o.InputOptions,
    mixed: o.MixedFlag = None,
    device: o.DeviceFlag = "auto",
    max_error: o.MaxErrorFlag = None,
    budget: Annotated[float | None, Option(metavar="SECONDS", help=_BUDGET_HELP)] = None,
    save_plan: Annotated[Path | None, Option(metavar="F", help="Write the plan with the fix in it.")] = None,
    as_json: o.JsonFlag = False,
) -> int:
    """Name the nodes that cause the error."""
    if mixed and not options.only_target:
        raise InputError("--mixed blames a finished file, which has no plan. Leave out the plan options but --target.")
    bounds, model = core.Bounds.parse(max_error or ()), core.open_model(model_path)
    file, planned = (core.open_mixed(model, mixed), None) if mixed else (None, options.plan(model))
    if planned:
        internal.refuse_idle(planned.plan)
    inputs = checked_inputs(model, data, bounds, device)
    check_files(model, [inputs], options.plan_file, save_plan=save_plan, reads=file.files if file else ())
    with progress_bar() as progress:
        shared: dict[str, Any] = {"device": device, "max_error": bounds, "budget": budget, "progress": progress}
        if planned:
            planned = planned.with_ranges(inputs, progress)
            plan, result = planned.plan, core.blame(planned.plan, inputs, **shared)
        elif file:
            result = core.blame_file(model, file, inputs, target=options.target, **shared)
            plan = file.adopt(target=result.comparison.target or "cuda")
    has_failed = result.comparison.passed is False
    causes = (has_failed and result.needed(bounds)) or result.urgent
    fix = core.shorten(plan, [override for item in causes for override in item.fix])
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
