"""Which devices work here, and why the others do not. A provider counts only once a session has run on it."""

import contextlib
import functools
import importlib
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from importlib import metadata

import numpy as np
import onnx

from .. import runtime
from ..diagnostics import Diagnostic, Option
from ..errors import DeviceError, InputError
from ..plan.plan import Plan
from ..version import __version__
from .backend import Backend
from .nvidia import Driver, find_driver
from .results import Device

_INSTALL_CUDA = 'pip install "onnxruntime-gpu[cuda,cudnn]"'
_REINSTALL = f"pip uninstall -y onnxruntime onnxruntime-gpu && {_INSTALL_CUDA}"
_LOG_NOISE = re.compile(r"\x1b\[[\d;]*m|\0|\d{4}-\d\d-\d\d [\d:.]+ \[[^\]]*\]")  # Colours, and each line's header.
# A convolution needs cuDNN, and a product cuBLAS.
_PROBE = """<ir_version: 8, opset_import: ["": 17]>
probe (float[1,1,4,4] x, float[1,1,4,4] m) => (float[1,1,4,4] y) <float[1,1,1,1] w = {2.0}> {
    c = Conv(x, w)
    y = MatMul(c, m)
}"""


def list_devices() -> tuple[Device, ...]:
    """The CPU, then CUDA and TensorRT on each GPU. Without a GPU those two are listed with the cause."""
    driver = find_driver()
    gpus = driver.gpus if driver and driver.gpus else ("",)
    backends = [Backend(), *(Backend(kind, at, gpu) for at, gpu in enumerate(gpus) for kind in ("cuda", "tensorrt"))]
    return tuple(
        Device(
            name=backend.name,
            label=backend.label,
            works=problem(backend) is None,
            problem=problem(backend),
            driver=driver.version if driver and backend.on_gpu else None,
        )
        for backend in backends
    )


def choose(device: str) -> tuple[Backend, tuple[str, ...]]:
    """The backend, and a line for the user if `auto` fell back. A device that was named never falls back."""
    parsed = re.fullmatch(r"(auto|cpu)|(cuda|tensorrt)(?::(\d{1,4}))?", device)
    if not parsed:
        raise InputError(f"'{device}' is not a device. Use auto, cpu, cuda or tensorrt, or cuda:1 for the second GPU.")
    if device == "cpu":
        return Backend(), ()
    driver, index = find_driver(), int(parsed[3] or 0)
    backend = Backend(parsed[2] or "cuda", index, driver.gpus[index] if driver and index < len(driver.gpus) else "")
    cause = problem(backend)
    if cause is None:
        return backend, ()
    if device == "auto":
        return Backend(), (f"CUDA does not work here, so error is emulated on the CPU. {cause.partition('. ')[0]}.",)
    raise DeviceError(
        Diagnostic(
            "no_device",
            "The device {device} does not work. {why}",
            "Or use {cpu} to emulate the error.",
            device=device,
            why=cause,
            cpu=Option("device", "cpu"),
        )
    )


def choose_for(plan: Plan, device: str) -> tuple[Backend, tuple[str, ...]]:
    """As `choose`, where `auto` is the device of the plan's target."""
    return choose(plan.target if device == "auto" and plan.target == "cpu" else device)


@functools.cache
def problem(backend: Backend) -> str | None:
    """Why `backend` does not work, and how to mend it. The first sentence is the cause."""
    if not backend.on_gpu:
        return None
    driver = find_driver()
    return setup_problem(backend, driver, installed_runtimes(), _wheel_cuda()) or session_problem(backend)


def installed_runtimes() -> dict[str, str]:
    found = {}
    for package in ("onnxruntime", "onnxruntime-gpu"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _wheel_cuda() -> int:
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        runtime.ort()
        return int(importlib.import_module("onnxruntime.capi.build_and_package_info").cuda_version.split(".")[0])
    return 0


def setup_problem(backend: Backend, driver: Driver | None, runtimes: dict[str, str], wheel_cuda: int) -> str | None:
    if driver is None:
        return "No NVIDIA driver was found. Install one (`nvidia-smi` must work; in Docker, pass --gpus all)."
    if not driver.gpus:
        return "The NVIDIA driver sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    if backend.index >= len(driver.gpus):
        return f"There is no GPU {backend.index}. Choose {backend.kind}:0 to {backend.kind}:{len(driver.gpus) - 1}."
    if len(runtimes) > 1:
        return f"Both onnxruntime and onnxruntime-gpu are installed, and they overwrite each other. Run: {_REINSTALL}."
    if "onnxruntime" in runtimes:
        return f"The installed onnxruntime is the CPU build. Run: {_REINSTALL}."
    if driver.cuda < wheel_cuda:
        return (
            f"The driver runs up to CUDA {driver.cuda}, and this onnxruntime-gpu needs CUDA {wheel_cuda}. "
            f"Upgrade the driver until `nvidia-smi` shows CUDA Version {wheel_cuda}."
        )
    return None


def session_problem(backend: Backend) -> str | None:
    failure = ""
    with _captured_log() as log:
        try:
            model = onnx.parser.parse_model(_PROBE).SerializeToString()
            ones = np.ones((1, 1, 4, 4), np.float32)
            (result,) = backend.open(model, runtime.session_options(optimise=True)).run(None, {"x": ones, "m": ones})
            failure = "" if (result == 8).all() else "it gave a wrong result"
        except Exception as error:  # The runtime's errors share no base class.
            failure = str(error)
    return explain(backend, f"{log[0]} {failure}", _wheel_cuda()) if failure else None


def explain(backend: Backend, log: str, wheel_cuda: int) -> str:
    missing = re.search(r"(lib[\w-]+\.so[.\d]*): cannot open|depends on \"([\w.-]+\.dll)\"", log)
    library = (missing[1] or missing[2]) if missing else ""
    major = (re.findall(r"\d+", library) or ["10"])[-1]
    if "nvinfer" in library or "nvonnxparser" in library or (not library and "install TensorRT" in log):
        return (
            f"TensorRT {major} is missing, and no other major version will do ({library or 'its libraries'} did not "
            f'load). Run: pip install "tensorrt-cu{wheel_cuda}-libs>={major},<{int(major) + 1}".'
        )
    if "cudnn" in library.lower() or (
        not library and re.search(r"cuDNN (is unavailable|is not available|library was not found)", log, re.I)
    ):
        return f"cuDNN is missing or of another major version ({library or 'it'} did not load). Run: {_INSTALL_CUDA}."
    if library.startswith("libcuda.so"):
        return "No NVIDIA driver was found. Install one (`nvidia-smi` must work)."
    if library:
        return (
            f"The libraries of CUDA {wheel_cuda} are missing, and no other major version will do ({library} did not "
            f"load). Run: {_INSTALL_CUDA}."
        )
    if re.search(r"undefined symbol: cu[A-Z]|driver version is insufficient|the installed CUDA driver", log):
        return f"The NVIDIA driver is too old for CUDA {wheel_cuda}. Upgrade it, and check with `nvidia-smi`."
    if runtime.out_of_memory(RuntimeError(log)):
        return "The GPU is out of memory. Stop what else runs on it (see `nvidia-smi`), or choose another GPU."
    return f"A test session failed on {backend.label}: {runtime.brief(log)}. Run: {_INSTALL_CUDA}."


@contextlib.contextmanager
def _captured_log() -> Iterator[list[str]]:
    """The runtime tells why a provider did not load only on the process's standard error."""
    log = [""]
    sys.stderr.flush()
    with tempfile.TemporaryFile() as file, warnings.catch_warnings(action="ignore"):
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        runtime.ort().set_default_logger_severity(2)
        try:
            yield log
        finally:
            runtime.ort().set_default_logger_severity(runtime.FATAL_ONLY)
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            log[0] = _LOG_NOISE.sub("", file.read().decode(errors="replace"))


def environment(device: str = "cpu") -> dict[str, str]:
    """The versions in use; for a GPU also its name, its driver and how TF32 is set."""
    backend, driver = choose(device)[0], find_driver()
    found = {
        "halfwise": __version__,
        "python": sys.version.split()[0],
        "onnx": onnx.__version__,
        **installed_runtimes(),
    }
    if backend.on_gpu and driver:
        tf32 = "off for the error reference and the mixed model's error; on, the default, for latency"
        if backend.kind == "tensorrt":
            tf32 = "off for the error reference, which runs on CUDA; TensorRT's default for everything else"
        found |= {"gpu": backend.gpu, "driver": driver.version, "cuda": str(_wheel_cuda()), "tf32": tf32}
    return found
