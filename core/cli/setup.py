"""From options to inputs and a plan."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import (
    InputError,
    Inputs,
    Model,
    Override,
    Plan,
    Preprocessing,
    Progress,
    Transfer,
    load_function,
    load_inputs,
    load_plan,
    measure_ranges,
    resolve,
    transfer_plan,
)
from .options import TRANSFER_NEEDS_PLAN, InputOptions, PlanOptions, RealInputOptions


def inputs_for(model: Model, options: RealInputOptions) -> Inputs:
    made_up = options if isinstance(options, InputOptions) else InputOptions()
    kinds = [text.rpartition("=") for text in options.kind or ()]
    return load_inputs(
        model,
        options.path,
        shapes=",".join(made_up.shapes or ()),
        ranges=",".join(made_up.ranges or ()),
        seed=made_up.seed,
        samples=made_up.samples,
        processor=options.processor,
        preprocessing=Preprocessing.parse(options.size, options.layout, options.mean, options.std, options.sample_rate),
        labels=options.labels,
        generate=options.generate or 0,
        kinds={name or model.outputs[0].name: kind for name, _, kind in kinds},
    )


def metric_for(named: str | None) -> Callable[..., float] | None:
    if named is None:
        return None
    function = load_function(named)

    def metric(fp32: Any, mixed: Any) -> float:
        value = function(fp32, mixed)
        try:
            return float(value)
        except (TypeError, ValueError):
            raise InputError(f"{named} gave a {type(value).__name__}. It must return one number: an error.") from None

    return metric


def _overrides(options: PlanOptions) -> list[Override]:
    """Of two equally specific selectors the later takes precedence, so `never` goes last."""
    return [
        *(Override(selector, "always") for selector in options.always or ()),
        *(Override(selector, "always", dtype="fp16") for selector in options.fp16 or ()),
        *(Override(selector, "always", dtype="bf16") for selector in options.bf16 or ()),
        *(Override(selector, "follow") for selector in options.follow or ()),
        *(Override(selector, "never") for selector in options.never or ()),
    ]


def _chosen(options: PlanOptions, locked: Plan | None) -> dict[str, Any]:
    """The arguments of `resolve` or `Plan.edit` that the options give. Lists add to the locked plan's."""
    if options.target == "cpu" and options.weights == "keep":
        raise InputError("--target cpu only stores weights low, so --weights keep would leave nothing to do. Drop one.")
    ports = [text.rpartition("=") for text in options.io or ()]
    skipped = list(options.skip_repair or ())
    if "*" in (options.always or ()) and options.repair is None:  # `--always '*'` is for seeing what overflows.
        skipped.append("rescale")
    lists: dict[str, list[Any]] = {
        "overrides": _overrides(options),
        "io_by_port": [(glob, choice) for glob, equals, choice in ports if equals],
        "skip_repairs": skipped,
    }
    chosen = {name: getattr(options, name) for name in ("dtype", "opset", "target", "weights", "repair")}
    chosen["io"] = next((choice for _, equals, choice in reversed(ports) if not equals), None)
    chosen["freeze"] = options.freeze or None
    chosen |= {name: (*(getattr(locked, name) if locked else ()), *added) for name, added in lists.items()}
    if options.repair == "auto":  # It turns on again what the locked plan left out.
        chosen["skip_repairs"] = skipped
    return {name: value for name, value in chosen.items() if value is not None}


class Planned(NamedTuple):
    plan: Plan
    warnings: list[str]  # The plan's own, after those about where it came from.
    transfer: Transfer | None


def plan_for(model: Model, options: PlanOptions, inputs: Inputs | None, progress: Progress) -> Planned:
    """Only real inputs give the guards ranges, so with synthetic ones the plan is what plain `convert` writes."""
    locked, transfer, notes = None, None, []
    if options.transfer:
        if not options.file:
            raise InputError(TRANSFER_NEEDS_PLAN)
        transfer = transfer_plan(model, options.file)
        locked = transfer.plan
    elif options.file:
        locked = load_plan(model, options.file)
        if not options.decides:
            return Planned(locked, list(locked.warnings), None)
        notes = [f"With another plan option, {options.file} is not replayed: its overrides are resolved anew."]
    plan = locked.edit(**_chosen(options, locked)) if locked else resolve(model, **_chosen(options, None))
    if inputs and not inputs.synthetic:  # Only now, so that a mistyped selector costs no run.
        plan = plan.edit(ranges=measure_ranges(model, inputs, progress))
    return Planned(plan, [*(transfer.warnings(plan) if transfer else notes), *plan.warnings], transfer)
