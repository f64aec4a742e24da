"""From options to inputs and a plan."""

from collections.abc import Callable
from typing import Any

from .. import (
    Bounds,
    InputError,
    Inputs,
    InputSpec,
    Model,
    Override,
    Planned,
    check_run,
    load_function,
    load_inputs,
    make_plan,
)
from ..internal import Preprocessing
from .options import InputOptions, PlanOptions, RealInputOptions


def inputs_for(model: Model, options: RealInputOptions) -> Inputs:
    return load_inputs(model, spec_for(model, options))


def checked_inputs(
    model: Model, options: RealInputOptions, bounds: Bounds, device: str, *, has_metric: bool = False
) -> Inputs:
    """A wrong bound or device is refused first, since loading may run the model, and measuring its ranges does."""
    check_run(model, None, bounds, device=device, has_metric=has_metric)
    inputs = inputs_for(model, options)
    check_run(model, inputs, bounds, has_metric=has_metric)
    return inputs


def spec_for(model: Model, options: RealInputOptions) -> InputSpec:
    made_up = options if isinstance(options, InputOptions) else InputOptions()
    kinds = [text.rpartition("=") for text in options.kind or ()]
    return InputSpec().changed(
        path=options.path,
        shapes=",".join(made_up.shapes or ()),
        ranges=",".join(made_up.ranges or ()),
        seed=made_up.seed,
        samples=made_up.samples,
        processor=options.processor,
        preprocessing=Preprocessing.parse(options.size, options.layout, options.mean, options.std, options.sample_rate),
        labels=options.labels,
        columns=options.column or (),
        label_column=options.label_column,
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


def plan_for(model: Model, options: PlanOptions) -> Planned:
    ports = [text.rpartition("=") for text in options.io or ()]
    chosen = {name: getattr(options, name) for name in ("dtype", "opset", "target", "weights", "repair")}
    chosen |= {
        "io": next((choice for _, equals, choice in reversed(ports) if not equals), None),
        "io_by_port": [(glob, choice) for glob, equals, choice in ports if equals] or None,
        "overrides": _overrides(options) or None,
        "skip_repairs": options.skip_repair,
        "freeze": options.freeze or None,
    }
    given = {name: value for name, value in chosen.items() if value is not None}
    return make_plan(model, plan_file=options.file, transfer=options.transfer, **given)
