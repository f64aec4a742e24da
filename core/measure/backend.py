"""A device as sessions need it. Everything that runs on a device takes one of these, the CPU included."""

import contextlib
import functools
import importlib
import io
from dataclasses import dataclass, replace
from typing import Any

from .. import runtime
from ..errors import DeviceError

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"


@dataclass(frozen=True)
class Backend:
    kind: str = "cpu"  # cpu, cuda or tensorrt.
    index: int = 0
    gpu: str = ""

    @property
    def on_gpu(self) -> bool:
        return self.kind != "cpu"

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.index}" if self.index else self.kind

    @property
    def label(self) -> str:
        provider = {"cpu": "CPU", "cuda": "CUDA", "tensorrt": "TensorRT"}[self.kind]
        return f"{self.gpu} ({provider})" if self.gpu else provider

    @property
    def provider(self) -> str:
        return {"cpu": runtime.CPU, "cuda": CUDA, "tensorrt": TENSORRT}[self.kind]

    @property
    def memory(self) -> tuple[str, int]:
        """Where IO binding keeps outputs."""
        return ("cuda", self.index) if self.on_gpu else ("cpu", 0)

    @property
    def without_tensorrt(self) -> "Backend":
        """For the error reference, because TensorRT has no switch for TF32, and for searches, which try many plans."""
        return replace(self, kind="cuda") if self.on_gpu else self

    def providers(self, *, tf32: bool, engine_key: str) -> list[Any]:
        chain: list[Any] = [runtime.CPU]
        if self.on_gpu:
            chain.insert(0, (CUDA, {"device_id": self.index, "use_tf32": int(tf32)}))
        if self.kind == "tensorrt":
            import platformdirs

            # Its own key for an engine ignores weights and types, so each model gets a folder.
            cache = platformdirs.user_cache_path("halfwise") / "tensorrt" / engine_key
            with contextlib.suppress(OSError):
                cache.mkdir(parents=True, exist_ok=True)
            # With these three off the network is strongly typed: it keeps the file's types.
            options = {"trt_fp16_enable": False, "trt_bf16_enable": False, "trt_int8_enable": False}
            cached = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache)} if cache.is_dir() else {}
            chain.insert(0, (TENSORRT, {"device_id": self.index, **options, **cached}))
        return chain

    def open(self, model: bytes | str, options: Any, *, tf32: bool = True, engine_key: str = "probe") -> Any:
        """A session that really is on this device. A provider that fails to load only logs, and leaves the CPU."""
        if self.on_gpu:
            _preload(self.kind)
        session = runtime.new_session(model, options, self.providers(tf32=tf32, engine_key=engine_key))
        if session.get_providers()[0] != self.provider:
            raise DeviceError(f"onnxruntime could not start its {self.provider}. Run `halfwise doctor` to see why.")
        return session


@functools.cache
def _preload(kind: str) -> None:
    """Load the libraries that pip installed, which are on no search path."""
    with contextlib.redirect_stdout(io.StringIO()):
        runtime.ort().preload_dlls()
    if kind == "tensorrt":
        with contextlib.suppress(ImportError, OSError):
            importlib.import_module("tensorrt_libs")
