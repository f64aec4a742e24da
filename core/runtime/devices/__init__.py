"""Which devices work here, and why the others do not. A device counts only once it has passed its probe."""

import functools
import re
import sys
from importlib import metadata
from typing import NamedTuple

import onnx

from ...diagnostics import Diagnostic, Option
from ...errors import DeviceError, InputError
from ...system.vulkan import find_adapters
from ...targets import Target, find_target, require_low_type
from ...version import __version__
from . import cuda, webgpu
from .backend import Backend
from .device import Device
from .nvidia import find_driver
from .probe import Failure, probe_device

_PROBE_SECONDS = 120  # A first session may compile kernels, or build an engine.
_SOFTWARE = (
    "A software adapter runs WebGPU's shaders on the CPU. Its error is that of real fp16, though a GPU may choose "
    "other shaders. It gives no GPU latency."
)


class ExecutionProvider(NamedTuple):
    """The backend that runs a measurement, and the target that its result stands for."""

    backend: Backend
    target: Target  # What the result is valid for: the device's own target, or the one that is emulated.
    notes: tuple[str, ...] = ()

    @property
    def for_searching(self) -> "ExecutionProvider":
        """The provider for a search. TensorRT would build an engine for every plan, so it is CUDA or emulation."""
        if not self.backend.builds_engines:
            return self
        backend = reference_backend(self.backend)
        place = "on CUDA" if backend.computes_low else "by emulation"
        note = f"This ran {place}, because TensorRT would build an engine for every candidate."
        return ExecutionProvider(
            backend, find_target("cuda") if backend.computes_low else self.target, (*self.notes, note)
        )


def reference_backend(backend: Backend) -> Backend:
    """Where the fp32 outputs come from. Of the GPU providers, only CUDA can be told to compute in full fp32."""
    if backend.kind == "tensorrt":
        backend = cuda.find_backend("cuda", backend.index)
        return Backend() if problem(backend) else backend
    return Backend() if backend.kind == "webgpu" else backend


def list_devices() -> tuple[Device, ...]:
    """The devices of this machine."""
    driver = find_driver()
    indexes = range(len(driver.gpus) if driver and driver.gpus else 1)
    nvidia = [cuda.find_backend(kind, index) for index in indexes for kind in ("cuda", "tensorrt")]
    return tuple(
        Device(
            name=backend.name,
            label=backend.label,
            works=problem(backend) is None,
            problem=problem(backend),
            driver=driver.version if driver and backend in nvidia else None,
            software=backend.software,
        )
        for backend in (Backend(), *nvidia, webgpu.find_backend())
    )


def has_gpu() -> bool:
    """Whether the drivers list a GPU, working or not. It is quick, as no session is tried."""
    adapter = webgpu.find_backend()
    return bool(((driver := find_driver()) and driver.gpus) or (adapter.gpu and not adapter.software))


def forget_probes() -> None:
    """Clears what this process has cached about its drivers and devices."""
    for cached in (problem, find_driver, find_adapters):
        cached.cache_clear()


def _find_backend(device: str) -> Backend:
    parsed = re.fullmatch(r"cpu|webgpu|(cuda|tensorrt)(?::(\d{1,4}))?", device)
    if not parsed:
        raise InputError(
            f"'{device}' is not a device. Use auto, cpu, cuda, tensorrt or webgpu, or cuda:1 for the second GPU."
        )
    if parsed[1]:
        return cuda.find_backend(parsed[1], int(parsed[2] or 0))
    return webgpu.find_backend() if device == "webgpu" else Backend()


def choose(device: str, target: str | None = None) -> ExecutionProvider:
    """`auto` takes the target's device if that is a working GPU, and else emulates. Only `auto` falls back."""
    wanted = find_target(target or "cuda")
    backend = _find_backend(wanted.name if device == "auto" else device)
    if device == "auto" and (cause := "It has only a software adapter." if backend.software else problem(backend)):
        return ExecutionProvider(Backend(), wanted, (_why_emulated(wanted, cause),))
    if cause := problem(backend):
        text, remedy = "The device {device} does not work. {why}", "Or use {cpu} to emulate the error."
        raise DeviceError(Diagnostic("no_device", text, remedy, device=device, why=cause, cpu=Option("device", "cpu")))
    if not backend.computes_low:
        return ExecutionProvider(backend, wanted)
    notes = (target and device_caveat(device, target), _SOFTWARE * backend.software)
    return ExecutionProvider(backend, find_target(backend.kind), tuple(filter(None, notes)))


def is_here(backend: Backend) -> bool:
    """Whether this machine has that device, with the same GPU, and it works."""
    return _find_backend(backend.name) == backend and problem(backend) is None


def require_low_types(device: str, types: tuple[str, ...]) -> None:
    if device == "webgpu":
        for low in types:
            require_low_type(find_target(device), low, "device")


def _why_emulated(target: Target, cause: str) -> str:
    other = webgpu.find_backend()
    if target.name == "webgpu" and other.software:
        return "WebGPU has no GPU here, so error is emulated on the CPU. The device webgpu measures it in software."
    text = (
        f"{target.label} does not work here, so error is emulated on the CPU. {cause.partition('. ')[0].rstrip('.')}."
    )
    is_worth_trying = target.name != "webgpu" and other.gpu and not other.software and not webgpu.setup_problem(other)
    return f"{text} For a real run on {other.gpu}, try the device webgpu." if is_worth_trying else text


def device_caveat(device: str, target: str) -> str | None:
    """What a run on `device` does and does not say about a plan for `target`. None where it is that target's own."""
    kind, theirs = device.partition(":")[0], find_target(target).label
    if kind in ("auto", "cpu", target):
        return None
    ours = find_target(kind).label
    text = (
        f"These figures hold for {ours}, and the plan is for {theirs}. A node's result that overflows does so on both."
    )
    if kind == "webgpu":
        text += (
            " But WebGPU sums in fp16, so its error is often several times higher, and a long sum may fail there alone."
        )
    return f"{text} Latency does not carry over."


@functools.cache
def problem(backend: Backend) -> str | None:
    """Why `backend` does not work, and how to fix it. The first sentence is the cause."""
    if backend.kind == "webgpu":
        return webgpu.setup_problem(backend) or session_problem(backend)
    if backend.computes_low:
        found = cuda.setup_problem(backend, find_driver(), cuda.installed_runtimes(), cuda.wheel_cuda())
        return found or session_problem(backend)
    return None


def session_problem(backend: Backend, seconds: float = _PROBE_SECONDS) -> str | None:
    try:
        found = probe_device(backend, seconds)
    except TimeoutError:
        cause = f"A test session hung on {backend.label}: it gave no answer in {seconds} s."
        return f"{cause} Check the driver, and what else uses the GPU."
    if isinstance(found, Failure):
        is_webgpu = backend.kind == "webgpu"
        return webgpu.explain(backend, found) if is_webgpu else cuda.explain(backend, found, cuda.wheel_cuda())
    is_weakly_typed = backend.kind == "tensorrt" and not backend.rtx
    remedy = cuda.tensorrt_remedy(backend) if is_weakly_typed else "Update its driver, or use another device."
    return found and f"It does not obey a model's types, so it cannot verify a plan: {found}. {remedy}"


def environment_of(backend: Backend) -> dict[str, str]:
    found = {"halfwise": __version__, "python": sys.version.split()[0], "onnx": onnx.__version__}
    found |= cuda.installed_runtimes()
    if backend.plugin:
        found[backend.plugin.package] = metadata.version(backend.plugin.package)
    if backend.computes_low:
        found["software adapter" if backend.software else "gpu"] = backend.gpu
    if backend.kind in ("cuda", "tensorrt") and (driver := find_driver()):
        tf32 = "on, as deployed; off for the error reference and for ranking"
        found |= {"driver": driver.version, "cuda": str(cuda.wheel_cuda()), "tf32": tf32}
    return found
