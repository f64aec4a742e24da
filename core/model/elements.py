"""ONNX's element types in numpy."""

import functools
from typing import Any

import numpy as np
import onnx

from ..system import sessions


def numpy_type(data_type: int) -> np.dtype:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(data_type))


def narrow(values: np.ndarray, data_type: int) -> np.ndarray:
    """Round to nearest even. Values out of range become infinite: preventing that is the guards' job."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(numpy_type(data_type), copy=False)


def narrow_weights(block: np.ndarray, data_type: int) -> np.ndarray:
    """As `narrow`, for a flat block. For fp16 that is 3 times slower, and 35 times where the results are subnormal."""
    if block.dtype == np.float32 and data_type == onnx.TensorProto.FLOAT16:
        return _to_fp16().run(None, {"x": block})[0]
    return narrow(block, data_type)


@functools.cache
def _to_fp16() -> Any:
    text = '<ir_version: 8, opset_import: ["": 13]> g (float[N] x) => (float16[N] y) { y = Cast <to = 10> (x) }'
    options = sessions.session_options(optimise=False)
    options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
    return sessions.new_session(onnx.parser.parse_model(text).SerializeToString(), options)
