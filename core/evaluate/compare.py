"""One run: a plan, or another converter's file, against fp32."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..data.inputs import Inputs
from ..diagnostics import without_flags
from ..emulate.candidate import Candidate
from ..errors import DeviceError, InputError
from ..inputs.load import load_inputs
from ..interop.foreign.mixed_file import declared_precisions, open_converted
from ..metrics.bounds import MaxError, on_the_metric
from ..metrics.criteria import Criteria
from ..model import blockwise
from ..model.graph import Graph
from ..model.model import Model, graph_of
from ..perf.profile import deviations, model_profile
from ..perf.results import Latency, Profile
from ..perf.speed import measure_speed
from ..plan.plan import Plan, lowers_something, rules_of
from ..plan.warnings.converted import earlier_conversion, refuse_converted
from ..progress import Progress
from ..rewrite.check import checkable, checker_problem, load_problem, uses_bf16
from ..runtime.devices import ExecutionProvider, require_low_types
from ..runtime.devices.backend import Backend
from ..runtime.providers import choose, choose_for
from ..system.paths import StrPath
from ..targets import find_target, require_low_type
from ..targets.lowtype import DType, IntType
from ..text import format_count
from .detailed import UserMetric
from .evaluator import Evaluation, Evaluator
from .preflight import bounds_for
from .results import Comparison

CPU_LATENCY = "CPU latency says nothing about a GPU: onnxruntime's CPU provider casts fp16 back to fp32 to compute."
_WEBGPU_LATENCY = "WebGPU's times include fetching the outputs, because nothing else waits for its work to end."


class RunOptions(NamedTuple):
    """The options of `compare` and `compare_file`."""

    device: str
    max_error: MaxError
    latency: bool | None = False
    profile: bool | None = False
    metric: UserMetric | None = None
    target: str | None = None  # Only for a converted file. A plan has its own.


class _MixedModel(NamedTuple):
    """What `measure` needs of a plan or of a converted file."""

    candidate: Candidate
    dtype: str
    source: Graph  # The fp32 graph, whose nodes a profile is reported by.
    precisions: Mapping[str, str]  # By node, the precision that the device is expected to use.


def compare(
    plan: Plan,
    inputs: Inputs | None = None,
    *,
    device: str = "auto",
    max_error: MaxError = None,
    latency: bool | None = None,
    profile: bool | None = None,
    metric: UserMetric | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Measure `plan`. The default `inputs` are the built-in ones. `latency` and `profile` default to on for a GPU.

    `metric(fp32, mixed)` gets two lists with a dict of outputs for each sample, and returns an error. It is
    reported as the output "(metric)", and a `max_error` that is one number then bounds it, and not the outputs.
    """
    refuse_converted(plan.model, lowers_more=lowers_something(plan))
    options = RunOptions(device, max_error, latency, profile, metric)
    return measure(plan.model, plan, inputs, options, progress or Progress())


def compare_file(
    model: Model,
    mixed: StrPath,
    inputs: Inputs | None = None,
    *,
    device: str = "auto",
    max_error: MaxError = None,
    latency: bool | None = None,
    profile: bool | None = None,
    metric: UserMetric | None = None,
    progress: Progress | None = None,
    target: str | None = None,
) -> Comparison:
    """As `compare`, for a file that any tool converted. `target` defaults to a named device's, or cuda."""
    options = RunOptions(device, max_error, latency, profile, metric, target)
    return measure(model, open_converted(model, mixed), inputs, options, progress or Progress())


def measure(
    model: Model, subject: Plan | Model, inputs: Inputs | None, options: RunOptions, progress: Progress
) -> Comparison:
    """Runs `subject`, which is a plan for `model` or a file converted from it, and judges the result."""
    provider, mixed = _of_plan(subject, options) if isinstance(subject, Plan) else _of_file(model, subject, options)
    evaluator = Evaluator(model, inputs or load_inputs(model), provider.backend, provider.target, metric=options.metric)
    criteria = criteria_for(evaluator, options.max_error, mixed.dtype)
    notes = [*provider.notes, *(() if isinstance(subject, Plan) else validate_converted(subject))]
    found = evaluator.evaluate(mixed.candidate, progress.part(0, 0.5), detailed=True)
    if evaluator.native:
        try:
            found = _with_emulated_errors(evaluator, mixed.candidate, found, progress.part(0.5, 0.6))
        except DeviceError as error:
            notes.append(f"No emulated error to set beside the measured one: {without_flags(error.message)}")
    requests = {"latency": options.latency, "profile": options.profile}
    wanted = [kind for kind, request in requests.items() if (provider.backend.on_gpu if request is None else request)]
    speeds, why = dict[str, object](), ""
    if found.failure:
        why = "the mixed model does not run to its end. Fix that first."
    elif not evaluator.inputs.distinct:
        why = "every sample is an empty batch. Use other inputs."
    elif wanted:
        try:
            for kind, speed in _speeds(evaluator, mixed, wanted, notes, progress.part(0.6, 1)):
                speeds[kind] = speed
        except DeviceError as error:  # The measured error is still worth returning without the times.
            why = without_flags(error.message)
    if missing := [kind for kind in wanted if kind not in speeds]:
        speeds["speed_problem"] = problem = f"No {' and no '.join(missing)}: {why}"
        notes.append(problem)
    return judged(evaluator, found, criteria, notes).model_copy(update=speeds)


def _of_plan(plan: Plan, options: RunOptions) -> tuple[ExecutionProvider, _MixedModel]:
    planned = {node: decision.precision for node, decision in plan.nodes.items()}
    provider = choose_for(plan, options.device)
    return provider, _MixedModel(Candidate.of_plan(plan), plan.narrowest, rules_of(plan).source, planned)


def _of_file(model: Model, other: Model, options: RunOptions) -> tuple[ExecutionProvider, _MixedModel]:
    refuse_converted(model)
    if uses_bf16(graph_of(other)):
        require_low_types(options.device, ("bf16",))
        require_low_type(find_target(options.target or "cuda"), "bf16")
    provider, declared = choose(options.device, options.target), declared_precisions(graph_of(other))
    return provider, _MixedModel(Candidate.of_model(other), narrowest_in(model, other), graph_of(model), declared)


def narrowest_in(source: Model, converted: Model) -> DType | IntType:
    """As `Plan.narrowest`, for a file. Integer weights that its source has too do not count."""
    new = blockwise.widths(graph_of(converted)) - blockwise.widths(graph_of(source))
    return ("int8" if min(new) == 8 else "int4") if new else "bf16" if uses_bf16(graph_of(converted)) else "fp16"


def _with_emulated_errors(native: Evaluator, candidate: Candidate, found: Evaluation, progress: Progress) -> Evaluation:
    """`found`, which was measured on a device, with each output's `emulated_error` set."""
    emulator = Evaluator(native.model, native.inputs, Backend(), native.target, native=False)
    outputs = dict(found.outputs)
    for name, emulated in emulator.evaluate(candidate, progress).outputs.items():
        outputs[name] = outputs[name].model_copy(update={"emulated_error": emulated.error})
    return found.model_copy(update={"outputs": outputs})


def _speeds(
    evaluator: Evaluator, mixed: _MixedModel, wanted: list[str], notes: list[str], progress: Progress
) -> Iterator[tuple[str, Latency | Profile]]:
    """Yields each of the `wanted` fields of `Comparison`, "latency" and "profile", with its value. Adds to `notes`."""
    backend, on_target = evaluator.backend, evaluator.target.name == "cpu"
    latency, profile = "latency" in wanted, "profile" in wanted
    for speed in measure_speed(
        evaluator.model, [mixed.candidate], evaluator.inputs, backend, progress, latency=latency, profile=profile
    ):
        if isinstance(speed, Latency):
            notes += [CPU_LATENCY] * (not backend.computes_low and not on_target)
            notes += [_WEBGPU_LATENCY] * (backend.kind == "webgpu")
            decode = speed.decode and speed.decode.model_copy(update={"on_target": on_target})
            yield "latency", speed.model_copy(update={"on_target": on_target, "decode": decode})
        else:
            fp32, low = (model_profile(mixed.source, recording) for recording in speed)
            found = tuple(deviations(mixed.source, speed[1], mixed.precisions, backend))
            profiled = Profile(device=backend.label, on_gpu=backend.on_gpu, fp32=fp32, mixed=low, deviations=found)
            yield "profile", profiled


def validate_converted(other: Model) -> list[str]:
    """Raises if a converted file is invalid, and returns notes. Emulation alone would hide mismatched types."""
    graph = graph_of(other)
    data = checkable(graph)
    invalid = checker_problem(data)
    unloadable = load_problem(data) if invalid or not uses_bf16(graph) else None
    if invalid and unloadable:
        raise InputError(f"{other.path} is not a valid model: {unloadable}. Convert it again, with `halfwise convert`.")
    return [f"{other.path.name} does not load in onnxruntime on the CPU: {unloadable}."] if unloadable else []


def criteria_for(evaluator: Evaluator, max_error: MaxError, dtype: str) -> Criteria:
    """Validates `max_error`, and tells `evaluator` which task metrics to measure."""
    bounds = bounds_for(evaluator.model, max_error, has_metric=bool(evaluator.metric))
    evaluator.set_task_metrics(bounds.task_metrics)
    return Criteria(on_the_metric(bounds) if evaluator.metric else bounds, dtype, evaluator.inputs.synthetic)


def judged(evaluator: Evaluator, found: Evaluation, criteria: Criteria, notes: Sequence[str] = ()) -> Comparison:
    """`found` as a `Comparison` that passes or fails by `criteria`."""
    backend, earlier = evaluator.backend, evaluator.graph.derived(earlier_conversion)
    return Comparison(
        device=backend.kind,
        source=f"measured on {backend.label}" if evaluator.native else "emulated on the CPU",
        emulated=not evaluator.native,
        synthetic=evaluator.inputs.synthetic,
        samples=len(evaluator.inputs),
        built_in=evaluator.inputs.provenance == "built-in",
        outputs=found.outputs,
        error=math.inf,
        passed=None,
        environment=evaluator.environment,
        notes=tuple(filter(None, (*notes, *_notes(evaluator, found, earlier.caveat), found.failure))),
        target=evaluator.target.name,
        software=backend.software,
        reference=earlier.reference,
        dtype=criteria.dtype,
        answers=found.answers,
        generation=found.generation,
        workers=found.workers,
    ).by(criteria)


def unseen_overflows(not_emulated: Mapping[str, int]) -> str:
    """A note on the fused ops whose intermediates are not emulated, if there are any."""
    nodes = ", ".join(f"{count} {op}" for op, count in not_emulated.items())
    return (
        nodes
        and f"Emulation cannot see inside {nodes}, so an overflow there would go unseen. Only a device can show it."
    )


def _notes(evaluator: Evaluator, found: Evaluation, about_reference: str) -> Iterator[str]:
    """Notes on what emulation misses, on the reference and the inputs, and on what could not be compared."""
    if not evaluator.native:
        yield evaluator.target.caveat
    yield unseen_overflows(found.not_emulated)
    yield from (about_reference, *evaluator.inputs.notes)
    errors = found.outputs
    for kind in ("empty", "not_finite"):
        if names := [name for name, error in errors.items() if error.nothing_compared == kind]:
            others = f" and {format_count(len(names) - 1, 'more output')}" * (len(names) > 1)
            why = f"in fp32 it is {errors[names[0]].blank} on every sample"
            yield f"Nothing was compared in '{names[0]}'{others}: {why}. Use other inputs."
    for name in found.nan_in_fp32:
        if not errors[name].nothing_compared:
            yield f"fp32 itself gives NaN in '{name}'. The error leaves those elements out."
