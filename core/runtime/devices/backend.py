"""A device and its execution provider. All code that opens a session takes one of these, also for the CPU."""

import contextlib
import functools
import importlib
import io
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import DeviceError
from ...system import sessions
from ...system.cache import cache_folder, make_room
from ...targets import TARGET_LABELS
from . import plugins

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
_PROVIDERS = {"cpu": sessions.CPU, "cuda": CUDA, "tensorrt": TENSORRT}  # Those that are not plugins.
ENGINE_CACHE_BYTES = 8 << 30


class CudaSettings(NamedTuple):
    tf32: bool = True
    # Whether cuDNN chooses each convolution's algorithm by rule. By default it times them all, in every new session.
    heuristic: bool = False


AS_DEPLOYED, FOR_REFERENCE = CudaSettings(), CudaSettings(tf32=False)
FOR_SEARCHING = CudaSettings(heuristic=True)
# TF32 rounds a product's inputs to fp16's 10 bits. So it would hide the error that lowering a node adds.
FOR_RANKING = CudaSettings(tf32=False, heuristic=True)


@dataclass(frozen=True)
class Backend:
    kind: str = "cpu"  # cpu, cuda, tensorrt or webgpu. The matching target has the same name.
    index: int = 0
    gpu: str = ""
    software: bool = False  # A WebGPU adapter that runs its shaders on the CPU.
    rtx: bool = False  # TensorRT through the TensorRT-RTX plugin, in place of onnxruntime's own provider.
    capability: str = ""  # An NVIDIA GPU's compute capability, such as "8.6".

    @property
    def computes_low(self) -> bool:
        """Whether it really computes in the low type. The CPU provider computes in fp32, which hides the error."""
        return self.kind != "cpu"

    @property
    def on_gpu(self) -> bool:
        return self.computes_low and not self.software

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.index}" if self.index else self.kind

    @property
    def label(self) -> str:
        if self.software:
            return f"{self.gpu.partition(' (')[0]} (WebGPU, software adapter)"
        provider = TARGET_LABELS[self.kind] + "-RTX" * self.rtx
        return f"{self.gpu} ({provider})" if self.gpu else provider

    @property
    def plugin(self) -> plugins.Plugin | None:
        return plugins.WEBGPU if self.kind == "webgpu" else plugins.TENSORRT_RTX if self.rtx else None

    @property
    def provider(self) -> str:
        return self.plugin.provider if self.plugin else _PROVIDERS[self.kind]

    @property
    def builds_engines(self) -> bool:
        """Whether it compiles a model for the shapes that it meets, which is slow and leaves no kernels to name."""
        return self.kind == "tensorrt"

    @property
    def memory(self) -> tuple[str, int]:
        """Where IO binding puts outputs. WebGPU's go to the host, or a run would return before its work is done."""
        return ("cuda", self.index) if self.kind in ("cuda", "tensorrt") else ("cpu", 0)

    def providers(self, settings: CudaSettings, engine_key: str) -> list[Any]:
        """The list of providers for a session, for a backend that is not a plugin."""
        chain: list[Any] = [sessions.CPU]
        if self.computes_low:
            search = {"cudnn_conv_algo_search": "HEURISTIC"} if settings.heuristic else {}
            chain.insert(0, (CUDA, {"device_id": self.index, "use_tf32": int(settings.tf32), **search}))
        if self.kind == "tensorrt":
            # Any of these would let a weakly typed build lower the fp32 nodes too.
            options = {"trt_fp16_enable": False, "trt_bf16_enable": False, "trt_int8_enable": False}
            cache = engine_folder(engine_key)
            cached = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)} if cache else {}
            chain.insert(0, (TENSORRT, {"device_id": self.index, **options, **cached}))
        return chain

    def plugin_options(self, engine_key: str) -> dict[str, str]:
        if not self.rtx:
            return {}
        cache = engine_folder(engine_key)
        # A CUDA graph would be captured anew for each run, since each binds its outputs anew.
        return {"enable_cuda_graph": "0"} | ({"nv_runtime_cache_path": str(cache)} if cache else {})

    def open(
        self, model: bytes | str, options: Any, settings: CudaSettings = AS_DEPLOYED, *, engine_key: str = "probe"
    ) -> Any:
        """Opens a session, and checks that it is on this device: the runtime silently falls back to the CPU."""
        if self.plugin:
            hardware = plugins.hardware_of(self.plugin)[self.index : self.index + 1]
            if not hardware:
                raise DeviceError(f"{self.plugin.package} finds no GPU that it supports.")
            options.add_provider_for_devices(list(hardware), self.plugin_options(engine_key))
            with _quiet() if self.kind == "webgpu" else contextlib.nullcontext():
                session = sessions.new_session(model, options, None)
        else:
            if self.computes_low:
                _preload(self.kind)
            session = sessions.new_session(model, options, self.providers(settings, engine_key))
        if session.get_providers()[0] != self.provider:
            raise DeviceError(f"onnxruntime could not start its {self.provider}. Run `halfwise doctor` to see why.")
        return session


def engine_folder(key: str) -> Path | None:
    """The cache folder for the TensorRT engines of the model `key`, after evicting old ones. None if it cannot be made.

    TensorRT's own key ignores weights and types, so each model gets its own folder.
    """
    folder = cache_folder() / "tensorrt" / key
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        make_room(folder.parent, ENGINE_CACHE_BYTES, keep=[key])
    return folder if folder.is_dir() else None


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silences file descriptor 2, to which WebGPU prints remarks on an adapter's limits."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@functools.cache
def _preload(kind: str) -> None:
    """Load the libraries that pip installed, which are on no search path."""
    with contextlib.redirect_stdout(io.StringIO()):
        sessions.ort().preload_dlls()
    if kind == "tensorrt":
        with contextlib.suppress(ImportError, OSError):
            importlib.import_module("tensorrt_libs")
