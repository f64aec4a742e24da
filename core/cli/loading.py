"""From a command's flags to its inputs and its metric."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import InputError, internal
from .library import core
from .options import InputOptions, RealInputOptions


def inputs_for(model: core.Model, options: RealInputOptions) -> core.Inputs:
    return core.load_inputs(model, spec_for(model, options))


def checked_inputs(
    model: core.Model, options: RealInputOptions, bounds: core.Bounds, device: str, *, has_metric: bool = False
) -> core.Inputs:
    """A wrong bound or device is refused first, since loading may run the model, and measuring its ranges does."""
    core.check_run(model, None, bounds, device=device, has_metric=has_metric)
    inputs = inputs_for(model, options)
    core.check_run(model, inputs, bounds, has_metric=has_metric)
    return inputs


def spec_for(model: core.Model, options: RealInputOptions) -> core.InputSpec:
    synthetic = options if isinstance(options, InputOptions) else InputOptions()
    kinds = [text.rpartition("=") for text in options.kind or ()]
    return core.InputSpec().changed(
        path=options.path,
        shapes=",".join(synthetic.shapes or ()),
        ranges=",".join(synthetic.ranges or ()),
        seed=synthetic.seed,
        samples=synthetic.samples,
        processor=options.processor,
        preprocessing=internal.Preprocessing.parse(
            options.size, options.layout, options.mean, options.std, options.sample_rate
        ),
        labels=options.labels,
        columns=options.column or (),
        label_column=options.label_column,
        generate=options.generate or 0,
        kinds={name or model.outputs[0].name: kind for name, _, kind in kinds},
    )


def metric_file(named: str | None) -> list[Path]:
    """The FILE.py of --metric, if that was given."""
    return [Path(named.rpartition(":")[0])] if named else []


def metric_for(named: str | None) -> Callable[..., float] | None:
    if named is None:
        return None
    function = core.load_function(named)

    def metric(fp32: Any, mixed: Any) -> float:
        value = function(fp32, mixed)
        try:
            return float(value)
        except (TypeError, ValueError):
            raise InputError(f"{named} gave a {type(value).__name__}. It must return one number: an error.") from None

    return metric
