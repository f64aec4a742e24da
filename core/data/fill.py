"""Fills in the inputs that follow from the data: masks, positions, lengths and an empty KV cache."""

import numpy as np

from ..model.model import Model, Port, graph_of
from ..targets.op_table import ops
from .fit import Sample, numpy_dtype
from .roles import cache_axes, is_cross_attention, role, signal_input, token_input, with_role

SPEECH_RATE = 16_000
_SEARCHES = ops("", "BeamSearch GreedySearch Sampling")
_NEW_TOKENS = 8


def growing_caches(model: Model) -> list[Port]:
    return [port for port in with_role(model, "cache") if not is_cross_attention(port.name)]


def past_length(model: Model, shapes: dict[str, tuple[int, ...]]) -> int:
    """How many tokens the KV cache of inputs with these shapes holds."""
    for port in growing_caches(model):
        grows, shape = cache_axes(port)[1], shapes.get(port.name, ())
        if grows is not None and grows < len(shape):
            return shape[grows]
    return 0


def empty_cache(port: Port, batch: int) -> tuple[int, ...]:
    batches, grows = cache_axes(port)
    return tuple(
        dim if isinstance(dim, int) else 0 if axis == grows else batch if axis == batches else 1
        for axis, dim in enumerate(port.shape or ())
    )


def fill(model: Model, given: Sample, *, start_token: int = 0, rate: int = SPEECH_RATE) -> Sample:
    """`given`, plus each missing input that follows from it. A seq2seq decoder begins with `start_token`."""
    data = next((port for port in (token_input(model), signal_input(model)) if port and port.name in given), None)
    if data is None or not np.ndim(given[data.name]):
        return given
    sample, values = dict(given), given[data.name]
    batch = len(values) if values.ndim > 1 else 1
    dynamic = [axis for axis, dim in enumerate(data.shape or ()) if axis and not isinstance(dim, int)]
    length = values.shape[dynamic[-1] if dynamic and dynamic[-1] < values.ndim else -1]
    past, new = past_length(model, {name: np.shape(array) for name, array in given.items()}), length
    decoder_ids = with_role(model, "decoder_ids")
    for port in decoder_ids:
        new = sample.setdefault(port.name, np.full((batch, 1), start_token, numpy_dtype(port))).shape[-1]

    def mask(port: Port) -> np.ndarray | None:
        if len(port.shape or ()) == 3 and values.ndim == 4:  # A pixel mask for an image.
            sides = zip((port.shape or ())[1:], values.shape[2:])
            return np.ones((batch, *(dim if isinstance(dim, int) else side for dim, side in sides)))
        if len(port.shape or (0, 0)) != 2:
            return None
        if is_cross_attention(port.name) and not decoder_ids:
            states = (array for name, array in given.items() if is_cross_attention(name) and array.ndim == 3)
            return next((np.ones(array.shape[:2]) for array in states), None)
        used = length if decoder_ids and "decoder" not in port.name else past + new
        width = port.shape[1] if port.shape and isinstance(port.shape[1], int) else used
        return np.tile(np.arange(width) < used, (batch, 1))

    def positions(port: Port) -> np.ndarray:
        masks = (np.asarray(sample.get(other.name)) for other in with_role(model, "mask"))
        seen = next((array for array in masks if array.shape == (batch, past + new)), np.ones((batch, past + new)))
        counted = np.maximum(np.cumsum(seen != 0, axis=1) - 1, 0)[:, past:]
        return counted[0] if len(port.shape or (0, 0)) == 1 else counted

    def scalar(port: Port, value: int, count: int = 1) -> np.ndarray:
        return np.full((count, *[1] * len(port.shape or ()))[: 1 if port.shape is None else len(port.shape)], value)

    def lengths(port: Port) -> np.ndarray | None:
        if any(
            node.op in _SEARCHES and node.inputs[1] == port.name for node in graph_of(model).readers.get(port.name, ())
        ):
            return scalar(port, length + _NEW_TOKENS)  # It counts the prompt too.
        return None if "past" in port.name else scalar(port, length, batch)

    makers = {
        "mask": mask,
        "positions": positions,
        "cache": lambda port: np.zeros(empty_cache(port, batch)),
        "cache_position": lambda port: np.arange(past, past + new),
        "use_cache": lambda port: scalar(port, past > 0),
        "zeros": lambda port: np.zeros(() if port.shape == () else values.shape),
        "length": lengths,
        "rate": lambda port: scalar(port, rate),
    }
    for port in model.inputs:
        if port.name not in sample and role(port) in makers and not port.dtype.startswith("optional"):
            made = makers[role(port)](port)
            if made is not None:
                sample[port.name] = made.astype(numpy_dtype(port))
    return sample


def to_fixed_batch(model: Model, sample: Sample) -> Sample:
    """Repeats a single example to fill a fixed batch size."""
    shapes = {port.name: port.shape or () for port in model.inputs}

    def repeated(values: np.ndarray, wanted: tuple[int | str | None, ...]) -> np.ndarray:
        is_short = len(wanted) == values.ndim > 1 and len(values) == 1 and isinstance(wanted[0], int)
        return np.repeat(values, wanted[0], axis=0) if is_short else values  # type: ignore[arg-type]

    return {name: repeated(values, shapes.get(name, ())) for name, values in sample.items()}
