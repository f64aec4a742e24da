"""Finds the CUDA and TensorRT backends, and says why one does not work."""

import contextlib
import importlib
import re
from importlib import metadata

from ...system import sessions
from .backend import Backend
from .nvidia import Driver, find_driver
from .plugins import TENSORRT_RTX
from .probe import Failure

# From NVIDIA's support matrix for TensorRT-RTX 1.5, less Turing, for which onnxruntime's plugin is not made.
_RTX_CAPABILITIES = ("8.6", "8.9", "12.0", "12.1")


def find_backend(kind: str, index: int) -> Backend:
    """Describes the backend without opening a session."""
    driver = find_driver()
    gpu = capability = ""
    if driver and index < len(driver.gpus):
        gpu, capability = driver.gpus[index], driver.capabilities[index]
    rtx = kind == "tensorrt" and TENSORRT_RTX.is_installed and _suits_rtx(capability)
    return Backend(kind, index, gpu, rtx=rtx, capability=capability)


def _suits_rtx(capability: str) -> bool:
    """Also true where no GPU was found."""
    return capability in ("", *_RTX_CAPABILITIES)


def tensorrt_remedy(backend: Backend) -> str:
    """The remedy where onnxruntime's own TensorRT provider does not work."""
    if _suits_rtx(backend.capability):
        return f"The TensorRT-RTX plugin keeps a model's types. Run: pip install {TENSORRT_RTX.package}."
    return (
        f"There is no other route to TensorRT on {backend.gpu}, whose compute capability {backend.capability} "
        "TensorRT-RTX does not support. Measure with the device cuda, and build your engine strongly typed."
    )


def _install(cuda: int) -> str:
    """The command for a driver or a wheel of that major version of CUDA. 1.26 is the last wheel for 12."""
    return f'pip install "onnxruntime-gpu[cuda,cudnn]{"<1.27" * (cuda == 12)}"'


def installed_runtimes() -> dict[str, str]:
    found = {}
    for package in ("onnxruntime", "onnxruntime-gpu"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def wheel_cuda() -> int:
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        sessions.ort()
        return int(importlib.import_module("onnxruntime.capi.build_and_package_info").cuda_version.split(".")[0])
    return 0


def setup_problem(backend: Backend, driver: Driver | None, runtimes: dict[str, str], needed: int) -> str | None:
    if driver is None:
        return "No NVIDIA driver was found. Install one (`nvidia-smi` must work; in Docker, pass --gpus all)."
    if not driver.gpus:
        return "The NVIDIA driver sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    if backend.index >= len(driver.gpus):
        return f"There is no GPU {backend.index}. Choose {backend.kind}:0 to {backend.kind}:{len(driver.gpus) - 1}."
    reinstall = f"pip uninstall -y onnxruntime onnxruntime-gpu && {_install(driver.cuda)}"
    if len(runtimes) > 1:
        return f"Both onnxruntime and onnxruntime-gpu are installed, and they overwrite each other. Run: {reinstall}."
    if backend.rtx:  # The plugin brings its own CUDA libraries, and works with either build.
        return None
    if "onnxruntime" in runtimes:
        return f"The installed onnxruntime is the CPU build. Run: {reinstall}."
    if driver.cuda < needed:
        upgrade = f"the driver until `nvidia-smi` shows CUDA Version {needed}."
        remedy = f"Run: {_install(12)}. Or upgrade {upgrade}" if driver.cuda == 12 else f"Upgrade {upgrade}"
        return f"The driver runs up to CUDA {driver.cuda}, and this onnxruntime-gpu needs CUDA {needed}. {remedy}"
    return None


def explain(backend: Backend, failure: Failure, needed: int) -> str:
    """Turns a failed probe into a cause and a remedy. `needed` is the CUDA major version of onnxruntime's build."""
    log = f"{failure.errors} {failure.warnings}"
    missing = re.search(r"(lib[\w-]+\.so[.\d]*): cannot open|depends on \"([\w.-]+\.dll)\"", log)
    library = (missing[1] or missing[2]) if missing else ""
    major = (re.findall(r"\d+", library) or ["10"])[-1]
    if "nvinfer" in library or "nvonnxparser" in library or (not library and "install TensorRT" in log):
        return (
            f"TensorRT is missing ({library or 'its libraries'} did not load). onnxruntime's own provider needs "
            f'"tensorrt-cu{needed}-libs>={major},<{int(major) + 1}", and may ignore a model\'s types. '
            f"{tensorrt_remedy(backend)}"
        )
    if "cudnn" in library.lower() or (
        not library and re.search(r"cuDNN (is unavailable|is not available|library was not found)", log, re.I)
    ):
        return f"cuDNN is missing, or of another version ({library or 'it'} did not load). Run: {_install(needed)}."
    if library.startswith(("libcuda.so", "libnvidia-ml")):
        return "No NVIDIA driver was found. Install one (`nvidia-smi` must work)."
    if library:
        return (
            f"The libraries of CUDA {needed} are missing, and no other major version will do ({library} did not "
            f"load). Run: {_install(needed)}."
        )
    if re.search(r"undefined symbol: cu[A-Z]|driver version is insufficient|the installed CUDA driver", log):
        return f"The NVIDIA driver is too old for CUDA {needed}. Upgrade it, and check with `nvidia-smi`."
    if sessions.out_of_memory(RuntimeError(log)):
        return "The GPU is out of memory. Stop what else runs on it (see `nvidia-smi`), or choose another GPU."
    lead = "cuDNN fails" if "cudnn frontend" in failure.errors.lower() else "A test session failed"
    remedy = f"Run: {_install(needed)}."
    if backend.kind == "tensorrt":
        remedy = "Update the driver, or use the device cuda." if backend.rtx else tensorrt_remedy(backend)
    return f"{lead} on {backend.label}: {sessions.brief(failure.errors)}. {remedy}"
