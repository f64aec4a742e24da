"""Results as a person reads them, and as JSON."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from .. import format_bound, format_count, format_error, format_number, format_share, format_size, internal
from .library import core
from .options import PlanOptions
from .output import say, table

_SHOWN, _REASONS, _TRANSFERS_SHOWN = 8, 4, 10
_PLOT_DATA = {"reference_values", "mixed_values"}
_TIMES: dict[str, Any] = {"fp32": {"samples"}, "mixed": {"samples"}}
TIMED_SAMPLES: dict[str, Any] = {"latency": _TIMES | {"decode": _TIMES}}  # Left out of JSON.
MADE_UP = "Made-up inputs show gross faults only. Give your own with --inputs, to check the error that you will get."


def named(plan: core.Plan, node: str) -> str:
    scope = plan.where(node)
    return f"{node} ({scope})" if scope else node


def evaluations_text(result: core.Blame | core.Mending | core.Tuning) -> str:
    reused = f", {result.reused:,} of them from an earlier run" * bool(result.reused)
    return format_count(result.evaluations, "evaluation") + reused


def show_written(facts: dict[str, Any], plan: core.Plan) -> None:
    size = facts["size_bytes"]
    beside = f" and {facts['data']}" if facts["data"] else ""
    say(f"Wrote {facts['output']}{beside}: {format_size(size)}, {format_share(size / plan.model.size_bytes)} of fp32.")


def show_plan(facts: dict[str, Any], plan: core.Plan) -> None:
    for alike in core.weight_groups(plan)[:_SHOWN]:
        first = f"{'from ' * (len(alike.nodes) > 1)}{named(plan, alike.nodes[0])}"
        say(f"Weights in {alike.type}: {format_count(len(alike.nodes), 'node')}, {first}. {alike.reason}")
    if plan.low_weights:
        weights = format_count(len(plan.low_weights), "weight")
        say(f"Stored in {plan.dtype} and widened as the model loads: {weights} of fp32 nodes.")
    if len(set(plan.ports.values())) > 1:
        low = core.fold_names(plan.low_ports)
        say(f"Inputs and outputs in {plan.dtype}: {', '.join(low)}.")
    if not plan.computes_low:
        say("Every node computes in fp32, as in the source.")
        if plan.integer_weights:
            say("Integer weights speed up few tokens at a time, and may slow down many. `compare --latency` times it.")
        _show_fusions(plan)
        return
    types = " or ".join(plan.low_types)
    say(
        f"In {types}: {facts['heavy_low']} of {facts['heavy']} heavy nodes, and {facts['nodes_low']:,} of "
        f"{facts['nodes']:,} float nodes in all. Casts added: {facts['casts']:,}."
    )
    estimate = facts["estimate"]
    shapes = ", ".join(
        dict.fromkeys("x".join(map(str, shape)) or "scalar" for shape in estimate["input_shapes"].values())
    )
    say(
        f"Estimated for {plan.target} after its fusions, not measured, on inputs of {shapes or 'unknown shape'}: "
        f"{estimate['kernels']:,} kernels (fp32: {estimate['fp32_kernels']:,}) and "
        f"{format_size(estimate['traffic_bytes'])} of memory traffic "
        f"(fp32: {format_size(estimate['fp32_traffic_bytes'])})."
    )
    _show_fusions(plan)
    if safety := facts["safety"]:
        say(safety["sentence"])
        _show_thin(safety["thin"], plan)
    _show_repairs(plan)
    # Constants, follow nodes and the nodes within a norm are fp32 in every good conversion.
    groups = [group for group in core.fp32_groups(plan) if group.code not in ("constant", "follow", "region")]
    for group in groups[:_REASONS]:
        nodes = f"{format_count(len(group.nodes), 'node')} in fp32"
        say(f"{group.title}: {nodes}, {'from ' * (len(group.nodes) > 1)}{named(plan, group.nodes[0])}.")
    if groups:
        say(f"{'There are more. ' * (len(groups) > _REASONS)}--save-plan and --report give every node's reason.")


def _show_fusions(plan: core.Plan) -> None:
    found = core.find_fusions(plan)
    saving = f", for an estimated {found.saving}" * bool(found.saving)
    if not plan.fuse:
        if found.saves:
            say(f"--fuse would fuse {found.counts}{saving}. The file then needs {found.needs}.")
        return
    if found.made or not plan.warning("fuses_itself"):
        say(f"Fused: {found.counts}{saving}." if found.made else "Nothing was fused.")
    alike: dict[tuple[str, str], list[core.FusionInfo]] = {}
    for miss in found.missed:  # Reasons that differ only in the nodes that they name count as one.
        alike.setdefault((miss.kind, re.sub("'.*?'", "", miss.explanation)), []).append(miss)
    for first, *more in list(alike.values())[:_REASONS]:
        others = f", and {len(more):,} more" * bool(more)
        say(f"The {first.kind} at {named(plan, first.node)}{others}. {first.explanation}")


def _show_thin(nodes: Mapping[str, float], plan: core.Plan) -> None:
    listed = [f"{named(plan, node)} at {internal.format_headroom(times)}" for node, times in nodes.items()]
    if listed:
        more = f", and {len(listed) - _REASONS:,} more" * (len(listed) > _REASONS)
        say(f"Thin headroom, so larger inputs may overflow: {', '.join(listed[:_REASONS])}{more}.")


def _show_repairs(plan: core.Plan) -> None:
    """Each rescaling by itself, since it answers an overflow. Of the routine repairs, the first of each kind."""
    shown = [one for one in plan.repairs if one.kind == "rescale"][:_REASONS]
    shown += {one.kind: one for one in reversed(plan.repairs) if one.kind != "rescale"}.values()
    for repair in shown:
        say(f"Repaired: {repair.reason} To leave it: --skip-repair {internal.quoted(repair.name)}")
    if more := len(plan.repairs) - len(shown):
        say(f"And {format_count(more, 'more repair')}, which --save-plan lists.")


def _verdict(output: internal.OutputError) -> str:
    if output.shape_changed:
        return "FAIL: the shape changed"
    if output.nothing_compared:
        return "FAIL: nothing compared" if output.passed is False else "nothing compared"
    if output.non_finite:
        return "FAIL: NaN or Inf"
    if output.passed is None or (check := output.deciding) is None:
        return ""
    if check.figure == "row" and not check.passed:
        return f"FAIL: {output.worst_row_at} is ruined"
    figure = f"{check.title} {format_error(check.value, check.bound)}, " * (check.figure != "error")
    return f"{'FAIL: ' * (not check.passed)}{figure}{'within' if check.passed else 'over'} {format_bound(check.bound)}"


def show_verdict(result: core.Comparison) -> None:
    lead = {True: "Passed", False: "Failed", None: "No verdict"}[result.passed]
    against = f", against {result.reference}" * (result.reference != "fp32")
    say(f"{lead} on {result.extent}, {result.origin}{against}. {result.failure or result.headline.sentence}")


def show_refusal(refusal: str | None, run: core.Comparison | None) -> None:
    say(f"Failed on {run.extent}, so nothing was written." if run else "Not run, so nothing was written.")
    say(refusal or "")


def show_not_run(*, is_replay: bool) -> None:
    say("Replayed as it is locked: nothing was run." if is_replay else "Not checked: nothing was run.")


def _output_row(name: str, output: internal.OutputError) -> dict[str, str]:
    def cell(value: float | None, form: Callable[..., str], *more: Any) -> str:
        return "" if value is None or not math.isfinite(value) else form(value, *more)

    return {
        "output": name,
        "error": "" if output.no_figure else format_error(output.error, output.bound),
        "emulated": "" if output.emulated_error is None else format_error(output.emulated_error, output.bound),
        "worst row": cell(output.worst_row, format_error),
        "metric": output.metric,
        "max abs": cell(output.max_abs, format_number),
        "cosine": cell(output.cosine, format, ".6f"),
        "SNR dB": cell(output.snr_db, format, ".1f"),
        "non-finite": f"{output.non_finite:,}",
        "top-1": cell(output.top1_agreement, format, ".1%"),
        "": _verdict(output),
    }


def show_comparison(result: core.Comparison, where: str = "") -> None:
    folded = result.folded()
    say(f"Error {where or 'against ' + result.reference}, {result.origin}, on {result.extent}:")
    table([_output_row(name, output) for name, output in folded.items()])
    if len(folded) < len(result.outputs):
        say("Outputs that differ only by a number share a row, which shows the worst of them. --json has each.")
    show_agreements(result)
    show_generation(result)
    show_speed(result.latency, result.profile, result)


def show_speed(latency: internal.Latency | None, profile: internal.Profile | None, run: core.Comparison) -> None:
    for step, times in latency.steps.items() if latency else ():
        _show_latency(times, step, has_tf32="tf32" in run.environment)
    if profile:
        _show_profile(profile)


def show_no_gpu(options: PlanOptions, dtype: str | None) -> None:
    """`dtype` is that of a file which was written for CUDA."""
    if dtype and not options.target and not options.plan_file and not core.has_gpu():
        say(
            f"No GPU was found here, and {dtype} does not speed up a CPU. This file is for CUDA; "
            "--target cpu makes a smaller file for a CPU."
        )


def show_agreements(result: core.Comparison) -> None:
    for item in result.findings[:_SHOWN]:
        say(f"{item.output}: {item.words}.")


def show_generation(result: core.Comparison, most: int = _SHOWN) -> None:
    noun = result.answers.noun if result.answers and result.answers.noun in ("image", "clip") else "prompt"
    for text in sorted(result.generation, key=lambda text: text.first_difference is None)[:most]:
        say(f"{noun.title()}: {text.prompt}")
        if text.first_difference is None:
            say(f"  both:  {text.fp32}")
        else:
            for line in (f"fp32:  {text.fp32}", f"mixed: {text.mixed}", text.parting):
                say(f"  {line}")
    if result.generation[most:]:
        say(f"And {format_count(len(result.generation) - most, f'more {noun}')}, which --json lists.")


def show_passing_bounds(result: core.Comparison, bounds: core.Bounds) -> None:
    if passing := core.passing_bounds(result, bounds):
        say(f"It would pass with {' '.join(f'--max-error {internal.quoted(bound)}' for bound in passing)}")


def show_advice(result: core.Comparison, bounds: core.Bounds, *, has_plan: bool) -> None:
    """What to do about a run that failed."""
    show_passing_bounds(result, bounds)
    if result.passed is False and result.no_figure != "nothing compared":
        blame = "halfwise blame" if has_plan else "halfwise blame --mixed"
        say(f"`{blame}` names the cause, and `halfwise tune` finds a plan.")


def speedup_text(latency: internal.Latency) -> str:
    least, most = latency.interval
    return f"{latency.speedup:.2f}x, {latency.verdict} (95% interval {least:.2f} to {most:.2f})"


def _show_latency(latency: internal.Latency, step: str, *, has_tf32: bool) -> None:
    turns = "in alternating rounds" if latency.alternated else "one model after the other"
    say(f"Latency{f' of a {step}' * bool(step)} in ms, measured on {latency.device}, {turns}:")
    rows = []
    for name, times in (("fp32 (TF32 on)" if has_tf32 else "fp32", latency.fp32), ("mixed", latency.mixed)):
        figures = {"median": times.median, "p90": times.p90, "p99": times.p99, "with copies": times.end_to_end}
        rows.append({"model": name} | {heading: format_number(ms) for heading, ms in figures.items()})
    table(rows)
    say(f"Speed-up: {speedup_text(latency)}.")


def _show_profile(profile: internal.Profile) -> None:
    fp32, mixed = profile.fp32.by_op, profile.mixed.by_op
    say(f"Time by op in ms, profiled on {profile.device}; Casts are {format_share(profile.mixed.cast_share)} of mixed:")
    ops = sorted({*fp32, *mixed}, key=lambda op: -max(fp32.get(op, 0), mixed.get(op, 0)))[:_SHOWN]
    table([{"op": op, "fp32": format_number(fp32.get(op, 0)), "mixed": format_number(mixed.get(op, 0))} for op in ops])
    if profile.deviations:
        say(f"Not run as planned: {len(profile.deviations):,} (--json lists all).")
        table([{"node": one.node_id, "planned": one.planned, "ran": one.actual} for one in profile.deviations[:_SHOWN]])


def show_transfer(planned: core.Planned | None) -> None:
    """Prints what was carried over and what changed. Dropped overrides are printed with the warnings."""
    if planned is None or planned.transfer is None:
        return
    plan, transfer = planned.plan, planned.transfer
    say(f"Transferred. {transfer.message}")
    carried = [
        {
            "override": item.old.selector,
            "is now": item.new[0].selector + f" and {len(item.new) - 1:,} more" * (len(item.new) > 1),
            "colour": item.old.says,
            "by": "tuned" if item.old.tuned else "you",
        }
        for item in sorted(transfer.carried, key=lambda item: item.old.tuned)
    ]
    changes = [
        {"node": one.id, "scope": plan.where(one.id), "was": one.before or "new", "is": one.after}
        for one in transfer.changes(plan)
    ]
    for rows in filter(None, (carried, changes)):
        table(rows[:_TRANSFERS_SHOWN])
        if rows[_TRANSFERS_SHOWN:]:
            say(f"  and {len(rows) - _TRANSFERS_SHOWN:,} more, which --json lists.")


def transfer_json(planned: core.Planned | None) -> dict[str, Any]:
    """The "transfer" key for a command's JSON. Empty without --transfer."""
    if planned is None or planned.transfer is None:
        return {}
    plan, transfer = planned.plan, planned.transfer
    parts = {"carried": transfer.carried, "dropped": transfer.dropped, "changes": transfer.changes(plan)}
    listed = {key: [item.model_dump() for item in items] for key, items in parts.items()}
    return {"transfer": listed | {"new": transfer.new_nodes, "matched": len(transfer.matches)}}


def comparison_json(result: core.Comparison) -> dict[str, Any]:
    """The comparison as JSON data. `latency_ms` is set only for a GPU; a CPU's times are under `latency` alone."""
    data = result.model_dump(
        exclude={
            "outputs": {"__all__": _PLOT_DATA},
            **TIMED_SAMPLES,
            "answers": {"examples"},
        }
    )
    data["inputs"], data["headline"] = result.extent, result.headline._asdict()
    if result.on_built_in:
        data["on_built_in"] = comparison_json(result.on_built_in)
    times = result.latency if result.latency and result.latency.on_gpu else None
    data["worst_error"] = data.pop("error")  # At the top, "error" means that the command failed.
    return data | {"latency_ms": times and {"fp32": times.fp32.median, "mixed": times.mixed.median}}
