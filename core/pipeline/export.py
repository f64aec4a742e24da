"""Writes a conversion, if it has passed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import SkipValidation

from ..diagnostics import Option
from ..errors import CheckFailed, InputError
from ..evaluate.results import Comparison
from ..metrics.bounds import MaxError
from ..model.model import Model, open_model
from ..model.outputs import check_outputs
from ..plan.plan import Plan
from ..plan.result import WithPlan
from ..progress import Progress
from ..rewrite.export import Written, write
from ..system.paths import StrPath
from .conversion import Conversion, as_inputs, prepare
from .planning import make_plan

if TYPE_CHECKING:
    from ..data.inputs import Inputs
    from ..inputs.load import InputSource

Texts = Mapping[str, str] | Mapping[Path, str]


class Export(Written, WithPlan):
    """A model that was written, with its `plan`."""

    comparison: Comparison | None = None  # The check that it passed. None if it was not run.
    warnings: SkipValidation[tuple[str, ...]] = ()  # Validation would turn each `Diagnostic` into plain text.


def convert(
    source: StrPath | Model | Plan,
    path: StrPath,
    progress: Progress | None = None,
    *,
    inputs: "Inputs | InputSource" = None,
    max_error: MaxError = None,
    unchecked: bool = False,
    budget: float | None = None,
    beside: Texts | None = None,
    replace: bool = True,
    **options: Any,
) -> Export:
    """Do all that `halfwise convert` does. A model that fails its check, or cannot be run, raises `CheckFailed`.

    From a path or a model, `options` are those of `make_plan`. A `Plan` is checked but never changed, and a replayed
    one is checked only with `inputs` or `max_error`. With `unchecked`, nothing is run.

    `beside` maps paths to texts, which are written together with the model or not at all. Without `replace`, no
    existing file is touched.
    """
    if isinstance(source, Plan) and options:
        raise InputError(
            f"A plan is never changed, so `{min(options)}` has no effect. Use `Plan.edit`, or give the model."
        )
    model = source.model if isinstance(source, Plan) else source if isinstance(source, Model) else open_model(source)
    start, reads = source if isinstance(source, Plan) else make_plan(model, **options), list[StrPath]()
    if inputs is not None and not unchecked and getattr(inputs, "path", "") is not None:
        inputs = as_inputs(model, inputs)  # Files are loaded early, so that the export cannot overwrite one.
    # An unchecked conversion loads no inputs, but must not overwrite them either.
    reads += [inputs] if isinstance(inputs, str | os.PathLike) else getattr(inputs, "paths", ())
    if plan_file := options.get("plan_file"):  # Checked apart: in a folder of samples, it would be taken for one.
        check_outputs(model, path, beside or (), reads=[plan_file])
    check_outputs(model, path, beside or (), reads=reads, replace=replace)
    conversion = prepare(start, inputs, max_error, unchecked=unchecked, budget=budget, progress=progress)
    return export(conversion, path, progress, beside=beside, replace=replace)


def export(
    conversion: Conversion,
    path: StrPath,
    progress: Progress | None = None,
    *,
    beside: Texts | None = None,
    replace: bool = True,
) -> Export:
    """Write the result of `prepare`. This is the gate: one with a refusal raises `CheckFailed`."""
    if conversion.refusal:
        raise CheckFailed(f"Nothing was written. {conversion.refusal.worded(_as_keyword)}")
    written = write(conversion.plan, path, progress, beside=beside, replace=replace)
    return Export.of(conversion.plan, **dict(written), comparison=conversion.comparison, warnings=conversion.warnings)


def _as_keyword(option: Option) -> str:
    name, _, number = str(option.value).rpartition("=")
    value = "True" if option.name == "unchecked" else f"{{{name!r}: {number}}}" if name else option.value or ""
    return f"`{option.name.replace('-', '_')}={value}`"
