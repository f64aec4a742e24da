"""The files that a command writes."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .. import Progress, internal
from .library import core

_ESTIMATES = {"kernels", "fp32_kernels", "traffic_bytes", "fp32_traffic_bytes", "input_shapes"}
_NODES_OF_FUSIONS = {key: {"__all__": {"nodes"}} for key in ("made", "missed")}  # The plan file has them.


def check_files(
    model: core.Model,
    inputs: Iterable[core.Inputs | None],
    plan: Path | None,
    output: Path | None = None,
    save_plan: Path | None = None,
    report: Path | None = None,
    *,
    reads: Iterable[Path] = (),
) -> None:
    """Checks all of a command's paths before any work. `reads` are the files that it reads besides those named."""
    samples = [file for some in inputs if some for file in some.paths]
    # Each set by itself, or a file that lies among the samples would be taken for one.
    for read in (samples, *([file] for file in reads)):
        core.check_outputs(model, output, filter(None, (save_plan, report)), reads=read)
    if plan:  # Only --save-plan may replace it.
        core.check_outputs(model, output, filter(None, [report]), reads=[plan])


def write_files(
    conversion: core.Conversion, output: Path, save_plan: Path | None, report: Path | None, progress: Progress
) -> tuple[dict[str, Any], list[str]]:
    """Writes the model, and the plan and the report if asked. Returns the facts to print, and the export's notes."""
    plan = conversion.plan
    beside = {save_plan: plan.to_json()} if save_plan else {}
    if report:
        beside[report] = core.render_report(plan, conversion.comparison)
    with ThreadPoolExecutor(1) as meanwhile:  # The export mostly waits, for its load check and for the disk.
        summarised, fused = meanwhile.submit(core.summarise, plan), meanwhile.submit(core.find_fusions, plan)
        written = core.export(conversion, output, progress, beside=beside)
    return facts_of(plan, written, summarised.result(), fused.result()), list(written.notes)


def facts_of(
    plan: core.Plan, written: internal.Written, summary: core.Summary, fusions: core.Fusions
) -> dict[str, Any]:
    return {
        "output": written.path,
        "data": written.data_path,
        "dtype": plan.dtype,
        "size_bytes": written.size_bytes,
        "source_bytes": plan.model.size_bytes,
        **summary.model_dump(include={"heavy_low", "heavy", "nodes_low", "nodes", "safety", "integers"}),
        "casts": written.casts,
        "needs_onnxruntime": written.needs_onnxruntime,
        "target": plan.target,
        "ports": plan.ports,
        "low_weights": len(plan.low_weights),
        "repairs": [{"name": repair.name, **vars(repair)} for repair in plan.repairs],
        "fusions": {"fused": plan.fuse} | fusions.model_dump(exclude=_NODES_OF_FUSIONS),
        "estimate": summary.model_dump(include=_ESTIMATES),
    }
