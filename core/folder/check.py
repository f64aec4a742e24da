"""A folder's check: its chain end to end, and each other component by itself. A failure is traced to a node."""

import functools
from collections.abc import Mapping
from typing import Any

from ..data.chain import Route
from ..data.inputs import Inputs, some_samples
from ..diagnostics import Diagnostic, Option
from ..emulate.candidate import Candidate
from ..errors import InputError
from ..evaluate.check import check
from ..evaluate.compare import compare, compare_file
from ..evaluate.end_to_end import EndToEnd
from ..evaluate.fusions import wrong_fusions
from ..evaluate.preflight import no_task_metric
from ..evaluate.results import Comparison
from ..inputs.built_in.choose import built_in_inputs
from ..inputs.load import InputSource
from ..interop.foreign.mixed_file import open_converted
from ..metrics.bounds import KL, Bounds, MaxError, checked_bounds
from ..metrics.criteria import Criteria
from ..model.model import Model, graph_of
from ..plan.plan import Plan, lowers_something
from ..progress import Progress
from ..rewrite.check import uses_bf16
from ..runtime import devices
from ..search.blame import blame
from ..search.blame_file import blame_file
from ..system.paths import StrPath, as_path
from .contents import Folder
from .feeding import FolderInputs
from .layouts import converted_names
from .plan import FolderPlan
from .results import Culprit, FolderComparison, FolderRun, Speed, own_bounds

_OF_TEXTS = ("(text)", "(labels)", KL)  # The task metrics that an end-to-end run measures.
_BLAME_SECONDS, _TRACED_EXAMPLES = 30, 2
Mixed = Mapping[str, Plan | Model]  # By component: its plan, or a file that was converted from it.


def checked_alone(folder: Folder) -> list[str]:
    """The components that the chain lacks, and a language model that is its head, whose own outputs are answers."""
    is_inner = folder.chain and folder.chain.encoder
    return [name for name in folder.components if name not in folder.chained or (name == folder.head and not is_inner)]


def judged_outputs(folder: Folder) -> list[str]:
    """The outputs that a check judges. A tensor between components is not among them."""
    alone = (port.name for name in checked_alone(folder) for port in folder.components[name].outputs)
    logits = [route.first.logits for route in folder.chain.routes] if folder.chain else []
    return list(dict.fromkeys([*logits, *alone]))


def folder_bounds(folder: Folder, max_error: MaxError) -> Bounds:
    """`max_error`, validated against the outputs that are judged."""
    bounds = checked_bounds(max_error, judged_outputs(folder))
    if folder.chain or not folder.head:
        possible = _OF_TEXTS * bool(folder.chain)
        for metric in sorted(bounds.task_metrics.keys() - set(possible)):
            raise no_task_metric(metric, possible)
    return bounds


class FolderCheck:
    """Checks mixed forms of one folder, against one set of inputs and bounds."""

    def __init__(self, inputs: FolderInputs, bounds: Bounds, device: str, target: str | None, dtype: str) -> None:
        self.folder, self.inputs, self.bounds, self.device, self.dtype = inputs.folder, inputs, bounds, device, dtype
        self.provider, self._generations = devices.choose(device, target), dict[str, EndToEnd]()
        self.known: dict[tuple[str, str], Comparison] = {}  # Of components by themselves, by name and plan's digest.

    def takes_task_metrics(self, name: str) -> bool:
        return not self.folder.chain and self.folder.takes_inputs(name)

    def bounds_of(self, name: str) -> Bounds:
        outputs = [port.name for port in self.folder.components[name].outputs]
        return own_bounds(self.bounds, outputs, self.takes_task_metrics(name))

    def run(self, mixed: Mixed, progress: Progress) -> FolderComparison:
        routes, alone = self.folder.chain.routes if self.folder.chain else (), checked_alone(self.folder)
        count, runs = len(routes) + len(alone), list[FolderRun]()
        steps = (progress.part(at / count, (at + 1) / count) for at in range(count))
        runs += [self._end_to_end(route, mixed, step) for route, step in zip(routes, steps)]
        runs += [self._alone(name, mixed[name], step) for name, step in zip(alone, steps)]
        return FolderComparison(runs=tuple(runs), notes=(*self.folder.notes, *self.inputs.notes))

    def _alone(self, name: str, mixed: Plan | Model, progress: Progress) -> FolderRun:
        inputs, bounds, target = self.inputs.of(name), self.bounds_of(name), self.provider.target.name
        key = name, mixed.digest if isinstance(mixed, Plan) else str(mixed.path)
        if key not in self.known and isinstance(mixed, Plan):
            self.known[key] = check(mixed, inputs, bounds, device=self.device, progress=progress)
        elif key not in self.known and isinstance(mixed, Model):
            options: dict[str, Any] = {
                "max_error": bounds,
                "latency": False,
                "profile": False,
                "progress": progress,
                "target": target,
            }
            self.known[key] = compare_file(
                self.folder.components[name], mixed.path, inputs, device=self.device, **options
            )
        takes = self.takes_task_metrics(name)
        return FolderRun(components=(name,), is_end_to_end=False, comparison=self.known[key], takes_task_metrics=takes)

    @functools.cached_property
    def _built_in(self) -> Inputs | None:
        """The head's built-in inputs, unless those are what it is fed anyway."""
        assert self.folder.chain and self.inputs.heads
        found = built_in_inputs(self.folder.chain.head, self.inputs.heads)
        return None if found is None or found.digest == self.inputs.heads.digest else found

    def _generation(self, inputs: Inputs, progress: Progress) -> EndToEnd:
        """The built-in inputs beside the user's are always emulated, as for a single model."""
        assert self.folder.chain
        if inputs.digest not in self._generations:
            provider = (
                self.provider if inputs is self.inputs.heads else devices.choose("cpu", self.provider.target.name)
            )
            self._generations[inputs.digest] = EndToEnd(self.folder.chain, inputs, provider, progress)
        return self._generations[inputs.digest]

    def _candidates(self, mixed: Mixed) -> dict[Model, Candidate]:
        return {
            self.folder.components[name]: Candidate.of_plan(one) if isinstance(one, Plan) else Candidate.of_model(one)
            for name, one in mixed.items()
        }

    def _end_to_end(self, route: Route, mixed: Mixed, progress: Progress) -> FolderRun:
        heads = self.inputs.heads
        assert self.folder.chain and heads
        names, candidates = tuple(map(self.folder.name_of, self.folder.chain.models(route))), self._candidates(mixed)
        criteria = Criteria(own_bounds(self.bounds, [route.first.logits], True), self.dtype, heads.synthetic)
        found = self._generation(heads, progress.part(0, 0)).compare(route, candidates, criteria, progress.part(0, 0.7))
        plans = {name: plan for name in names if isinstance(plan := mixed[name], Plan)}
        wrong = (wrong_fusions(plan, self.inputs.of(name), progress.part(0.7, 0.7)) for name, plan in plans.items())
        update: dict[str, object] = {"is_check": True, "wrong_fusions": next(filter(None, wrong), {})}
        if self._built_in:
            step = progress.part(0.7, 1, "Generating from the built-in inputs")
            extremes = self._generation(self._built_in, step.part(0, 0)).compare(route, candidates, criteria, step)
            update["on_built_in"] = extremes.model_copy(update={"environment": {}})
        return FolderRun(components=names, is_end_to_end=True, comparison=found.model_copy(update=update).by(criteria))

    def failing_component(self, found: FolderComparison, mixed: Mixed, progress: Progress) -> tuple[str, Inputs]:
        """The component that a failure comes from, and its samples of the inputs on which that shows.

        Of a chain, it is the one that moves the logits most while the others are in fp32, on the worst examples.
        """
        run, failed = found.deciding_run, found.deciding.decided_by
        names = [name for name in run.components if not isinstance(one := mixed[name], Plan) or lowers_something(one)]
        for name in run.components if found.deciding.wrong_fusions else ():
            if isinstance(one := mixed[name], Plan) and wrong_fusions(one, self.inputs.of(name), progress):
                return name, self.inputs.of(name)
        if run.is_end_to_end and names[1:]:
            heads = self.inputs.heads if failed is found.deciding else self._built_in
            assert self.folder.chain and heads
            route, generation = self.folder.chain.routes[found.runs.index(run)], self._generation(heads, progress)
            worst = [score.number for score in failed.answers.scores[:_TRACED_EXAMPLES]] if failed.answers else None
            only = None if any(one.shape_changed for one in failed.outputs.values()) else worst

            def error(name: str) -> float:
                step, criteria = progress.part(0, 0, f"Running with only {name} mixed"), Criteria(Bounds(), self.dtype)
                return generation.compare(route, self._candidates({name: mixed[name]}), criteria, step, only).error

            names = [max(names, key=error)]
        name = next(iter(names), run.components[0])
        inputs = self.inputs.of(name)
        return name, inputs if failed is found.deciding else built_in_inputs(
            self.folder.components[name], inputs
        ) or inputs

    def traced(self, found: FolderComparison, mixed: Mixed, progress: Progress) -> FolderComparison:
        """`found` with its `culprit`, if it fails."""
        if found.passed is not False or found.deciding.no_figure == "nothing compared":
            return found
        name, inputs = self.failing_component(found, mixed, progress)
        culprit, subject = Culprit(component=name, node=next(iter(found.deciding.wrong_fusions), "")), mixed[name]
        if not culprit.node:
            shared: dict[str, Any] = {
                "device": self.device,
                "budget": _BLAME_SECONDS,
                "progress": progress.part(0, 1, f"Searching {name}"),
            }
            if isinstance(subject, Plan):
                causes = blame(subject, inputs, **shared).nodes
            else:
                model, target = self.folder.components[name], self.provider.target.name
                causes = blame_file(model, subject.path, inputs, target=target, **shared).nodes
            if causes:
                culprit = Culprit(component=name, node=causes[0].id, explanation=causes[0].explanation)
        return found.model_copy(update={"culprit": culprit})

    def timed(
        self, found: FolderComparison, mixed: Mixed, latency: bool | None, profile: bool | None, progress: Progress
    ) -> FolderComparison:
        """`found` with each component's `speeds`. None asks for them on a GPU."""
        wanted = [self.provider.backend.on_gpu if asked is None else asked for asked in (latency, profile)]
        speeds = {}
        for at, (name, subject) in enumerate(mixed.items() if any(wanted) else ()):
            inputs, step = self.inputs.of(name), progress.part(at / len(mixed), (at + 1) / len(mixed), f"Timing {name}")
            # A decoder spends its time on decode steps.
            inputs = some_samples(
                inputs, [next((at for at, one in enumerate(inputs.origins) if one.is_step), inputs.first)]
            )
            shared: dict[str, Any] = {
                "device": self.device,
                "latency": wanted[0],
                "profile": wanted[1],
                "progress": step,
            }
            if isinstance(subject, Plan):
                run = compare(subject, inputs, **shared)
            else:
                run = compare_file(self.folder.components[name], subject.path, inputs, **shared)
            speeds[name] = Speed(latency=run.latency, profile=run.profile, problem=run.speed_problem)
        return found.model_copy(update={"speeds": speeds})


def as_folder_inputs(folder: Folder, inputs: "FolderInputs | Inputs | InputSource") -> FolderInputs:
    return inputs if isinstance(inputs, FolderInputs) else FolderInputs(folder, inputs)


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
        folder, target, dtype = subject.folder, subject.target, subject.dtype
        forms |= subject.plans
        devices.require_low_types(device, tuple({low for plan in subject.plans.values() for low in plan.low_types}))
    else:
        folder, files = subject, _converted(subject, mixed or "")
        dtype = "bf16" if any(uses_bf16(graph_of(file)) for file in files.values()) else "fp16"
        forms |= files
        devices.require_low_types(device, (dtype,))
    checker = FolderCheck(as_folder_inputs(folder, inputs), folder_bounds(folder, max_error), device, target, dtype)
    found = checker.traced(checker.run(forms, progress.part(0, 0.7)), forms, progress.part(0.7, 0.8))
    return checker.timed(found, forms, latency, profile, progress.part(0.8, 1))


def _converted(folder: Folder, path: StrPath) -> dict[str, Model]:
    """Each component's file in a converted folder: under transformers.js's name for fp16, or else under its own."""
    home, found = as_path(path), {}
    for name, model in folder.components.items():
        names = converted_names(name)
        if (file := next((home / one for one in names if (home / one).is_file()), None)) is None:
            cause, remedy = "{home} has no {names}.", "Give {mixed} a folder that was converted from this one."
            raise InputError(
                Diagnostic(
                    "no_component", cause, remedy, home=str(home), names=" or ".join(names), mixed=Option("mixed")
                )
            )
        if file.samefile(model.path):
            raise InputError(f"{file} is the fp32 model itself. Give a folder that was converted from this one.")
        found[name] = open_converted(model, file)
    return found
