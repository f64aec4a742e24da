"""`convert`: the whole way from a model or a folder to its export, in one call."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .metrics.bounds import MaxError
from .model.model import Model, open_model
from .model.outputs import check_outputs
from .pipeline.conversion import as_inputs, prepare
from .pipeline.export import Texts, export
from .pipeline.planning import make_plan
from .plan.plan import Plan
from .progress import Progress
from .system.paths import StrPath, as_path

if TYPE_CHECKING:
    from .data.inputs import Inputs
    from .folder.contents import Folder
    from .folder.conversion import FolderExport
    from .folder.plan import FolderPlan
    from .inputs.load import InputSource


def convert(
    source: "StrPath | Model | Plan | Folder | FolderPlan",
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
) -> Any:
    """Do all that `halfwise convert` does. A model that fails its check, or cannot be run, raises `CheckFailed`.

    From a path or a model, `options` are those of `make_plan`. A `Plan` is checked but never changed, and a replayed
    one is checked only with `inputs` or `max_error`. With `unchecked`, nothing is run.

    It returns an `Export`. For a folder, `path` is a folder too, `options` are those of `make_folder_plan`, and it
    returns a `FolderExport`.

    `beside` maps paths to texts, which are written together with the model or not at all. Without `replace`, no
    existing file is touched.
    """
    if not isinstance(source, Model | Plan) and (not isinstance(source, str | os.PathLike) or as_path(source).is_dir()):
        checks = {"max_error": max_error, "unchecked": unchecked, "budget": budget}
        return _convert_folder(source, path, progress, inputs, checks, beside, replace, options)
    if isinstance(source, Plan):
        _refuse_options(options)
    if options.pop("layout", None):
        raise InputError("`layout` names the files of a folder. Give the model's folder, which has its configs too.")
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


def _convert_folder(
    source: "StrPath | Folder | FolderPlan",
    path: StrPath,
    progress: Progress | None,
    inputs: "Inputs | InputSource",
    checks: dict[str, Any],
    beside: Texts | None,
    replace: bool,
    options: dict[str, Any],
) -> "FolderExport":
    # Imported here, so that a file's conversion that runs nothing does not wait for them.
    from .folder.contents import Folder, open_folder
    from .folder.conversion import export_folder, prepare_folder
    from .folder.feeding import FolderInputs
    from .folder.plan import FolderPlan
    from .folder.planning import make_folder_plan
    from .folder.writing import check_folder_output

    if isinstance(source, FolderPlan):
        _refuse_options(options)
        plan = source
    else:
        plan = make_folder_plan(source if isinstance(source, Folder) else open_folder(source), **options)
    fed = None if inputs is None else FolderInputs(plan.folder, inputs)
    reads = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else []
    reads += fed.paths if fed and not checks["unchecked"] else ()
    for read in (reads, filter(None, [options.get("plan_file")])):
        check_folder_output(plan.folder, path, beside or (), variant=plan.variant, reads=read, replace=replace)
    conversion = prepare_folder(plan, fed, may_change=plan is not source, progress=progress, **checks)
    return export_folder(conversion, path, progress, beside=beside, replace=replace)


def _refuse_options(options: dict[str, Any]) -> None:
    if options:
        raise InputError(
            f"A plan is never changed, so `{min(options)}` has no effect. Use `Plan.edit`, or give the model."
        )
