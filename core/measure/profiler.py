"""Records onnxruntime's profile of one model, in a process of its own.

The released wheels time a GPU node only until its kernel is launched. With CUDA_LAUNCH_BLOCKING a launch
lasts as long as its kernel, but that must be set before CUDA starts, and would spoil every other timing.
"""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from .. import runtime
from ..errors import DeviceError
from ..process import module_command
from .backend import Backend
from .binding import Bound, feeds_for
from .inputs.fit import Sample, is_float
from .runner import Deployed

WARM_UP, RUNS = 2, 5


def record(model: Deployed, sample: Sample, backend: Backend) -> list[dict[str, Any]]:
    """The profiler's events."""
    folder = model.path.parent
    # An .npy file cannot hold bf16. The feeds are cast back to what the model declares.
    arrays = [
        values.astype("f") if values.dtype.kind != "f" and is_float(values.dtype) else values
        for values in sample.values()
    ]
    np.savez(folder / "sample.npz", *arrays)
    request = {"model": str(model.path), "key": model.key, "names": list(sample), "backend": asdict(backend)}
    done = subprocess.run(
        module_command("measure.profiler"),
        input=json.dumps(request),
        capture_output=True,
        text=True,
        env={**os.environ, "CUDA_LAUNCH_BLOCKING": "1"},
    )
    if done.returncode:
        cause = runtime.brief(done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}")
        raise DeviceError(f"The profiler failed on {backend.label}: {cause}.")
    return json.loads((folder / "profile.json").read_text(encoding="utf-8", errors="replace"), strict=False)


def main() -> None:
    request = json.load(sys.stdin)
    backend, folder = Backend(**request["backend"]), Path(request["model"]).parent
    with np.load(folder / "sample.npz") as arrays:
        sample = {name: arrays[f"arr_{at}"] for at, name in enumerate(request["names"])}
    options = runtime.session_options(optimise=True)
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = backend.open(request["model"], options, engine_key=request["key"])
    bound = Bound(session, feeds_for(session, sample), backend)
    for _ in range(WARM_UP + RUNS):
        bound.prepare()
        bound.run()
    os.replace(session.end_profiling(), folder / "profile.json")
