"""Passes inputs to a session and fetches its outputs, including bf16, which it cannot exchange with numpy."""

import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from ..data.fit import Sample, is_float
from ..model.elements import narrow, numpy_type
from ..model.types import element_type
from ..system import sessions
from .devices.backend import Backend

_BF16 = "tensor(bfloat16)"


def ort_value(values: np.ndarray) -> Any:
    """An `OrtValue` that shares the array's memory."""
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    return sessions.ort().OrtValue.ortvalue_from_numpy_with_onnx_type(values.view(f"u{values.itemsize}"), code)


def weight_value(data: np.ndarray, tensor: TensorProto) -> Any:
    """An `OrtValue` from a tensor's raw bytes."""
    dtype, shape = numpy_type(tensor.data_type), list(tensor.dims)
    if data.size == dtype.itemsize * math.prod(shape):
        return ort_value(data.view(dtype).reshape(shape))
    # A packed type, such as int4.
    packed = sessions.ort().OrtValue.ortvalue_from_shape_and_type(shape, tensor.data_type)
    ctypes.memmove(packed.data_ptr(), data.ctypes.data, min(data.size, packed.tensor_size_in_bytes()))
    return packed


def feeds_for(session: Any, sample: Sample) -> dict[str, Any]:
    """`sample`, with each float input cast to the type that this model declares."""
    feeds: dict[str, Any] = {}
    for port in (*session.get_inputs(), *session.get_overridable_initializers()):
        if port.name in sample:
            values, code = sample[port.name], element_type(port.type)
            if code and is_float(values.dtype) and values.dtype != numpy_type(code):
                values = narrow(values, code)
            feeds[port.name] = ort_value(values) if port.type == _BF16 else values
    return feeds


def run(session: Any, feeds: Mapping[str, Any]) -> list[Any]:
    """Runs the session, and returns its outputs in host memory."""
    if all(port.type != _BF16 for port in session.get_outputs()):
        return session.run(None, dict(feeds))
    bound = BoundSession(session, feeds, Backend())
    bound.prepare()
    bound.run()
    return [_array(value) for value in bound.binding.get_outputs()]


def _array(value: Any) -> np.ndarray:
    if value.data_type() != _BF16:
        return value.numpy()
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) if value.tensor_size_in_bytes() else b""
    return np.frombuffer(data, numpy_type(TensorProto.BFLOAT16)).reshape(value.shape())


class BoundSession:
    """A session with IO binding: inputs and outputs stay on the device, so a timed run includes no copies."""

    def __init__(self, session: Any, feeds: Mapping[str, Any], backend: Backend) -> None:
        self.session, self.feeds, self.backend = session, feeds, backend
        self.binding = session.io_binding()
        self._outputs = [
            (port.name, element_type(port.type) not in (0, TensorProto.STRING)) for port in session.get_outputs()
        ]
        self._bind_inputs()

    def _bind_inputs(self) -> None:
        """Binding copies each input, once, to the device on which its readers run."""
        for name, values in self.feeds.items():
            if isinstance(values, np.ndarray):
                self.binding.bind_cpu_input(name, values)
            else:
                self.binding.bind_ortvalue_input(name, values)
        self.binding.synchronize_inputs()

    def prepare(self, memory: tuple[str, int] | None = None) -> None:
        """Rebinds the outputs. Call it before each run, because the last run's outputs may have other shapes."""
        self.binding.clear_binding_outputs()
        for name, is_numeric in self._outputs:
            self.binding.bind_output(name, *((memory or self.backend.memory) if is_numeric else ("cpu", 0)))

    def run(self) -> None:
        """Returns once the device has finished: the runtime synchronises its streams at the end of a run."""
        self.session.run_with_iobinding(self.binding)

    def run_with_copies(self) -> None:
        self._bind_inputs()
        self.prepare(("cpu", 0))
        self.run()
