"""Loads models in a helper process, because onnxruntime's optimiser can crash on a valid one.

The process starts on first use, serves every later check, and ends with its parent.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading

from ..system import sessions
from ..system.process import module_command

CRASHED = "its graph optimiser crashes"
_lock = threading.RLock()
_process: subprocess.Popen[bytes] | None = None


def start_loader() -> None:
    """Start the helper early, so that it imports onnxruntime while the caller is still busy."""
    global _process
    with _lock:
        if _process is None or _process.poll() is not None:
            _process = subprocess.Popen(
                module_command("rewrite.loader"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )


def try_load(model: bytes, *, cpu_layouts: bool = True) -> str | None:
    """Why `model` does not load, or None. Without `cpu_layouts`, the CPU-only layout optimisations are skipped."""
    with _lock:
        start_loader()
        assert _process and _process.stdin and _process.stdout
        reply = b""
        try:
            _process.stdin.write(json.dumps([len(model), cpu_layouts]).encode() + b"\n" + model)
            _process.stdin.flush()
            reply = _process.stdout.readline()
        except BrokenPipeError:
            pass
        finally:
            if not reply:  # Also after an interrupt, or its late reply would be read for the next model.
                _stop()
        return json.loads(reply) if reply else CRASHED


@atexit.register
def _stop() -> None:
    global _process
    if _process:
        _process.kill()
        _process.communicate()
    _process = None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for header in sys.stdin.buffer:
        size, cpu_layouts = json.loads(header)
        options, problem = sessions.session_options(optimise=True), None
        if not cpu_layouts:
            options.graph_optimization_level = sessions.ort().GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        try:
            sessions.new_session(sys.stdin.buffer.read(size), options)
        except Exception as error:  # The runtime's errors share no base class.
            problem = sessions.brief(error)
        print(json.dumps(problem), file=replies, flush=True)
