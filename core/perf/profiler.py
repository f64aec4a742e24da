"""Records onnxruntime's profile of one model, in a child process.

The released wheels time a GPU node only until its kernel is launched. With CUDA_LAUNCH_BLOCKING a launch
lasts as long as its kernel, but that must be set before CUDA starts, and would spoil every other timing.
WebGPU has no such switch, and gets the fences of `fences.py`.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from ..data.fit import Sample
from ..errors import DeviceError
from ..runtime.binding import BoundSession, feeds_for
from ..runtime.devices.backend import Backend
from ..runtime.runner import Deployed
from ..system import sessions
from ..system.child import ChildDied, ChildProcess
from .fences import KERNEL, Event, add_fences, with_waits
from .kernel_names import nodes_of_kernels

WARM_UP, RUNS = 2, 5
PROFILE_SECONDS, ENGINE_SECONDS = 600, 3600  # For one model; the second where its engine may have to be built first.
_OPTIMISED = "optimised.onnx"


class Recording(NamedTuple):
    events: list[Event]
    nodes: dict[str, str]  # For each kernel's name, the id of the node that it stands for.


def record(model: Deployed, sample: Sample, backend: Backend) -> Recording:
    seconds = ENGINE_SECONDS if backend.builds_engines else PROFILE_SECONDS
    try:
        with ChildProcess(variables={"CUDA_LAUNCH_BLOCKING": "1"}, quiet=True) as child:
            events = child.call(_events_or_error, model.path, model.key, sample, backend, seconds=seconds)
    except TimeoutError:
        remedy = "Try a smaller first sample."
        raise DeviceError(f"The profiler did not end in {seconds} s on {backend.label}. {remedy}") from None
    except DeviceError as error:
        cause = str(error)
        if isinstance(error, ChildDied):
            cause = child.log.strip().rpartition("\n")[2] or f"it ended with status {error.status}"
        raise DeviceError(f"The profiler failed on {backend.label}: {sessions.brief(cause)}.") from None
    if backend.builds_engines:  # A TensorRT engine is one kernel. Nodes left to other providers keep their names.
        return Recording(events, nodes_of_kernels(model.proto, model.proto))
    optimised = onnx.load(model.path.with_name(_OPTIMISED), load_external_data=False)
    return Recording(events, nodes_of_kernels(model.proto, optimised))


def _events_or_error(*arguments: Any) -> list[Event]:
    try:
        return _events(*arguments)
    except Exception as error:  # The runtime's errors share no base class.
        raise DeviceError(f"{type(error).__name__}: {error}") from None


def _events(path: Path, engine_key: str, sample: Sample, backend: Backend) -> list[Event]:
    folder = path.parent

    def profile(model: str, options: Any, runs: int) -> list[Event]:
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        session = backend.open(model, options, engine_key=engine_key)
        bound = BoundSession(session, feeds_for(session, sample), backend)
        for _ in range(runs):
            bound.prepare()
            bound.run()
        return json.loads(Path(session.end_profiling()).read_text(encoding="utf-8", errors="replace"), strict=False)

    options, needs_fences = sessions.session_options(optimise=True), backend.kind == "webgpu"
    if not backend.builds_engines:
        options.optimized_model_filepath = str(folder / _OPTIMISED)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.data")
    events = profile(str(path), options, 1 if needs_fences else WARM_UP + RUNS)
    if needs_fences:
        model = onnx.load(folder / _OPTIMISED, load_external_data=False)
        fences = add_fences(model, {event["name"].removesuffix(KERNEL) for event in events if _is_queued(event)})
        onnx.save(model, fenced := str(folder / "fenced.onnx"))
        events = with_waits(profile(fenced, sessions.session_options(optimise=False), WARM_UP + RUNS), fences)
    return events


def _is_queued(event: Event) -> bool:
    """Whether it is a kernel that leaves a float result on the GPU."""
    details = event.get("args", {})
    if details.get("provider", sessions.CPU) == sessions.CPU or details["op_name"].startswith("Memcpy"):
        return False
    return any(kind.startswith("float") for port in details.get("output_type_shape", ())[:1] for kind in port)
