"""`compare`, for a folder: its check, the cause of a failure, and each component's speed."""

from typing import Any

from ..data.inputs import Inputs, one_sample
from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..evaluate.compare import narrowest_in, validate_converted
from ..inputs.load import InputSource
from ..interop.foreign.mixed_file import open_converted
from ..metrics.bounds import MaxError
from ..model.model import Model, graph_of
from ..plan.plan import Plan
from ..progress import Progress
from ..rewrite.check import uses_bf16
from ..runtime import devices
from ..system.paths import StrPath, as_path
from ..targets.lowtype import NARROWEST_FIRST
from .check import FolderCheck, Mixed, compare_component, folder_bounds
from .contents import Folder
from .feeding import FolderInputs, as_folder_inputs
from .layouts import converted_names
from .plan import FolderPlan
from .results import FolderComparison, Speed
from .tracing import traced


def compare_folder(
    subject: FolderPlan | Folder,
    inputs: "FolderInputs | Inputs | InputSource" = None,
    *,
    mixed: StrPath | None = None,
    target: str | None = None,
    device: str = "auto",
    max_error: MaxError = None,
    latency: bool | None = None,
    profile: bool | None = None,
    progress: Progress | None = None,
) -> FolderComparison:
    """Check a folder's plan, or for a `Folder`, the folder `mixed` that any tool converted from it, for `target`.

    `inputs` are those of its head. `latency` and `profile` are of each component, and default to on for a GPU.
    """
    progress, forms = progress or Progress(), dict[str, Plan | Model]()
    if isinstance(subject, FolderPlan) == (mixed is not None):
        raise InputError("Give either a folder's plan, or the folder with `mixed`, its converted form.")
    if isinstance(subject, FolderPlan):
        folder, target, dtype = subject.folder, subject.target, subject.narrowest
        forms |= subject.plans
        devices.require_low_types(device, tuple({low for plan in subject.plans.values() for low in plan.low_types}))
    else:
        folder, files = subject, _converted(subject, mixed or "")
        dtype = "bf16" if any(uses_bf16(graph_of(file)) for file in files.values()) else "fp16"
        forms |= files
        devices.require_low_types(device, (dtype,))
        dtype = min(
            (narrowest_in(folder.components[name], file) for name, file in files.items()), key=NARROWEST_FIRST.index
        )
    bounds, fed = folder_bounds(folder, max_error), as_folder_inputs(folder, inputs)
    fed.generate(progress.part(0, 0))
    checker = FolderCheck(fed, bounds, device, target, dtype)
    notes = [note for one in forms.values() if isinstance(one, Model) for note in validate_converted(one)]
    found = traced(checker, checker.run(forms, progress.part(0, 0.7)), forms, progress.part(0.7, 0.8))
    latency, profile = (checker.provider.backend.on_gpu if asked is None else asked for asked in (latency, profile))
    speeds = _speeds(checker, forms, latency, profile, progress.part(0.8, 1)) if latency or profile else {}
    return found.model_copy(update={"speeds": speeds, "notes": (*found.notes, *notes)})


def _speeds(checker: FolderCheck, mixed: Mixed, latency: bool, profile: bool, progress: Progress) -> dict[str, Speed]:
    """A decoder is timed on a decode step, if it takes any, since that is where it spends its time."""
    speeds = {}
    for at, (name, model) in enumerate(checker.folder.components.items()):
        inputs, step = checker.inputs.of(name), progress.part(at / len(mixed), (at + 1) / len(mixed), f"Timing {name}")
        number = next((number for number, origin in enumerate(inputs.origins) if origin.is_step), inputs.first)
        options = {"device": checker.device, "latency": latency, "profile": profile, "progress": step}
        run = compare_component(model, mixed[name], one_sample(inputs, number), checker.target, **options)
        speeds[name] = Speed(latency=run.latency, profile=run.profile, problem=run.speed_problem)
    return speeds


def _converted(folder: Folder, path: StrPath) -> dict[str, Model]:
    """Each component's file in a converted folder: under transformers.js's name for fp16, or else under its own."""
    home, found = as_path(path), {}
    for name, model in folder.components.items():
        names = converted_names(name)
        if (file := next((home / one for one in names if (home / one).is_file()), None)) is None:
            cause, remedy = "{home} has no {names}.", "Give {mixed} a folder that was converted from this one."
            words: dict[str, Any] = {"home": str(home), "names": " or ".join(names), "mixed": Option("mixed")}
            raise InputError(Diagnostic("no_component", cause, remedy, **words))
        if file.samefile(model.path):
            raise InputError(f"{file} is the fp32 model itself. Give a folder that was converted from this one.")
        found[name] = open_converted(model, file)
    return found
