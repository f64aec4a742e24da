"""ONNX's element types in numpy."""

import numpy as np
import onnx


def numpy_type(data_type: int) -> np.dtype:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(data_type))


def narrow(values: np.ndarray, data_type: int) -> np.ndarray:
    """Round to nearest even. Values out of range become infinite: preventing that is the guards' job."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(numpy_type(data_type))
