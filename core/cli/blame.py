"""halfwise blame"""

import shlex
from pathlib import Path

from .. import blame, open_model
from .options import InputOptions, PlanOptions
from .output import print_json, progress_bar, say, table, warn
from .setup import inputs_for, plan_for
from .views import comparison_json, error_text, show_comparison

_SHOWN, _EXPLAINED = 10, 3


def run(path: Path, options: PlanOptions, data: InputOptions, device: str, as_json: bool) -> int:
    model = open_model(path)
    inputs = inputs_for(model, data)
    with progress_bar() as progress:
        plan, warnings = plan_for(model, options, inputs, progress)
        result = blame(plan, inputs, device=device, progress=progress)
    warn(warnings)
    warn(result.comparison.notes + result.notes, "note")
    if as_json:
        print_json(
            comparison_json(result.comparison)
            | result.model_dump(exclude={"comparison", "notes"})
            | {"warnings": warnings}
        )
        return 0
    show_comparison(result.comparison)
    for text in result.rescalings:
        say(text)
    if not result.nodes:
        say(f"No node is in {plan.dtype}, so none is to blame.")
        return 0
    shown = result.nodes[:_SHOWN]
    say(f"The worst {len(shown)} of {len(result.nodes)} causes, from {result.evaluations} evaluations:")
    table(
        ("node", "op", "cause", "share", "error alone", "predicted after fixing down to here"),
        [
            (
                item.id,
                item.op_type,
                item.kind,
                f"{max(item.shares.values()):.0%}",
                error_text(item.error_alone),
                error_text(item.expected_error),
            )
            for item in shown
        ],
    )
    noise = max((item.error_alone for item in result.nodes if item.kind == "rounding"), default=0)
    urgent = [item for item in result.nodes if item.kind != "rounding" and item.error_alone >= noise] or shown[:1]
    for item in urgent[:_EXPLAINED]:
        say(f"{item.id}: {item.explanation}")
    say("To fix, add: " + " ".join(f"--never {shlex.quote(fix.selector)}" for item in urgent for fix in item.fix))
    if all(item.other_type_fix for item in urgent):
        fixes = [fix for item in urgent for fix in item.other_type_fix]
        flags = " ".join(f"--{fix.dtype} {shlex.quote(fix.selector)}" for fix in fixes)
        say(f"Or, to keep them in 16 bits: {flags}")
    return 0
