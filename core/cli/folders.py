"""halfwise convert and halfwise compare, for a model folder."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .. import InputError, Progress, format_share, format_size, internal
from . import options as o
from . import views
from .files import facts_of
from .library import core
from .loading import spec_for
from .output import print_json, progress_bar, say, table, warn


def _inputs(folder: core.Folder, data: o.RealInputOptions) -> internal.FolderInputs | None:
    head = folder.components[folder.head or next(iter(folder.components))]
    spec = spec_for(head, data)
    return None if spec == core.InputSpec() else internal.FolderInputs(folder, spec)


def _comparison_json(found: core.FolderComparison) -> dict[str, Any]:
    """The deciding run's figures, with the verdict of all."""
    runs = [
        {"components": run.components, "end_to_end": run.is_end_to_end} | views.comparison_json(run.comparison)
        for run in found.runs
    ]
    notes = tuple(dict.fromkeys((*found.notes, *found.deciding.notes)))
    whole = found.model_dump(include={"culprit", "speeds"}, exclude={"speeds": {"__all__": views.TIMED_SAMPLES}})
    whole |= {"passed": found.passed, "failure": found.failure, "runs": runs, "notes": notes}
    return views.comparison_json(found.deciding) | whole


def _show_verdict(found: core.FolderComparison) -> None:
    run, lead = found.deciding, {True: "Passed", False: "Failed", None: "No verdict"}[found.passed]
    how = " end to end" * found.deciding_run.is_end_to_end
    say(f"{lead}{how} on {run.extent}, {run.origin}. {found.failure or run.headline.sentence}")


def _show_runs(found: core.FolderComparison) -> None:
    rows = []
    for run in found.runs:
        lead, verdict = run.comparison.headline, "FAIL" * (run.comparison.passed is False)
        figure = f"{lead.title} of {lead.output} {lead.figure} {lead.bound}"
        rows.append({"checked": run.title, "on": run.comparison.extent, "figure": figure, "": verdict})
    if rows[1:]:
        table(rows)


def _show_components(plan: core.FolderPlan, facts: dict[str, dict[str, Any]]) -> None:
    rows = []
    for name, own in facts.items():
        rescalings = sum(repair["kind"] == "rescale" for repair in own["repairs"])
        row = {"component": name, "size": format_size(own["size_bytes"])}
        row["of fp32"] = format_share(own["size_bytes"] / own["source_bytes"])
        row[f"heavy nodes in {plan.dtype}"] = f"{own['heavy_low']} of {own['heavy']}" * plan.plans[name].computes_low
        row |= {f"weights in {dtype}": f"{count:,}" for dtype, count in sorted(own["integers"].items())}
        row["rescalings"] = str(rescalings or "")
        row["fused"] = f"{len(own['fusions']['made']):,}" * own["fusions"]["fused"]
        rows.append(row)
    table(rows)
    if any(one["fusions"]["made"] and not one["fusions"]["fused"] for one in facts.values()):
        say("--fuse would write attention, norms and the like as fused ops, which take fewer kernels.")
    ports = (pair for one in plan.plans.values() if one.computes_low for pair in one.ports.items())
    if any(port.startswith("past") and kind == "fp32" for port, kind in ports):
        say(f"--io 'past*=low' would keep the KV cache in {plan.dtype}, which saves its Casts at every step.")
    say("--save-plan and --report give every node's reason.")


def _conversion_json(conversion: core.FolderConversion, export: core.FolderExport | None) -> dict[str, Any]:
    plan, found, mending = conversion.plan, conversion.comparison, conversion.mending
    return {
        "output": export and export.path,
        "dtype": plan.dtype,
        "target": plan.target,
        "layout": plan.layout,
        "variant": plan.variant,
        "size_bytes": export and export.size_bytes,
        "source_bytes": plan.folder.size_bytes,
        "comparison": found and _comparison_json(found),
        "mending": mending and mending.model_dump(exclude={"plan_json", "before", "comparison"}),
        "refusal": conversion.refusal,
        "warnings": conversion.warnings,
    }


def _show_refusal(conversion: core.FolderConversion) -> None:
    found = conversion.comparison
    views.show_refusal(conversion.refusal, found.deciding if found else None)
    if found:
        views.show_generation(found.deciding)
        _show_runs(found)


def _show_export(
    conversion: core.FolderConversion, export: core.FolderExport, facts: dict[str, dict[str, Any]], *, unchecked: bool
) -> None:
    found, folder = conversion.comparison, conversion.plan.folder
    if found:
        _show_verdict(found)
        views.show_agreements(found.deciding)
    else:
        views.show_not_run(is_replay=conversion.plan.replayed and not unchecked)
    share = format_share(export.size_bytes / folder.size_bytes)
    say(f"Wrote {export.path}: {format_size(export.size_bytes)}, {share} of fp32.")
    if found:
        if found.deciding.synthetic and folder.head:
            say(views.MADE_UP)
        views.show_generation(found.deciding, most=3)
        _show_runs(found)
    if conversion.mending and conversion.mending.is_changed:
        say(f"Fixed. {conversion.mending.message}")
    _show_components(conversion.plan, facts)


def _write(
    conversion: core.FolderConversion, output: Path, save_plan: Path | None, report: Path | None, progress: Progress
) -> tuple[core.FolderExport, dict[str, dict[str, Any]]]:
    plan = conversion.plan
    beside = {save_plan: plan.to_json()} if save_plan else {}
    if report:
        beside[report] = core.render_folder_report(plan, conversion.comparison)
    export = core.export_folder(conversion, output, progress, beside=beside)
    facts = {
        name: facts_of(one, export.components[name], core.summarise(one), core.find_fusions(one))
        for name, one in plan.plans.items()
    }
    return export, facts


def convert(
    path: Path,
    output: Path,
    options: o.PlanOptions,
    data: o.RealInputOptions,
    checks: dict[str, Any],
    layout: Any,
    save_plan: Path | None,
    report: Path | None,
    as_json: bool,
) -> int:
    """`checks` are the keywords `max_error`, `unchecked` and `budget`."""
    folder, others = core.open_folder(path), list(filter(None, (save_plan, report)))
    internal.folder_bounds(folder, checks["max_error"])
    plan, inputs = core.make_folder_plan(folder, layout=layout, **options.keywords), _inputs(folder, data)
    reads = inputs.paths if inputs and not checks["unchecked"] else filter(None, [data.path])
    core.check_folder_output(folder, output, others, variant=plan.variant, reads=reads)
    if options.plan_file and options.plan_file != save_plan:  # Only --save-plan may replace it.
        core.check_folder_output(folder, output, others, variant=plan.variant, reads=[options.plan_file])
    with progress_bar() as progress:
        conversion = core.prepare_folder(plan, inputs, progress=progress, **checks)
        export, facts = (None, {}) if conversion.refusal else _write(conversion, output, save_plan, report, progress)
    notes = (export or conversion.comparison or folder).notes
    if as_json:
        print_json(_conversion_json(conversion, export) | {"components": facts, "notes": notes})
    elif export:
        _show_export(conversion, export, facts, unchecked=checks["unchecked"])
        views.show_no_gpu(options, plan.dtype if plan.target == "cuda" else None)
    else:
        _show_refusal(conversion)
    warn(conversion.warnings)
    warn(notes, "note")
    return int(bool(conversion.refusal))


def compare(
    path: Path,
    options: o.PlanOptions,
    data: o.InputOptions,
    mixed: Path | None,
    measuring: dict[str, Any],
    report: Path | None,
    as_json: bool,
) -> int:
    """`measuring` are the keywords `device`, `max_error`, `metric`, `latency` and `profile`."""
    if measuring.pop("metric"):
        raise InputError("--metric judges the outputs of one model. Name its .onnx file, in place of the folder.")
    folder = core.open_folder(path)
    bounds = internal.folder_bounds(folder, measuring["max_error"])
    plan = None if mixed else core.make_folder_plan(folder, **options.keywords)
    inputs = _inputs(folder, data) or internal.FolderInputs(folder)
    core.check_run(next(iter(folder.components.values())), None, None, device=measuring["device"])
    for reads in (inputs.paths, filter(None, [options.plan_file])):
        core.check_folder_output(folder, None, filter(None, [report]), reads=reads)
    with progress_bar() as progress:
        plan = plan and internal.with_ranges(plan, inputs, progress.part(0, 0.4))
        target = options.target if mixed else None
        found = core.compare_folder(
            plan or folder, inputs, mixed=mixed, target=target, progress=progress.part(0.4, 1), **measuring
        )
    if plan and report:
        core.write_text(report, core.render_folder_report(plan, found))
    warnings = plan.warnings if plan else ()
    warn(warnings)
    problems = (speed.problem for speed in found.speeds.values() if speed.problem)
    of_runs = (note for run in found.runs for note in run.comparison.notes)
    warn(dict.fromkeys((*found.notes, *of_runs, *problems)), "note")
    if as_json:
        print_json(_comparison_json(found) | {"warnings": warnings})
    else:
        _show_verdict(found)
        _show_runs(found)
        views.show_comparison(found.deciding)
        for name, speed in found.speeds.items():
            say(f"{name}:")
            views.show_speed(speed.latency, speed.profile, found.deciding)
        views.show_passing_bounds(found.deciding, bounds)
    return int(not found.passed)
