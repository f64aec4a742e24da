"""Records onnxruntime's profile of one model, in a process of its own.

The released wheels time a GPU node only until its kernel is launched. With CUDA_LAUNCH_BLOCKING a launch
lasts as long as its kernel, but that must be set before CUDA starts, and would spoil every other timing.
WebGPU has no such switch, and gets the fences of `fences.py`.
"""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from ..data.fit import Sample, is_float
from ..errors import DeviceError
from ..runtime.binding import Bound, feeds_for
from ..runtime.devices.backend import Backend
from ..runtime.runner import Deployed
from ..system import sessions
from ..system.process import module_command, run_within
from ..system.scratch import writing_scratch
from .fences import KERNEL, Event, add_fences, with_waits
from .kernel_names import nodes_of_kernels

WARM_UP, RUNS = 2, 5
PROFILE_SECONDS, ENGINE_SECONDS = 600, 3600  # For one model; the second where its engine may have to be built first.
_OPTIMISED = "optimised.onnx"


class Recording(NamedTuple):
    events: list[Event]
    nodes: dict[str, str]  # For each kernel's name, the id of the node that it stands for.


def record(model: Deployed, sample: Sample, backend: Backend) -> Recording:
    folder = model.path.parent
    # An .npy file cannot hold bf16. The feeds are cast back to what the model declares.
    arrays = [
        values.astype("f") if values.dtype.kind != "f" and is_float(values.dtype) else values
        for values in sample.values()
    ]
    with writing_scratch():
        np.savez(folder / "sample.npz", *arrays)
    request = {"model": str(model.path), "key": model.key, "names": list(sample), "backend": asdict(backend)}
    seconds = ENGINE_SECONDS if backend.builds_engines else PROFILE_SECONDS
    blocking = {**os.environ, "CUDA_LAUNCH_BLOCKING": "1"}
    done = run_within(seconds, module_command("perf.profiler"), json.dumps(request), blocking)
    if done is None:
        raise DeviceError(f"The profiler did not end in {seconds} s on {backend.label}. Try a smaller first sample.")
    if done.returncode:
        cause = sessions.brief(done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}")
        raise DeviceError(f"The profiler failed on {backend.label}: {cause}.")
    events = json.loads((folder / "events.json").read_text())
    if backend.builds_engines:  # A TensorRT engine is one kernel. Nodes left to other providers keep their names.
        return Recording(events, nodes_of_kernels(model.proto, model.proto))
    return Recording(events, nodes_of_kernels(model.proto, onnx.load(folder / _OPTIMISED, load_external_data=False)))


def main() -> None:
    request = json.load(sys.stdin)
    backend, folder = Backend(**request["backend"]), Path(request["model"]).parent
    with np.load(folder / "sample.npz") as arrays:
        sample = {name: arrays[f"arr_{at}"] for at, name in enumerate(request["names"])}

    def profile(model: str, options: Any, runs: int) -> list[Event]:
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        session = backend.open(model, options, engine_key=request["key"])
        bound = Bound(session, feeds_for(session, sample), backend)
        for _ in range(runs):
            bound.prepare()
            bound.run()
        return json.loads(Path(session.end_profiling()).read_text(encoding="utf-8", errors="replace"), strict=False)

    options, needs_fences = sessions.session_options(optimise=True), backend.kind == "webgpu"
    if not backend.builds_engines:
        options.optimized_model_filepath = str(folder / _OPTIMISED)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.data")
    events = profile(request["model"], options, 1 if needs_fences else WARM_UP + RUNS)
    if needs_fences:
        model = onnx.load(folder / _OPTIMISED, load_external_data=False)
        fences = add_fences(model, {event["name"].removesuffix(KERNEL) for event in events if _is_queued(event)})
        onnx.save(model, fenced := str(folder / "fenced.onnx"))
        events = with_waits(profile(fenced, sessions.session_options(optimise=False), WARM_UP + RUNS), fences)
    (folder / "events.json").write_text(json.dumps(events))


def _is_queued(event: Event) -> bool:
    """Whether it is a kernel that leaves a float result on the GPU."""
    details = event.get("args", {})
    if details.get("provider", sessions.CPU) == sessions.CPU or details["op_name"].startswith("Memcpy"):
        return False
    return any(kind.startswith("float") for port in details.get("output_type_shape", ())[:1] for kind in port)
