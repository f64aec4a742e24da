"""One run: a plan, or another converter's file, against fp32."""

import math
from collections.abc import Iterator, Mapping

from ..errors import DeviceError, InputError
from ..model.graph import Graph
from ..model.model import Model, graph_of
from ..paths import StrPath
from ..plan.converted import earlier_conversion, refuse_converted
from ..plan.foreign.mixed_file import declared_precisions, open_converted
from ..plan.plan import Plan, lowers_something, rules_of
from ..progress import Progress
from ..rewrite.check import checkable, checker_problem, load_problem, uses_bf16
from ..targets import find_target, require_low_type
from .bench import Bench, Evaluation
from .bounds import METRIC, Bounds, MaxError, checked_bounds, on_the_metric
from .candidate import Candidate
from .devices import Venue, require_low_types
from .devices.backend import Backend
from .inputs import Inputs
from .inputs.load import load_inputs
from .judging import Metric
from .profile import deviations, model_profile
from .results import Comparison, Latency, Profile
from .speed import measure_speed
from .venues import choose, choose_for

CPU_LATENCY = "CPU latency says nothing about a GPU: onnxruntime's CPU provider casts fp16 back to fp32 to compute."
_WEBGPU_LATENCY = "WebGPU's times include fetching the outputs, because nothing else waits for its work to end."


def compare(
    plan: Plan,
    inputs: Inputs | None = None,
    *,
    device: str = "auto",
    max_error: MaxError = None,
    latency: bool | None = None,
    profile: bool | None = None,
    metric: Metric | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Measure `plan`. Without `inputs` they are synthetic. `latency` and `profile` are on by default on a GPU only.

    `metric(fp32, mixed)` gets two lists with a dict of outputs for each sample, and returns an error. It is
    reported as the output "(metric)", and a `max_error` that is one number then bounds it alone.
    """
    refuse_converted(plan.model, lowers_more=lowers_something(plan))
    return measure_plan(plan, inputs, device, max_error, latency, profile, metric, progress)


def measure_plan(
    plan: Plan,
    inputs: Inputs | None,
    device: str,
    max_error: MaxError,
    latency: bool | None = None,
    profile: bool | None = None,
    metric: Metric | None = None,
    progress: Progress | None = None,
) -> Comparison:
    planned = {node: decision.precision for node, decision in plan.nodes.items()}
    job = _Run(plan.model, inputs, choose_for(plan, device), max_error, metric, progress)
    return job.measure(Candidate.of_plan(plan), rules_of(plan).source, planned, latency, profile)


def compare_file(
    model: Model,
    mixed: StrPath,
    inputs: Inputs | None = None,
    *,
    device: str = "auto",
    max_error: MaxError = None,
    latency: bool | None = None,
    profile: bool | None = None,
    metric: Metric | None = None,
    progress: Progress | None = None,
    target: str | None = None,
) -> Comparison:
    """As `compare`, for a converted file, whichever tool made it. `target` is that of a named device, or cuda."""
    other = open_converted(model, mixed)
    return measure_file(model, other, inputs, device, target, max_error, latency, profile, metric, progress)


def measure_file(
    model: Model,
    other: Model,
    inputs: Inputs | None,
    device: str,
    target: str | None,
    max_error: MaxError = None,
    latency: bool | None = None,
    profile: bool | None = None,
    metric: Metric | None = None,
    progress: Progress | None = None,
) -> Comparison:
    if uses_bf16(graph_of(other)):
        require_low_types(device, ("bf16",))
        require_low_type(find_target(target or "cuda"), "bf16")
    job = _Run(model, inputs, choose(device, target), max_error, metric, progress)
    job.notes += _vet(other)
    return job.measure(
        Candidate.of_model(other), graph_of(model), declared_precisions(graph_of(other)), latency, profile
    )


def _vet(other: Model) -> list[str]:
    """Emulation widens every type, so by itself it would pass a file whose types do not agree."""
    graph = graph_of(other)
    data = checkable(graph)
    invalid = checker_problem(data)
    unloadable = load_problem(data) if invalid or not uses_bf16(graph) else None
    if invalid and unloadable:
        raise InputError(f"{other.path} is not a valid model: {unloadable}. Convert it again, with `halfwise convert`.")
    return [f"{other.path.name} does not load in onnxruntime on the CPU: {unloadable}."] if unloadable else []


def bounds_for(bench: Bench, max_error: MaxError) -> Bounds:
    """The bench is also told which verdicts to measure."""
    bounds = checked_bounds(max_error, bench.names + [METRIC] * bool(bench.metric))
    bench.aims = frozenset(bounds.aims)
    return on_the_metric(bounds) if bench.metric else bounds


def judged(bench: Bench, found: Evaluation, bounds: Bounds, notes: list[str], *, rows: bool = False) -> Comparison:
    backend, earlier = bench.backend, bench.graph.derived(earlier_conversion)
    about_data = earlier.caveat, *bench.inputs.notes, *_gaps(found)
    return Comparison(
        device=backend.kind,
        source=f"measured on {backend.label}" if bench.native else "emulated on the CPU",
        emulated=not bench.native,
        synthetic=bench.inputs.synthetic,
        samples=len(bench.inputs),
        outputs=dict(found.outputs),
        error=math.inf,
        passed=None,
        environment=bench.environment,
        notes=tuple(filter(None, (*notes, *_blind_spots(bench, found), *about_data, found.failure))),
        target=bench.target.name,
        software=backend.software,
        reference="the partly converted source" if earlier.caveat else "fp32",
        answers=found.answers,
        generation=found.generation,
        workers=found.workers,
    ).judged(bounds, rows=rows)


def _blind_spots(bench: Bench, found: Evaluation) -> Iterator[str]:
    """Notes on what emulation misses."""
    if bench.native:
        return
    yield bench.target.caveat
    if found.unseen:
        nodes = ", ".join(f"{count} {op}" for op, count in found.unseen.items())
        yield f"Emulation cannot see inside {nodes}, so an overflow there would go unseen. Only a device can show it."


def _gaps(found: Evaluation) -> Iterator[str]:
    """Notes on what could not be compared."""
    errors = found.outputs
    for kind in ("empty", "not_finite"):
        if names := [name for name, error in errors.items() if error.nothing_compared == kind]:
            others = f" and {len(names) - 1:,} more outputs" * (len(names) > 1)
            why = f"in fp32 it is {errors[names[0]].blank} on every sample"
            yield f"Nothing was compared in '{names[0]}'{others}: {why}. Use other inputs."
    for name in found.nan_in_fp32:
        if not errors[name].nothing_compared:
            yield f"fp32 itself gives NaN in '{name}'. The error leaves those elements out."


class _Run:
    def __init__(
        self,
        model: Model,
        inputs: Inputs | None,
        venue: Venue,
        max_error: MaxError,
        metric: Metric | None,
        progress: Progress | None,
    ) -> None:
        self.backend, self.on_target = venue.backend, venue.target.name == "cpu"
        self.notes, self.progress = list(venue.notes), progress or Progress()
        self.bench = Bench(model, inputs or load_inputs(model), self.backend, venue.target, metric=metric)
        self.bounds = bounds_for(self.bench, max_error)

    def measure(
        self, mixed: Candidate, graph: Graph, planned: Mapping[str, str], latency: bool | None, profile: bool | None
    ) -> Comparison:
        bench, backend = self.bench, self.backend
        found = bench.evaluate(mixed, self.progress.part(0, 0.5), detailed=True)
        if bench.native:
            found = self._beside_emulation(mixed, found)
        latency, profile = (backend.on_gpu if wish is None else wish for wish in (latency, profile))
        extras: dict[str, object] = {}
        if (latency or profile) and not found.failure and bench.inputs.distinct:  # Empty batches take no time.
            progress = self.progress.part(0.6, 1)
            speeds = measure_speed(
                bench.model, [mixed], bench.inputs, backend, progress, latency=latency, profile=profile
            )
            try:
                for speed in speeds:
                    if isinstance(speed, Latency):
                        extras["latency"] = speed.model_copy(update={"on_target": self.on_target})
                        self.notes += [CPU_LATENCY] * (not backend.computes_low and not self.on_target)
                        self.notes += [_WEBGPU_LATENCY] * (backend.kind == "webgpu")
                    else:
                        extras["profile"] = Profile(
                            device=backend.label,
                            on_gpu=backend.on_gpu,
                            fp32=model_profile(graph, speed[0]),
                            mixed=model_profile(graph, speed[1]),
                            deviations=tuple(deviations(graph, speed[1], planned, backend)),
                        )
            except DeviceError as error:  # The error was measured, and is worth having without the times.
                missing = "No profile" if "latency" in extras or not latency else "No latency"
                self.notes.append(f"{missing}: {error}")
        return judged(bench, found, self.bounds, self.notes).model_copy(update=extras)

    def _beside_emulation(self, mixed: Candidate, found: Evaluation) -> Evaluation:
        bench = Bench(self.bench.model, self.bench.inputs, Backend(), self.bench.target, native=False)
        try:
            emulated = bench.evaluate(mixed, self.progress.part(0.5, 0.6)).outputs
        except DeviceError as error:
            self.notes.append(f"No emulated error to set beside the measured one: {error}")
            return found
        outputs = {
            name: error.model_copy(update={"emulated_error": emulated[name].error}) if name in emulated else error
            for name, error in found.outputs.items()
        }
        return found.model_copy(update={"outputs": outputs})
