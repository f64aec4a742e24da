"""A job: one library call, described by JSON and file paths alone, so that any process or machine can run it."""

import functools
import os
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from ..converting import convert
from ..data.spec import InputSpec
from ..diagnostics import Diagnostic
from ..errors import DeviceError, InputError
from ..evaluate.calibration import measure_ranges
from ..evaluate.check import check
from ..evaluate.compare import compare
from ..evaluate.examples import show_example
from ..evaluate.results import Comparison
from ..folder.comparing import compare_folder
from ..folder.contents import Folder, files_under, open_folder
from ..folder.conversion import FolderExport, prepare_folder
from ..folder.feeding import FolderInputs, folder_ranges
from ..folder.plan import FolderPlan
from ..folder.planning import parse_folder_plan
from ..folder.results import FolderComparison, FolderMending
from ..inputs.load import load_inputs
from ..metrics.answers.records import Example
from ..metrics.bounds import Bounds
from ..model.model import Model, open_model
from ..model.ranges import Ranges
from ..pipeline.export import Export
from ..plan.plan import Plan, lowers_something
from ..plan.replay import parse_plan
from ..plan.warnings.converted import refuse_converted
from ..progress import Progress
from ..record import Record
from ..runtime.devices.device import Device
from ..runtime.providers import choose_for, probe_devices
from ..runtime.resources import Resources
from ..search.blame import blame
from ..search.blame_file import blame_file
from ..search.mend import mend
from ..search.results import Blame, Mending, Tuning
from ..search.tune import tune
from ..system.paths import stamp

_RESULTS: dict[str, Any] = {
    "ranges": Ranges,
    "compare": Comparison,
    "check": Comparison,
    "blame": Blame,
    "tune": Tuning,
    "mend": Mending,
    "devices": tuple[Device, ...],
    "convert": Export,
    "example": Example,
    "folder_ranges": dict[str, Ranges],
    "folder_check": FolderComparison,
    "folder_mend": FolderMending,
    "folder_convert": FolderExport,
}


class Job(Record):
    """`kind` names the function to call; the other fields are its arguments.

    "check" is "compare" with the built-in inputs beside the given ones. "convert" replays its plan, so like the command
    it runs nothing unless it has inputs or a bound. For the kinds that begin with "folder_", `model` is a folder and
    `plan` is its locked plan.
    """

    kind: Literal[
        "ranges",
        "compare",
        "check",
        "blame",
        "tune",
        "mend",
        "devices",
        "convert",
        "example",
        "folder_ranges",
        "folder_check",
        "folder_mend",
        "folder_convert",
    ]
    model: str = ""  # A path.
    weights_hash: str = ""  # If given, the job is refused once the model's file has other weights.
    plan: str = ""  # From `Plan.to_json`.
    inputs: InputSpec = InputSpec()
    holdout: InputSpec | None = None
    device: str = "auto"
    source: str = ""  # A `Comparison.source`. If given, the job is refused unless `device` is still that hardware.
    max_error: Bounds = Bounds()
    latency: bool | None = True
    profile: bool | None = False
    budget: float | None = None
    output: str = ""  # A path, for convert.
    save_plan: str = ""  # A path, for convert to write the plan to as well.
    replace: bool = True
    example: int = 0  # The number of the one to show.
    mixed: str = ""  # A converted file for blame to examine in place of the plan, which gives only the target.
    warm_start: bool = False
    jobs: int = 1  # This and the next two: as in `Resources`. Workers stay up for the next job with equal values.
    cluster: str = ""
    memory: str = ""


def with_absolute_paths(job: Job) -> Job:
    """A copy whose paths mean the same in every process."""

    def absolute(record: Any, *fields: str) -> Any:
        given = {field: path for field in fields if (path := getattr(record, field))}
        paths = {field: str(Path(os.path.expanduser(path)).absolute()) for field, path in given.items()}
        return record.model_copy(update=paths)

    def absolute_spec(spec: InputSpec) -> InputSpec:
        is_folder = spec.processor and os.path.isdir(os.path.expanduser(spec.processor))  # Else it is a repository.
        return absolute(spec, "path", "root", "labels", *["processor"] * bool(is_folder))

    specs = {field: absolute_spec(spec) for field in ("inputs", "holdout") if (spec := getattr(job, field))}
    return absolute(job, "model", "output", "save_plan", "mixed").model_copy(update=specs)


@functools.cache
def result_type(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_RESULTS[kind])


_opened: dict[tuple[object, ...], Model | Folder] = {}


def _stamp(opened: Model | Folder) -> tuple[object, ...]:
    files = files_under(opened.path) if isinstance(opened, Folder) else (opened.path, *opened.data_files)
    return tuple((file, stamp(file)) for file in files)


def _open(path: str) -> Any:
    """The last model or folder stays open, with its weights and its fp32 outputs, until one of its files changes."""
    place = Path(path).absolute()
    for known, opened in _opened.items():
        parts: tuple[Model | Folder, ...] = (
            (opened, *opened.components.values()) if isinstance(opened, Folder) else (opened,)
        )
        if (found := next((one for one in parts if one.path == place), None)) and known == _stamp(opened):
            return found
    _opened.clear()
    opened = open_folder(place) if place.is_dir() else open_model(place)
    return _opened.setdefault(_stamp(opened), opened)


_resources: dict[tuple[object, ...], Resources] = {}


def _use_resources(job: Job) -> None:
    if (key := (job.jobs, job.cluster, job.memory)) not in _resources:
        while _resources:
            _resources.popitem()[1].__exit__()
        _resources[key] = Resources(jobs=job.jobs, cluster=job.cluster, memory=job.memory).__enter__()


def _require_source(job: Job, plan: Plan) -> None:
    """A device's name may stand for another GPU by now, as on another machine or cluster."""
    if job.source and not job.source.endswith(label := choose_for(plan, job.device).backend.label):
        cause, remedy = "The device {device} is now {label}.", "Run the plan again."
        raise DeviceError(Diagnostic("other_hardware", cause, remedy, device=job.device, label=label))


def run_job_as_json(job: Job, progress: Progress) -> bytes:
    """A result goes back as JSON, because pickling one would take its plan and its model along."""
    return result_type(job.kind).dump_json(_run_job(job, progress))


def _run_job(job: Job, progress: Progress) -> Any:
    _use_resources(job)
    if job.kind == "devices":
        return probe_devices()
    progress.step(0, "Reading the model")
    if job.kind.startswith("folder_"):
        return _run_folder_job(job, (_open if os.path.isdir(job.model) else open_folder)(job.model), progress)
    model = (open_model if os.path.isdir(job.model) else _open)(job.model)
    if job.weights_hash not in ("", model.weights_hash):
        raise InputError(f"{model.path} has changed since the model was opened. Open the model again.")
    if job.kind == "ranges":
        return measure_ranges(model, load_inputs(model, job.inputs), progress)
    plan = parse_plan(model, job.plan)
    _require_source(job, plan)
    if job.kind == "convert":
        return _convert(job, plan, progress)
    inputs = load_inputs(model, job.inputs)
    if job.kind == "example":
        return show_example(plan, inputs, job.example, device=job.device, progress=progress)
    shared: dict[str, Any] = {"device": job.device, "progress": progress}
    if job.kind == "compare":
        return compare(plan, inputs, max_error=job.max_error, latency=job.latency, profile=job.profile, **shared)
    if job.kind == "check":
        refuse_converted(model, lowers_more=lowers_something(plan))
        return check(plan, inputs, job.max_error, latency=job.latency, profile=job.profile, **shared)
    search: dict[str, Any] = shared | {"max_error": job.max_error, "budget": job.budget}
    if job.kind == "blame" and job.mixed:
        return blame_file(model, job.mixed, inputs, target=plan.target, **search)
    if job.kind == "blame":
        return blame(plan, inputs, **search)
    if job.kind == "mend":  # A parsed plan is a replay, which `mend` never changes. `edit()` resolves it anew.
        return mend(plan.edit(), inputs, **search)
    holdout = load_inputs(model, job.holdout) if job.holdout else None
    return tune(plan, inputs, holdout=holdout, warm_start=job.warm_start, **search)


def _convert(job: Job, plan: Plan | FolderPlan, progress: Progress) -> Any:
    if not job.output:
        raise InputError("There is no path to write the model to. Give one.")
    spec = None if job.inputs == InputSpec() else job.inputs
    files: dict[str, Any] = {"beside": {job.save_plan: job.plan} if job.save_plan else {}, "replace": job.replace}
    return convert(plan, job.output, progress, inputs=spec, max_error=job.max_error, **files)


def _run_folder_job(job: Job, folder: Folder, progress: Progress) -> Any:
    if job.weights_hash not in ("", folder.weights_hash):
        raise InputError(f"{folder.path} has changed since it was opened. Open the folder again.")
    if job.kind == "folder_ranges":
        return folder_ranges(FolderInputs(folder, job.inputs), progress)
    plan = parse_folder_plan(folder, job.plan)
    if job.kind == "folder_convert":
        return _convert(job, plan, progress)
    shared: dict[str, Any] = {"max_error": job.max_error, "device": job.device, "progress": progress}
    if job.kind == "folder_check":
        return compare_folder(plan, job.inputs, latency=job.latency, profile=job.profile, **shared)
    # A parsed plan is a replay, which is never changed. `edit()` resolves it anew.
    plan = plan.with_plans({name: one.edit() for name, one in plan.plans.items()})
    conversion = prepare_folder(plan, job.inputs, budget=job.budget, **shared)
    if conversion.mending is None:
        raise InputError(conversion.refusal)
    return conversion.mending
