"""Loads models in a child process, because onnxruntime's optimiser can crash on a valid one.

The process starts on first use, and serves every later check.
"""

import atexit
import threading

from ..errors import DeviceError
from ..system import sessions
from ..system.child import ChildProcess

CRASHED = "its graph optimiser crashes"
_lock = threading.RLock()
_child: ChildProcess | None = None


def start_loader() -> ChildProcess:
    """Call it early, so that the child imports onnxruntime while the caller is still busy."""
    global _child
    with _lock:
        if _child is None or _child.status is not None:
            _child = ChildProcess(quiet=True)
            _child.submit(_import_runtime)
        return _child


@atexit.register
def stop_loader() -> None:
    if _child:
        _child.close()


def try_load(model: bytes, *, cpu_layouts: bool = True) -> str | None:
    """Why `model` does not load, or None. Without `cpu_layouts`, the CPU-only layout optimisations are skipped."""
    with _lock:  # One model at a time, so that a crash is not blamed on another thread's.
        try:
            return start_loader().call(_load, model, cpu_layouts)
        except DeviceError:
            return CRASHED


def _import_runtime() -> None:
    sessions.ort()


def _load(model: bytes, cpu_layouts: bool) -> str | None:
    options = sessions.session_options(optimise=True)
    if not cpu_layouts:
        options.graph_optimization_level = sessions.ort().GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    try:
        sessions.new_session(model, options)
    except Exception as error:  # The runtime's errors share no base class.
        return sessions.brief(error)
    return None
