"""One piece of work, described by JSON and file paths alone, so that any process or machine can do it."""

import functools
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from ..errors import InputError
from ..measure.bounds import Bounds
from ..measure.compare import compare
from ..measure.devices import list_devices
from ..measure.inputs import InputSpec, load_inputs
from ..measure.ranges import measure_ranges
from ..measure.results import Comparison, Device
from ..model.model import Model, open_model
from ..model.ranges import Ranges
from ..plan.replay import parse_plan
from ..progress import Progress
from ..record import Record
from ..rewrite.export import Export, convert
from ..tune.blame import blame
from ..tune.results import Blame, Tuning
from ..tune.tune import tune

_RESULTS: dict[str, Any] = {
    "ranges": Ranges,
    "compare": Comparison,
    "blame": Blame,
    "tune": Tuning,
    "devices": tuple[Device, ...],
    "convert": Export,
}


class Job(Record):
    """`kind` names the function to call; the other fields are its arguments."""

    kind: Literal["ranges", "compare", "blame", "tune", "devices", "convert"]
    model: str = ""  # A path.
    plan: str = ""  # From `Plan.to_json`.
    inputs: InputSpec = InputSpec()
    holdout: InputSpec | None = None
    device: str = "auto"
    max_error: Bounds = Bounds()
    latency: bool | None = True
    profile: bool | None = False
    budget: float | None = None
    output: str = ""  # A path, for convert.


@functools.cache
def result_type(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_RESULTS[kind])


_opened: dict[tuple[object, ...], Model] = {}


def _stamp(*files: Path) -> tuple[object, ...]:
    return tuple((file, file.stat().st_mtime_ns, file.stat().st_size) if file.is_file() else None for file in files)


def _model(path: str) -> Model:
    """The last model stays open, with its weights and its fp32 outputs, until one of its files changes."""
    for stamp, model in _opened.items():
        if stamp == _stamp(Path(path).absolute(), *model.data_files):
            return model
    _opened.clear()
    model = open_model(path)
    return _opened.setdefault(_stamp(model.path, *model.data_files), model)


def run_job(job: Job, progress: Progress) -> Any:
    if job.kind == "devices":
        return list_devices()
    progress.step(0, "Reading the model")
    model = _model(job.model)
    if job.kind == "ranges":
        return measure_ranges(model, load_inputs(model, job.inputs), progress)
    plan = parse_plan(model, job.plan)
    if job.kind == "convert":
        if not job.output:
            raise InputError("There is no path to write the model to. Give one.")
        return convert(plan, job.output, progress)
    inputs = load_inputs(model, job.inputs)
    shared: dict[str, Any] = {"device": job.device, "progress": progress}
    if job.kind == "compare":
        return compare(plan, inputs, max_error=job.max_error, latency=job.latency, profile=job.profile, **shared)
    if job.kind == "blame":
        return blame(plan, inputs, **shared)
    holdout = load_inputs(model, job.holdout) if job.holdout else None
    return tune(plan, inputs, job.max_error, holdout=holdout, budget=job.budget, **shared)
