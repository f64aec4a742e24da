"""Asks the NVIDIA driver what it has, without onnxruntime."""

import contextlib
import ctypes
import functools
import sys
from dataclasses import dataclass

_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.


@dataclass(frozen=True)
class Driver:
    version: str
    cuda: int  # The newest major version of CUDA that it can run.
    gpus: tuple[str, ...]  # In CUDA's order, which honours CUDA_VISIBLE_DEVICES.
    capabilities: tuple[str, ...] = ()  # Each one's compute capability, such as "8.6".


@functools.cache
def find_driver() -> Driver | None:
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    level, count, device = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    name = ctypes.create_string_buffer(256)
    cuda.cuDriverGetVersion(ctypes.byref(level))
    if cuda.cuInit(0) == 0:
        cuda.cuDeviceGetCount(ctypes.byref(count))
    gpus, capabilities, parts = [], [], (ctypes.c_int(), ctypes.c_int())
    for ordinal in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        cuda.cuDeviceGetName(name, len(name), device)
        gpus.append(name.value.decode(errors="replace"))
        for part, attribute in zip(parts, _CAPABILITY_ATTRIBUTES):
            cuda.cuDeviceGetAttribute(ctypes.byref(part), attribute, device)
        capabilities.append(".".join(str(part.value) for part in parts))
    version = _release() or f"for CUDA {level.value // 1000}.{level.value % 1000 // 10}"
    return Driver(version, level.value // 1000, tuple(gpus), tuple(capabilities))


def _release() -> str:
    text = ctypes.create_string_buffer(96)
    with contextlib.suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("nvml.dll" if sys.platform == "win32" else "libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() == 0:
            nvml.nvmlSystemGetDriverVersion(text, len(text))
            nvml.nvmlShutdown()
    return text.value.decode(errors="replace")
