"""Tries a device with tiny models: does it compute at all, and does it compute in the types that a file gives?

That happens in a child process, since a broken driver can crash one, and since the runtime tells why a provider
did not load only on standard error.
"""

import re
from typing import NamedTuple

import numpy as np
import onnx

from ...errors import DeviceError
from ...system import sessions
from ...system.child import ChildDied, ChildProcess
from .backend import Backend

_WARNINGS = 2  # onnxruntime's log severity that includes warnings.
_HEADER = '<ir_version: 8, opset_import: ["": 17]>'
# The Conv tests cuDNN, and the MatMul tests cuBLAS.
_PLAIN = """probe (float[1,1,16,16] x, float[1,1,16,16] m) => (float[1,1,16,16] y) <float[1,1,1,1] w = {300.0}> {
    c = Conv(x, w)
    y = MatMul(c, m)
}"""
# `large` is 1,440,000, which overflows fp16, and both exact results are 22,500. So `canary` must come out wrong, and
# `island` right. It uses MatMuls because they store their results, whereas a compiler could keep the values between
# elementwise ops in fp32 registers.
_TYPED = """probe (float16[16,16] x, float16[16,16] m) => (float16[16,16] canary, float16[16,16] island) {
    large = MatMul(x, x)
    canary = MatMul(large, m)
    wide_x = Cast <to = 1> (x)
    wide_m = Cast <to = 1> (m)
    wide_large = MatMul(wide_x, wide_x)
    wide = MatMul(wide_large, wide_m)
    island = Cast <to = 10> (wide)
}"""
_COLOURS = re.compile(r"\x1b\[[\d;]*m|\0")
_LINE = re.compile(r"\d{4}-\d\d-\d\d [\d:.]+ \[(\w):[^\]]*\]")  # A log line's start, with its severity.


class Failure(NamedTuple):
    """Why a session did not run. `errors` starts with the likeliest cause; `warnings` are often harmless."""

    errors: str
    warnings: str = ""


def _run(backend: Backend, text: str, key: str, **feeds: np.ndarray) -> list[np.ndarray]:
    model = onnx.parser.parse_model(_HEADER + text).SerializeToString()
    return backend.open(model, sessions.session_options(optimise=True), engine_key=key).run(None, feeds)


def probe_device(backend: Backend, seconds: float) -> Failure | str | None:
    """Returns None if the device works, a `Failure` if it does not run, or a clause on how it ignores types.

    Raises `TimeoutError` if it hangs.
    """
    try:
        with ChildProcess(quiet=True) as child:
            return child.call(_run_probes, backend, seconds=seconds)
    except ChildDied as death:
        return failure(f"it crashed with status {death.status}", child.log)
    except DeviceError as error:
        return failure(str(error), child.log)


def failure(raised: str, log: str) -> Failure:
    """From the exception's text and onnxruntime's log."""
    _, *parts = _LINE.split(_COLOURS.sub("", log))
    errors, warnings = (
        " ".join(text for at, text in zip(parts[::2], parts[1::2]) if at in kind) for kind in ("EF", "W")
    )
    if raised.startswith("onnxruntime could not start"):  # Only the log has the cause then.
        return Failure(errors or warnings or raised, warnings)
    return Failure(f"{raised} {errors}", warnings)


def type_violation(backend: Backend) -> str | None:
    """How the device departs from the types that a model declares, or None."""
    ones = np.ones((16, 16), np.float16)
    canary, island = _run(backend, _TYPED, "probe-types", x=ones * 300, m=ones / 1024)
    if np.allclose(canary, 22500, rtol=0.01):  # An overflow is undefined in WebGPU, so any wrong result counts.
        return "it computes fp16 nodes in fp32, and so hides their overflow"
    if not np.allclose(island, 22500, rtol=0.01):
        return "it computes fp32 nodes in fp16, and so overflows where the plan does not"
    return None


def _run_probes(backend: Backend) -> str | None:
    ones = np.ones((1, 1, 16, 16), np.float32)
    try:
        sessions.ort().set_default_logger_severity(_WARNINGS)
        (result,) = _run(backend, _PLAIN, "probe", x=ones, m=ones)
        if (result == 4800).all():
            return type_violation(backend)
    except Exception as error:  # The runtime's errors share no base class.
        raise DeviceError(str(error)) from None
    raise DeviceError("it gave a wrong result")
