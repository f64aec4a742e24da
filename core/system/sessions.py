"""Creates onnxruntime sessions that neither log nor fall back to another provider, and shortens its errors."""

import contextlib
import functools
import os
import re
from collections.abc import Sequence
from typing import Any

CPU = "CPUExecutionProvider"
FATAL_ONLY = 4
_MEMORY = re.compile(r"out of memory|failed to allocate|bad_alloc|ALLOC_FAILED|than requested bytes", re.IGNORECASE)


@functools.cache
def ort() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.set_default_logger_severity(FATAL_ONLY)
    onnxruntime.disable_telemetry_events()
    return onnxruntime


def session_options(*, optimise: bool) -> Any:
    options = ort().SessionOptions()
    options.log_severity_level = FATAL_ONLY
    if not optimise:
        options.graph_optimization_level = ort().GraphOptimizationLevel.ORT_DISABLE_ALL
        # Nodes run in the order given, so a probe or a widened weight is freed right after its use.
        options.execution_order = ort().ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


@functools.cache
def _register_arena() -> None:
    memory = ort().OrtMemoryInfo("Cpu", ort().OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort().OrtMemType.DEFAULT)
    with contextlib.suppress(RuntimeError):  # The user's program has registered one, which will do.
        ort().create_and_register_allocator(memory, None)


def share_arena(options: Any) -> None:
    """Makes the session allocate from the one CPU arena of this process.

    An arena for each session would keep each one's peak. With none, the small results of probes split the blocks that
    activations free, and malloc's heap grows to several times what is in use.
    """
    _register_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")


def new_session(model: bytes | str, options: Any, providers: Sequence[Any] | None = (CPU,)) -> Any:
    """With `providers=None`, the session uses the providers that were added to `options`."""
    session = ort().InferenceSession(model, options, providers=providers and list(providers), enable_fallback=0)
    session.disable_fallback()
    return session


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_MEMORY.search(str(error)))


def brief(error: BaseException | str) -> str:
    """The message on one line, without the runtime's status codes and C++ source locations."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ (?:(?:[\w:<>*&~, ]+)\(.*?\)(?: const)?(?: \[with .*?\])? )?", "", text)
    text = text.partition(" with the cudnn frontend json")[0]
    return (text[:500] or type(error).__name__).rstrip(". ")
