"""Seeded inputs that a model accepts: token ids inside their table, masks of ones, floats from 0 to 1."""

import math
from collections.abc import Mapping

import numpy as np

from ..data.fill import SPEECH_RATE, empty_cache, past_length
from ..data.fit import MAX_SAMPLE_BYTES, Sample, check_shape, is_float, numpy_dtype
from ..data.roles import decoder_input, is_cross_attention, role, table_rows, token_input, with_role
from ..data.shape_syntax import parse_ranges, parse_shapes
from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.model import Model, Port, graph_of
from ..model.shapes import typical_length

Axis = str | tuple[str, int]  # A dynamic axis: its name, or if it has none, its input and its index.


class SampleGenerator:
    """Makes synthetic samples.

    `free` has the length of each dynamic axis that `shapes` leaves open, which is taken from `lengths` or else guessed.
    """

    def __init__(self, model: Model, shapes: str, ranges: str, lengths: Mapping[Axis, int] = {}) -> None:
        self.model, self.graph = model, graph_of(model)
        self.ports = [port for port in model.inputs if not port.dtype.startswith("optional")]
        itemsizes = {port.name: numpy_dtype(port).itemsize for port in self.ports}
        names = list(itemsizes)
        self.ranges, self.shapes = parse_ranges(ranges, names), parse_shapes(shapes, names)
        self.free: dict[Axis, int] = {}
        self._known: dict[int | str | None, int] = {}  # An axis that was given on one input holds for the others too.
        for port in self.ports:
            if port.name in self.shapes:
                check_shape(port, self.shapes[port.name], f"The input '{port.name}'", "Give a shape that fits.")
                given = zip(port.shape or (), self.shapes[port.name])
                self._known.update((dim, length) for dim, length in given if isinstance(dim, str))
        missing = [port for port in self.ports if port.name not in self.shapes]
        # Data comes first and caches last, because the others take their lengths from the data.
        order = sorted(missing, key=lambda port: (role(port) == "cache", role(port) != "data", -len(port.shape or ())))
        for port in order:
            self.shapes[port.name] = self._shape(port, lengths)
        for port in missing if with_role(model, "cache") else ():
            self._follow_cache(port)
        if sum(math.prod(self.shapes[name]) * size for name, size in itemsizes.items()) > MAX_SAMPLE_BYTES:
            raise InputError(f"These shapes make a sample of more than {MAX_SAMPLE_BYTES >> 30} GB. Use smaller ones.")

    def _shape(self, port: Port, lengths: Mapping[Axis, int]) -> tuple[int, ...]:
        if port.shape is None:
            cause, remedy = "The model does not say what shape '{port}' has.", "Give one with {shapes}."
            raise InputError(Diagnostic("no_shape", cause, remedy, port=port.name, shapes=Option("shapes")))
        guesses = tuple(typical_length(dim, axis, len(port.shape)) for axis, dim in enumerate(port.shape))
        if is_cache := role(port) == "cache":
            batches = (shape[0] for name, shape in self.shapes.items() if len(shape) == 2)
            guesses = empty_cache(port, next(batches, 1))
        shape = []
        for at, (dim, guess) in enumerate(zip(port.shape, guesses)):
            axis = dim if isinstance(dim, str) and not is_cache else (port.name, at)
            if isinstance(dim, int) or dim in self._known:
                shape.append(self._known.get(dim, guess))
            else:
                shape.append(self.free.setdefault(axis, lengths.get(axis, guess)))
        return tuple(shape)

    def _follow_cache(self, port: Port) -> None:
        """A decoder's mask covers the cache and the new tokens, whatever its axis is called."""
        ids = decoder_input(self.model) or token_input(self.model)
        if ids is None or not self.shapes[ids.name] or not port.shape or isinstance(port.shape[-1], int):
            return
        shape, new = self.shapes[port.name], self.shapes[ids.name][-1]
        is_decoders = "decoder" in port.name if role(ids) == "decoder_ids" else not is_cross_attention(port.name)
        if role(port) == "mask" and is_decoders:
            self.shapes[port.name] = (*shape[:-1], past_length(self.model, self.shapes) + new)
        elif role(port) in ("positions", "cache_position"):
            self.shapes[port.name] = (*shape[:-1], new)

    def sample(self, seed: int = 0, number: int = 0) -> Sample:
        random = np.random.default_rng([seed, number])
        return {port.name: np.asarray(self._values(port, random)).astype(numpy_dtype(port)) for port in self.ports}

    def _values(self, port: Port, random: np.random.Generator) -> np.ndarray:
        shape, dtype, name = self.shapes[port.name], numpy_dtype(port), port.name.lower()
        if dtype.kind == "O":
            return np.full(shape, "text", object)
        if port.name in self.ranges:
            low, high = self.ranges[port.name]
            if is_float(dtype):
                return random.uniform(low, high, shape)
            least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not least <= math.ceil(low) <= math.floor(high) <= most:
                raise InputError(f"'{port.name}' is {dtype}, which cannot span {low:g} to {high:g}. Change the range.")
            return random.integers(math.ceil(low), math.floor(high), shape, endpoint=True)
        past = past_length(self.model, self.shapes)
        if role(port) in ("use_cache", "rate"):
            return np.full(shape, SPEECH_RATE if role(port) == "rate" else past > 0)
        if "mask" in name or dtype.kind == "b" or name in ("speed", "length_scale"):  # These two scale a duration.
            return np.ones(shape)
        if is_float(dtype):
            return random.random(shape, np.float32)
        rows = table_rows(self.graph, port.name)
        if role(port) == "zeros":
            return np.zeros(shape)
        if "position" in name and shape:
            return np.broadcast_to((past + np.arange(shape[-1])) % (rows or past + shape[-1] + 1), shape)
        if rows:
            return random.integers(0, min(rows, np.iinfo(dtype).max), shape)
        if "len" in name:
            return np.full(shape, self._sequence_length())
        return random.integers(0, 256, shape) if dtype == np.uint8 else np.ones(shape)

    def _sequence_length(self) -> int:
        """A value for a length input: the last dynamic axis of the first batched input, or else its second axis."""
        port = next((port for port in self.ports if len(self.shapes[port.name]) > 1), None)
        if port is None:
            return 1
        dynamic = [axis for axis, dim in enumerate(port.shape or ()) if axis and not isinstance(dim, int)]
        return self.shapes[port.name][max(dynamic, default=1)]
