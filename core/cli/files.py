"""The files that a command writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import Comparison, Model, Plan, Progress, check_target, convert, summarise, write_text

_ESTIMATES = {"kernels", "fp32_kernels", "traffic_bytes", "fp32_traffic_bytes", "input_shapes"}


def check_targets(model: Model, targets: Sequence[Path | None], sources: Sequence[Path | None]) -> None:
    """Before any work: no target may be unwritable, a source, or another target."""
    taken = [model.path, *model.data_files, *filter(None, sources)]
    for target in filter(None, targets):
        check_target(target, taken)
        taken.append(target)


def write_report(path: Path | None, plan: Plan, comparison: Comparison | None) -> None:
    if path:
        from .. import render_report

        write_text(path, render_report(plan, comparison))


def export(
    plan: Plan,
    comparison: Comparison | None,
    output: Path,
    save_plan: Path | None,
    report: Path | None,
    progress: Progress,
) -> tuple[dict[str, Any], list[str]]:
    """Returns what the JSON and the summary say of the export, and its notes."""
    written = convert(plan, output, progress)
    if save_plan:
        plan.save(save_plan)
    write_report(report, plan, comparison)
    summary = summarise(plan)
    facts = {
        "output": written.path,
        "data": written.data_path,
        "dtype": plan.dtype,
        "size_bytes": written.size_bytes,
        "source_bytes": plan.model.size_bytes,
        **summary.model_dump(include={"heavy_low", "heavy", "nodes_low", "nodes"}),
        "casts": written.casts,
        "target": plan.target,
        "repairs": [vars(repair) for repair in plan.repairs],
        "estimate": summary.model_dump(include=_ESTIMATES),
    }
    return facts, list(written.notes)
