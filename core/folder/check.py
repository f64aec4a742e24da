"""A folder's check: its chain end to end, and each other component by itself."""

from collections.abc import Mapping
from typing import Any

from ..data.chain import Route
from ..data.inputs import Inputs
from ..data.roles import is_cache_output
from ..emulate.candidate import Candidate
from ..evaluate.check import check
from ..evaluate.compare import compare, compare_file
from ..evaluate.end_to_end import EndToEnd
from ..evaluate.fusions import wrong_fusions
from ..evaluate.preflight import no_task_metric
from ..evaluate.results import Comparison
from ..metrics.bounds import KL, Bounds, MaxError, checked_bounds
from ..metrics.criteria import Criteria
from ..model.model import Model
from ..plan.plan import Plan
from ..progress import Progress
from ..runtime import devices
from .contents import Folder
from .feeding import FolderInputs
from .results import FolderComparison, FolderRun, own_bounds

_OF_TEXTS = ("(text)", "(labels)", KL)  # The task metrics that an end-to-end run measures.
Mixed = Mapping[str, Plan | Model]  # By component: its plan, or a file that was converted from it.


def inner_outputs(folder: Folder, name: str) -> tuple[str, ...]:
    """A component's outputs that only its chain is judged by: its logits, its cache, and what others read.

    A language model that is the head also has its logits judged by itself, on every prompt and on padded ones.
    """
    chain, model = folder.chain, folder.components[name]
    if not chain or name not in folder.chained:
        return ()
    inner = {output for source, output, _, _ in chain.links() if source is model}
    inner |= {chain.decoders[model].logits} if model in chain.decoders and model is not chain.head else set()
    return tuple(port.name for port in model.outputs if port.name in inner or is_cache_output(port.name))


def checked_alone(folder: Folder) -> list[str]:
    """The components with an output that no end-to-end run covers."""
    return [name for name, one in folder.components.items() if len(inner_outputs(folder, name)) < len(one.outputs)]


def judged_outputs(folder: Folder) -> list[str]:
    """The outputs that a check judges. A tensor between components is not among them."""
    judged = [route.first.logits for route in folder.chain.routes] if folder.chain else []
    for name, model in folder.components.items():
        inner = inner_outputs(folder, name)
        judged += [port.name for port in model.outputs if port.name not in inner]
    return list(dict.fromkeys(judged))


def folder_bounds(folder: Folder, max_error: MaxError) -> Bounds:
    """`max_error`, validated against the outputs that are judged."""
    bounds = checked_bounds(max_error, judged_outputs(folder))
    if folder.chain or not folder.head:
        possible = _OF_TEXTS * bool(folder.chain)
        for metric in sorted(bounds.task_metrics.keys() - set(possible)):
            raise no_task_metric(metric, possible)
    return bounds


def compare_component(model: Model, mixed: Plan | Model, inputs: Inputs, target: str, **options: Any) -> Comparison:
    """`compare` for a plan, and `compare_file` for a file."""
    if isinstance(mixed, Plan):
        return compare(mixed, inputs, **options)
    return compare_file(model, mixed.path, inputs, target=target, **options)


class FolderCheck:
    """Checks mixed forms of one folder, against one set of inputs and bounds."""

    def __init__(self, inputs: FolderInputs, bounds: Bounds, device: str, target: str | None, dtype: str) -> None:
        self.inputs, self.bounds, self.device, self.dtype = inputs, bounds, device, dtype
        self.provider, self._generations = devices.choose(device, target), dict[str, EndToEnd]()
        self.folder, self.target = inputs.as_run, self.provider.target.name
        self.known: dict[tuple[str, str], Comparison] = {}  # Of components by themselves, by name and plan's digest.
        if inputs.folder.chain and not self.folder.chain:
            folder_bounds(self.folder, bounds)

    def _takes_task_metrics(self, name: str) -> bool:
        return not self.folder.chain and self.folder.takes_inputs(name)

    def bounds_of(self, name: str) -> Bounds:
        outputs = [port.name for port in self.folder.components[name].outputs]
        return own_bounds(self.bounds, outputs, self._takes_task_metrics(name), inner_outputs(self.folder, name))

    def run(self, mixed: Mixed, progress: Progress) -> FolderComparison:
        routes, alone = self.folder.chain.routes if self.folder.chain else (), checked_alone(self.folder)
        count = len(routes) + len(alone)
        steps = (progress.part(at / count, (at + 1) / count) for at in range(count))
        runs = [self._end_to_end(route, mixed, step) for route, step in zip(routes, steps)]
        runs += [self._alone(name, mixed[name], step) for name, step in zip(alone, steps)]
        return FolderComparison(runs=tuple(runs), notes=(*self.folder.notes, *self.inputs.notes))

    def _alone(self, name: str, mixed: Plan | Model, progress: Progress) -> FolderRun:
        inputs, bounds = self.inputs.of(name), self.bounds_of(name)
        shared: dict[str, Any] = {"device": self.device, "latency": False, "profile": False, "progress": progress}
        if isinstance(mixed, Model):
            found = compare_component(
                self.folder.components[name], mixed, inputs, self.target, max_error=bounds, **shared
            )
        else:
            found = self.known.get((name, mixed.digest)) or check(mixed, inputs, bounds, **shared)
            self.known[name, mixed.digest] = found
        judging: dict[str, Any] = {"takes_task_metrics": self._takes_task_metrics(name)}
        judging["ignored"] = inner_outputs(self.folder, name)
        return FolderRun(components=(name,), is_end_to_end=False, comparison=found, **judging)

    def generate(
        self, route: Route, mixed: Mixed, progress: Progress, *, built_in: bool = False, only: list[int] | None = None
    ) -> Comparison:
        """One run of a route, with any component that `mixed` lacks in fp32. `only` is as in `EndToEnd.compare`.

        With `built_in`, it is on the built-in inputs that go beside the user's. Those are always emulated.
        """
        inputs = self.inputs.built_in if built_in else self.inputs.heads
        assert self.folder.chain and inputs
        if inputs.digest not in self._generations:
            provider = devices.choose("cpu", self.target) if built_in else self.provider
            self._generations[inputs.digest] = EndToEnd(self.folder.chain, inputs, provider, progress.part(0, 0))
        candidates = {
            self.folder.components[name]: Candidate.of_plan(one) if isinstance(one, Plan) else Candidate.of_model(one)
            for name, one in mixed.items()
        }
        return self._generations[inputs.digest].compare(route, candidates, self._criteria(route), progress, only)

    def _criteria(self, route: Route) -> Criteria:
        is_made_up = bool(self.inputs.heads and self.inputs.heads.synthetic)
        return Criteria(own_bounds(self.bounds, [route.first.logits]), self.dtype, is_made_up)

    def wrong_fusions(self, name: str, mixed: Plan | Model, progress: Progress) -> dict[str, str]:
        return wrong_fusions(mixed, self.inputs.of(name), progress) if isinstance(mixed, Plan) and mixed.fuse else {}

    def _end_to_end(self, route: Route, mixed: Mixed, progress: Progress) -> FolderRun:
        assert self.folder.chain
        names = tuple(map(self.folder.name_of, self.folder.chain.models(route)))
        found = self.generate(route, mixed, progress.part(0, 0.7))
        wrong = (self.wrong_fusions(name, mixed[name], progress.part(0.7, 0.7)) for name in names)
        update: dict[str, object] = {"is_check": True, "wrong_fusions": next(filter(None, wrong), {})}
        if self.inputs.built_in:
            step = progress.part(0.7, 1, "Generating from the built-in inputs")
            extremes = self.generate(route, mixed, step, built_in=True)
            update["on_built_in"] = extremes.model_copy(update={"environment": {}})
        whole = found.model_copy(update=update).by(self._criteria(route))
        return FolderRun(components=names, is_end_to_end=True, comparison=whole)
