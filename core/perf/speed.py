"""Times and profiles candidates against fp32, in one call, so that all of them run on the same worker."""

from collections.abc import Iterator, Sequence

from ..data.inputs import Inputs
from ..data.roles import has_past, with_role
from ..data.shards import Shard, ShardSample
from ..emulate.candidate import Candidate
from ..errors import DeviceError
from ..model.graph import Graph
from ..model.model import Model, graph_of
from ..progress import Progress
from ..rewrite.check import checkable, load_problem, uses_bf16
from ..runtime.devices.backend import Backend
from ..runtime.shortage import remedies, require_room
from ..runtime.workers import Call, pool
from . import profiler
from .results import Latency
from .timing import measure_latency

Recordings = tuple[profiler.Recording, profiler.Recording]  # Of fp32, and of the candidate.
_SEARCHED = 16  # This many samples are looked at for a decode step.


def measure_speed(
    model: Model,
    candidates: Sequence[Candidate],
    inputs: Inputs,
    backend: Backend,
    progress: Progress,
    *,
    latency: bool = True,
    profile: bool = False,
) -> Iterator[Latency | Recordings]:
    """Yields each candidate's latency and then its profile, as far as they are asked for, on the first sample.

    Where there are both, the first prefill is that sample, and the first decode step is timed too.
    """
    portable = [candidate.portable(True) for candidate in candidates]
    call = Call((model, portable, _samples(model, inputs, backend), backend, latency, profile), progress)
    for found, worker in pool().stream(_measure, [call], backend):
        yield found.model_copy(update={"worker": worker}) if isinstance(found, Latency) else found


def _samples(model: Model, inputs: Inputs, backend: Backend) -> list[ShardSample]:
    """TensorRT would build two more engines for a second sample."""
    samples = Shard.of(inputs).samples
    early = samples[:_SEARCHED] if with_role(model, "cache") and not backend.builds_engines else ()
    by_kind = {has_past(model, one.load()): one for one in reversed(early)}
    return [by_kind[False], by_kind[True]] if len(by_kind) == 2 else [samples[0]]


def _measure(
    model: Model,
    candidates: Sequence[Candidate],
    samples: Sequence[ShardSample],
    backend: Backend,
    latency: bool,
    profile: bool,
    progress: Progress,
) -> Iterator[Latency | Recordings]:
    sample, *steps = (one.load() for one in samples)
    require_room(model, backend)
    for candidate in () if backend.computes_low else candidates:
        _require_cpu_load(candidate)
    with (
        remedies(model, backend, lambda: sample),
        Candidate.of_model(model).deploy_for_timing(sample, backend) as fp32,
    ):
        for candidate in candidates:
            with candidate.deploy_for_timing(sample, backend) as mixed:
                if latency:
                    times = measure_latency(fp32, mixed, sample, backend, progress.part(0, 0.75 / len(samples)))
                    later = (measure_latency(fp32, mixed, one, backend, progress.part(0.375, 0.75)) for one in steps)
                    yield times.model_copy(update={"decode": next(later, None)})
                if profile:
                    progress.step(0.75, f"Profiling on {backend.label}")
                    yield profiler.record(fp32, sample, backend), profiler.record(mixed, sample, backend)


def _require_cpu_load(mixed: Candidate) -> None:
    graph = Graph(mixed.proto(True), graph_of(mixed.model).weights)
    if cause := load_problem(checkable(graph)):
        raise DeviceError(
            "the CPU provider cannot run bf16 models. Measure on an NVIDIA GPU, or use fp16."
            if uses_bf16(graph)
            else f"the CPU provider cannot load the mixed model: {cause}. Measure on a GPU."
        )
