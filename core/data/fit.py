"""Fits a sample to the model's inputs, casting only where nothing that matters is lost."""

import re
from collections.abc import Iterable
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches numpy the name bfloat16.)
import numpy as np

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.model import Model, Port, dtype_name, graph_of, port_of
from ..model.shapes import Shape

Sample = dict[str, np.ndarray]
MAX_SAMPLE_BYTES = 16 << 30


def numpy_dtype(port: Port) -> np.dtype:
    optional = re.fullmatch(r"optional\((tensor\(\w+\))\)", port.dtype)
    try:
        return np.dtype(dtype_name(optional[1]) if optional else port.dtype)
    except TypeError:
        cause = "The input '{name}' is of type {dtype}, and Halfwise can feed only tensors."
        words: dict[str, Any] = {"name": port.name, "dtype": port.dtype, "unchecked": Option("unchecked")}
        raise InputError(Diagnostic("cannot_feed", cause, "It can be converted with {unchecked}.", **words)) from None


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or "float" in dtype.name


def show_shape(shape: tuple[int | str | None, ...]) -> str:
    return "[" + ", ".join("?" if length is None else str(length) for length in shape) + "]"


def fits(wanted: Shape, shape: tuple[int, ...]) -> bool:
    return len(wanted) == len(shape) and all(not isinstance(a, int) or a == b for a, b in zip(wanted, shape))


def check_shape(port: Port, shape: tuple[int, ...], subject: str, remedy: str) -> None:
    wanted = port.shape
    if wanted is not None and not fits(wanted, shape):
        raise InputError(
            f"{subject} has the shape {show_shape(shape)}, but the model takes {show_shape(wanted)}. {remedy}"
        )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "nothing"


def by_name(model: Model, sample: Sample) -> Sample:
    """Renames arrays that were saved by position (arr_0, arr_1, …) after the model's inputs."""
    names = {f"arr_{at}": port.name for at, port in enumerate(model.inputs)} if len(sample) == len(model.inputs) else {}
    known = graph_of(model).inputs
    named = {name if name in known else names.get(name, name): values for name, values in sample.items()}
    return {name: np.asarray(values) if name in known else values for name, values in named.items()}


def fit(model: Model, sample: Sample, label: str, notes: set[str]) -> Sample:
    """`sample` in the model's types. `label` names it in errors, and `notes` gets remarks for the user."""
    graph = graph_of(model)
    ports = {value.name: port_of(graph, value) for value in graph.proto.graph.input}
    required = [port.name for port in model.inputs]
    optional = [port.name for port in model.inputs if port.dtype.startswith("optional")]
    if missing := [name for name in required if name not in sample and name not in optional]:
        raise InputError(
            f"{label} lacks the input {_listed(missing)}: it has {_listed(sample)}, "
            f"and the model takes {_listed(required)}. Key the arrays by those names."
        )
    notes.update(
        f"The model has no input '{name}', so that array was left out." for name in sample if name not in ports
    )
    fitted = {}
    for name, port in ports.items():
        if name in sample:
            values, subject = sample[name], f"'{name}' in {label}"
            check_shape(port, values.shape, subject, "Use inputs that were made for this model.")
            fitted[name] = _cast(values, numpy_dtype(port), subject)
            if is_float(fitted[name].dtype) and np.isnan(fitted[name]).any():
                notes.add(f"The input '{name}' holds NaN.")
    return fitted


def _cast(values: np.ndarray, dtype: np.dtype, subject: str) -> np.ndarray:
    is_text = values.dtype.kind in "USO"
    if is_text != (dtype.kind == "O") or values.dtype.kind == "c" or values.dtype.name.startswith("void"):
        raise InputError(
            f"{subject} is {'text' if is_text else values.dtype}, but the model takes {dtype}. Save it as that type."
        )
    if is_text:
        return (np.char.decode(values) if values.dtype.kind == "S" else values).astype(object)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, order="C", copy=False)
        if values.dtype == dtype:
            return cast
        rounds = is_float(values.dtype) and is_float(dtype)
        lost = np.isfinite(values) != np.isfinite(cast) if rounds else cast.astype(values.dtype) != values
        if not rounds:
            lost |= (cast < 0) != (values < 0)
    if lost.any():
        raise InputError(
            f"{subject} is {values.dtype} and holds {values[lost].flat[0]}, which the model's {dtype} cannot. "
            f"Save it as {dtype}."
        )
    return cast
