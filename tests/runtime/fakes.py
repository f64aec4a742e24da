"""Stand-ins for what a machine has: NVIDIA's driver, Vulkan's loader, and an onnxruntime that passes the probe."""

import contextlib
import ctypes
import os
from unittest import mock

from core.runtime.devices.nvidia import find_driver
from core.system.vulkan import find_adapters

NO_VULKAN = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), "none")
_RUNTIME = """
import threading, types, unittest.mock, numpy

def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return unittest.mock.MagicMock()

def get_ep_devices():
    return [types.SimpleNamespace(ep_name={provider!r})]

class InferenceSession(unittest.mock.NonCallableMock):
    def __init__(self, *_, **__):
        super().__init__()
        {opening}

    def _get_child_mock(self, **_):
        return unittest.mock.Mock()

    def get_providers(self):
        return [{provider!r}]

    def run(self, _, feeds):
        return [numpy.float32([4800])] if feeds["x"].ndim == 4 else numpy.float32([{canary}, {island}])
"""
_VULKAN = """
import ctypes, unittest.mock
def listed(_, count, __):
    count._obj.value = 1
    return 0
def described(_, properties):
    properties._obj.name, properties._obj.type = {name!r}, 1
load, loader = ctypes.CDLL, unittest.mock.Mock(
    vkCreateInstance=lambda *_: 0, vkEnumeratePhysicalDevices=listed, vkGetPhysicalDeviceProperties=described
)
ctypes.CDLL = lambda name, *more, **options: loader if name == "libvulkan.so.1" else load(name, *more, **options)
"""


def with_module(folder, name, code):
    """The environment in which a new process finds this module before any other of its name."""
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


def runtime_in_children(folder, provider, *, canary="numpy.inf", island=22500, opening=""):
    """Child processes get an onnxruntime that has `provider`, and gives these results for the probe's models."""
    code = _RUNTIME.format(provider=provider, canary=canary, island=island, opening=opening)
    return mock.patch.dict(os.environ, with_module(folder / "runtime", "onnxruntime", code))


@contextlib.contextmanager
def vulkan_gpu(folder, name):
    """Vulkan lists one integrated GPU. Only the query sees the stand-in, so a session takes the real adapter."""
    find_adapters.cache_clear()
    with mock.patch.dict(
        os.environ, with_module(folder / "vulkan", "sitecustomize", _VULKAN.format(name=name.encode()))
    ):
        find_adapters()
    try:
        with mock.patch.dict(os.environ):
            yield
    finally:
        find_adapters.cache_clear()


def libcuda(gpus):
    def answering(value):
        return lambda out, *more: setattr(out._obj, "value", value(*more))

    names, capabilities = list(gpus), [capability.split(".") for capability in gpus.values()]
    return mock.Mock(
        cuInit=lambda _: 0,
        cuDriverGetVersion=answering(lambda: 99_000),
        cuDeviceGetCount=answering(lambda: len(names)),
        cuDeviceGet=answering(lambda ordinal: ordinal),
        cuDeviceGetName=lambda text, _, device: setattr(text, "value", names[device.value].encode()),
        cuDeviceGetAttribute=answering(lambda attribute, device: int(capabilities[device.value][attribute - 75])),
    )


@contextlib.contextmanager
def nvidia_driver(**gpus):
    """In this process, the driver lists these GPUs, each a name with its compute capability."""
    load = ctypes.CDLL

    def loading(name, *more, **options):
        return libcuda(gpus) if name == "libcuda.so.1" else load(name, *more, **options)

    find_driver.cache_clear()
    try:
        with mock.patch("ctypes.CDLL", loading):
            yield
    finally:
        find_driver.cache_clear()
