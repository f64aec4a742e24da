"""From options to inputs and a plan."""

from .. import Inputs, InputSpec, Model, Override, Plan, Progress, load_inputs, load_plan, measure_ranges, resolve
from .options import InputOptions, PlanOptions


def inputs_for(model: Model, options: InputOptions) -> Inputs:
    spec = InputSpec(
        path=str(options.path) if options.path else None,
        shapes=",".join(options.shapes or ()),
        ranges=",".join(options.ranges or ()),
        seed=options.seed,
        samples=options.samples,
    )
    return load_inputs(model, spec)


def plan_for(model: Model, options: PlanOptions, inputs: Inputs | None, progress: Progress) -> tuple[Plan, list[str]]:
    """The plan, and what to tell the user about it.

    Synthetic inputs give the guards nothing, so the plan that is measured is the one that `convert` writes.
    """
    # Of two selectors alike the later wins, so `never` goes last.
    overrides = [
        *(Override(selector, "always") for selector in options.always or ()),
        *(Override(selector, "follow") for selector in options.follow or ()),
        *(Override(selector, "never") for selector in options.never or ()),
    ]
    notes = []
    if options.file:
        locked = load_plan(model, options.file)
        if not options.decides:
            return locked, list(locked.warnings)
        notes = [f"With another plan option, {options.file} is not replayed: its overrides are resolved anew."]
        opset = locked.opset if options.opset is None else options.opset
        plan = locked.edit(
            dtype=options.dtype or locked.dtype,
            io=options.io or locked.io,
            opset=opset,
            target=options.target or locked.target,
            repair=options.repair or locked.repair,
            overrides=(*locked.overrides, *overrides),
        )
    else:
        plan = resolve(
            model,
            dtype=options.dtype or "fp16",
            io=options.io or "keep",
            opset=options.opset,
            overrides=overrides,
            target=options.target or "cuda",
            repair=options.repair or "auto",
        )
    if inputs and not inputs.synthetic:  # Only now, so that a mistyped selector costs no run.
        plan = plan.edit(ranges=measure_ranges(model, inputs, progress))
    return plan, notes + list(plan.warnings)
