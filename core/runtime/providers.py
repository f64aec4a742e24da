"""Chooses a device among those of the workers, which by default are this machine's."""

from collections import Counter

from ..diagnostics import Diagnostic, Option
from ..errors import DeviceError, HalfwiseError, InputError
from ..plan.plan import Plan
from . import devices
from .devices import ExecutionProvider
from .devices.device import Device
from .workers import pool


def _choose_here(device: str, target: str | None, searching: bool) -> ExecutionProvider:
    provider = devices.choose(device, target)
    return provider.for_searching if searching else provider


def choose(device: str, target: str | None = None, *, searching: bool = False) -> ExecutionProvider:
    """`devices.choose` across the workers. With `searching`, it gives that provider's `for_searching`.

    Results from different GPUs cannot be compared, so if the workers differ, the most common GPU is taken.
    """
    if pool().one_gpu_each and device.partition(":")[2].strip("0"):
        cause = "With {jobs}, each worker has a GPU of its own, so {device} cannot be kept to."
        remedy = "Leave out the number, or choose the GPUs with CUDA_VISIBLE_DEVICES."
        raise InputError(
            Diagnostic("gpu_and_jobs", cause, remedy, jobs=Option("jobs"), device=Option("device", device))
        )
    answers = pool().ask_all(_choose_here, device, target, searching)
    providers = [answer.value for answer in answers if not isinstance(answer.value, HalfwiseError)]
    if not providers:
        error, worker = answers[0]
        if worker and isinstance(error, DeviceError):
            cause = "No worker has the device {device}. On {worker}: {why}"
            raise DeviceError(Diagnostic("no_worker", cause, device=device, worker=worker, why=error.message))
        raise error
    counts = Counter(provider.backend for provider in providers)
    return max(providers, key=lambda one: (one.backend.on_gpu, counts[one.backend], one.backend.label))


def choose_for(plan: Plan, device: str, *, searching: bool = False) -> ExecutionProvider:
    devices.require_low_types(device, plan.low_types)
    return choose(device, plan.target, searching=searching)


def list_devices() -> tuple[Device, ...]:
    """The CPU, then CUDA and TensorRT on each GPU, then WebGPU. Those that do not work are listed with the cause.

    On a cluster they are the workers', and a device works if it does on any.
    """
    found: dict[str, Device] = {}
    for answer in pool().ask_all(devices.list_devices):
        if isinstance(answer.value, HalfwiseError):
            raise answer.value
        for device in answer.value:
            if device.name not in found or (device.works and not found[device.name].works):
                problem = device.problem and f"On worker {answer.worker}: " * bool(answer.worker) + device.problem
                found[device.name] = device.model_copy(update={"problem": problem})
    return tuple(found.values())


def probe_devices() -> tuple[Device, ...]:
    """As `list_devices`, but every worker tries its devices again, since a user may have fixed one."""
    pool().ask_all(devices.forget_probes)
    return list_devices()


def environment(device: str = "cpu") -> dict[str, str]:
    """The versions in use; for a GPU also its name, and for NVIDIA's its driver and how TF32 is set."""
    return pool().ask(devices.environment_of, choose(device).backend)
