"""The files that a command writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import Comparison, Model, Plan, Progress, check_target, convert, write_text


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
    low = {node for node, decision in plan.nodes.items() if decision.precision != "fp32"}
    heavy = [node.id for node in plan.graph_nodes if node.heavy and node.id in plan.nodes]
    facts = {
        "output": written.path,
        "data": written.data_path,
        "dtype": plan.dtype,
        "size_bytes": written.size_bytes,
        "source_bytes": plan.model.size_bytes,
        "heavy_low": len(low.intersection(heavy)),
        "heavy": len(heavy),
        "nodes_low": len(low),
        "nodes": len(plan.nodes),
        "casts": written.casts,
    }
    return facts, list(written.notes)
