"""Asks the Vulkan loader what it has. On Linux, WebGPU runs on Vulkan, and does not tell which adapter it took.

Asking loads every installed driver, and a broken one can crash or hang, so a child process asks. `halfwise convert`
waits for that child, which is why this module is not in `runtime.devices`: importing that package imports onnx.
"""

import ctypes
import functools
from typing import NamedTuple

from ..errors import DeviceError

_INSTANCE_CREATE_INFO = 1
_CPU = 4
_ASK_SECONDS = 30
_PREFERENCE = {2: 0, 1: 1, _CPU: 3}  # WebGPU's order, by VkPhysicalDeviceType: discrete, integrated, and the CPU last.


class Adapter(NamedTuple):
    name: str
    is_software: bool


class _Properties(ctypes.Structure):
    """VkPhysicalDeviceProperties, as far as the name."""

    _fields_ = [
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("type", ctypes.c_uint32),
        ("name", ctypes.c_char * 256),
        ("rest", ctypes.c_uint64 * 128),
    ]


@functools.cache
def find_adapters() -> tuple[Adapter, ...] | None:
    """The Vulkan adapters, with the one that WebGPU takes first. None if there is no Vulkan loader."""
    from .child import ChildProcess  # The child imports this module too, and does not need that one.

    try:
        with ChildProcess(quiet=True) as child:
            return child.call(_ask_the_loader, seconds=_ASK_SECONDS)
    except (DeviceError, TimeoutError):
        return ()


def _ask_the_loader() -> tuple[Adapter, ...] | None:
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return None
    request, instance = (ctypes.c_uint32 * 16)(_INSTANCE_CREATE_INFO), ctypes.c_void_p()
    if vulkan.vkCreateInstance(request, None, ctypes.byref(instance)):
        return ()
    handles = (ctypes.c_void_p * 32)()
    count, found = ctypes.c_uint32(len(handles)), []
    if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) >= 0:
        for handle in handles[: count.value]:
            found.append(properties := _Properties())
            vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(properties))
    vulkan.vkDestroyInstance(instance, None)
    found.sort(key=lambda one: _PREFERENCE.get(one.type, 2))
    return tuple(Adapter(one.name.decode(errors="replace"), one.type == _CPU) for one in found)
