"""Providers that come as plugins: packages of their own, which onnxruntime loads beside its built-in providers."""

import functools
import importlib
import importlib.util
from typing import Any, NamedTuple

from ...system import sessions


class Plugin(NamedTuple):
    package: str  # As pip knows it.
    provider: str

    @property
    def module(self) -> str:
        return self.package.replace("-", "_")

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None


WEBGPU = Plugin("onnxruntime-ep-webgpu", "WebGpuExecutionProvider")
TENSORRT_RTX = Plugin("onnxruntime-ep-nv-tensorrt-rtx", "NvTensorRTRTXExecutionProvider")


@functools.cache
def hardware_of(plugin: Plugin) -> tuple[Any, ...]:
    """onnxruntime's `OrtEpDevice` for each piece of hardware that the plugin can use."""
    ort = sessions.ort()  # First, because it turns off the telemetry that a plugin has too.
    ort.register_execution_provider_library(plugin.provider, importlib.import_module(plugin.module).get_library_path())
    return tuple(device for device in ort.get_ep_devices() if device.ep_name == plugin.provider)
