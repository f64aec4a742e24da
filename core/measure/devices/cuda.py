"""Finds the CUDA and TensorRT backends, and says why one does not work."""

import contextlib
import importlib
import re
from importlib import metadata

from ... import runtime
from .backend import Backend
from .nvidia import Driver, find_driver
from .plugins import TENSORRT_RTX
from .probe import Failure

_INSTALL_CUDA = 'pip install "onnxruntime-gpu[cuda,cudnn]"'
_REINSTALL = f"pip uninstall -y onnxruntime onnxruntime-gpu && {_INSTALL_CUDA}"
USE_RTX = (
    "The TensorRT-RTX plugin keeps a model's types, on RTX GPUs from Ampere on. "
    f"Run: pip install {TENSORRT_RTX.package}."
)


def find_backend(kind: str, index: int) -> Backend:
    """Describes the backend without opening a session."""
    driver = find_driver()
    gpu = driver.gpus[index] if driver and index < len(driver.gpus) else ""
    return Backend(kind, index, gpu, rtx=kind == "tensorrt" and TENSORRT_RTX.is_installed)


def installed_runtimes() -> dict[str, str]:
    found = {}
    for package in ("onnxruntime", "onnxruntime-gpu"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def wheel_cuda() -> int:
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        runtime.ort()
        return int(importlib.import_module("onnxruntime.capi.build_and_package_info").cuda_version.split(".")[0])
    return 0


def setup_problem(backend: Backend, driver: Driver | None, runtimes: dict[str, str], needed: int) -> str | None:
    if driver is None:
        return "No NVIDIA driver was found. Install one (`nvidia-smi` must work; in Docker, pass --gpus all)."
    if not driver.gpus:
        return "The NVIDIA driver sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    if backend.index >= len(driver.gpus):
        return f"There is no GPU {backend.index}. Choose {backend.kind}:0 to {backend.kind}:{len(driver.gpus) - 1}."
    if len(runtimes) > 1:
        return f"Both onnxruntime and onnxruntime-gpu are installed, and they overwrite each other. Run: {_REINSTALL}."
    if backend.rtx:  # The plugin brings its own CUDA libraries, and works with either build.
        return None
    if "onnxruntime" in runtimes:
        return f"The installed onnxruntime is the CPU build. Run: {_REINSTALL}."
    if driver.cuda < needed:
        return (
            f"The driver runs up to CUDA {driver.cuda}, and this onnxruntime-gpu needs CUDA {needed}. "
            f"Upgrade the driver until `nvidia-smi` shows CUDA Version {needed}."
        )
    return None


def explain(backend: Backend, failure: Failure, needed: int) -> str:
    """Turns a failed probe into a cause and a remedy. `needed` is the CUDA major version of onnxruntime's build."""
    log = f"{failure.errors} {failure.warnings}"
    missing = re.search(r"(lib[\w-]+\.so[.\d]*): cannot open|depends on \"([\w.-]+\.dll)\"", log)
    library = (missing[1] or missing[2]) if missing else ""
    major = (re.findall(r"\d+", library) or ["10"])[-1]
    if "nvinfer" in library or "nvonnxparser" in library or (not library and "install TensorRT" in log):
        return (
            f"TensorRT is missing ({library or 'its libraries'} did not load). {USE_RTX} onnxruntime's own provider "
            f'needs "tensorrt-cu{needed}-libs>={major},<{int(major) + 1}", and may not keep them.'
        )
    if "cudnn" in library.lower() or (
        not library and re.search(r"cuDNN (is unavailable|is not available|library was not found)", log, re.I)
    ):
        return f"cuDNN is missing or of another major version ({library or 'it'} did not load). Run: {_INSTALL_CUDA}."
    if library.startswith(("libcuda.so", "libnvidia-ml")):
        return "No NVIDIA driver was found. Install one (`nvidia-smi` must work)."
    if library:
        return (
            f"The libraries of CUDA {needed} are missing, and no other major version will do ({library} did not "
            f"load). Run: {_INSTALL_CUDA}."
        )
    if re.search(r"undefined symbol: cu[A-Z]|driver version is insufficient|the installed CUDA driver", log):
        return f"The NVIDIA driver is too old for CUDA {needed}. Upgrade it, and check with `nvidia-smi`."
    if runtime.out_of_memory(RuntimeError(log)):
        return "The GPU is out of memory. Stop what else runs on it (see `nvidia-smi`), or choose another GPU."
    lead = "cuDNN fails" if "cudnn frontend" in failure.errors.lower() else "A test session failed"
    remedy = f"Run: {_INSTALL_CUDA}."
    if backend.kind == "tensorrt":
        remedy = "It needs an RTX GPU from Ampere on. Or use the device cuda." if backend.rtx else USE_RTX
    return f"{lead} on {backend.label}: {runtime.brief(failure.errors)}. {remedy}"
