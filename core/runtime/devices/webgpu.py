"""Finds the adapter that WebGPU will take, and says why there is none."""

import os
import sys

from ...system import sessions
from ...system.vulkan import find_adapters
from . import plugins
from .backend import Backend
from .probe import Failure


def find_backend() -> Backend:
    """Describes the backend without a session.

    The plugin takes the most powerful adapter, and cannot be asked for another.
    """
    if sys.platform == "linux":
        name, is_software = (find_adapters() or [("", False)])[0]
        if is_software:  # The plugin hides such an adapter otherwise. Halfwise names it, and `auto` never takes it.
            os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        elif name:  # Otherwise an unsupported GPU would silently be replaced by a software driver.
            os.environ.setdefault("VK_LOADER_DRIVERS_DISABLE", "*lvp*,*swiftshader*")
        return Backend("webgpu", gpu=name, software=is_software)
    try:
        hardware = [found.device for found in plugins.hardware_of(plugins.WEBGPU)]
    except Exception:  # The probe hits the same error, and reports it.
        hardware = []
    if not hardware:
        return Backend("webgpu")
    best = min(hardware, key=lambda device: device.metadata.get("DxgiHighPerformanceIndex", "0"))
    name = best.metadata.get("Description") or f"{best.vendor} {best.type.name}"
    return Backend("webgpu", gpu=name, software=best.type.name != "GPU")


def setup_problem(backend: Backend) -> str | None:
    if not plugins.WEBGPU.is_installed:
        return (
            f"The WebGPU plugin is not installed. Run: pip install {plugins.WEBGPU.package}. "
            "It exists for Linux, Windows and macOS 14 on Apple silicon."
        )
    if sys.platform == "linux" and not backend.gpu:
        cause = "No Vulkan loader was found." if find_adapters() is None else "Vulkan finds no GPU."
        return (
            f"{cause} Install libvulkan1 and your GPU's Vulkan driver, such as mesa-vulkan-drivers "
            "(in Docker with NVIDIA, set NVIDIA_DRIVER_CAPABILITIES=all)."
        )
    return None


def explain(backend: Backend, failure: Failure) -> str:
    if "No supported adapters" in failure.errors:
        return f"WebGPU does not support the driver of {backend.gpu or 'this GPU'}. Update that driver."
    if "f16" in failure.errors:
        return f"WebGPU has no fp16 on {backend.gpu}, for want of the feature shader-f16. Update the GPU's driver."
    return f"A test session failed on {backend.label}: {sessions.brief(failure.errors)}. Update the GPU's driver."
