"""Seeded inputs that a model accepts: token ids inside their table, masks of ones, floats from 0 to 1."""

import math
from collections.abc import Callable

import numpy as np

from ...diagnostics import Diagnostic, Option
from ...errors import InputError
from ...model import walk
from ...model.graph import Graph
from ...model.model import Model, Port, graph_of
from ...model.shapes import typical_length
from ...targets.op_table import MOVES
from .fit import MAX_SAMPLE_BYTES, Sample, check_shape, is_float, numpy_dtype
from .syntax import parse_ranges, parse_shapes


class Generator:
    def __init__(self, model: Model, shapes: str, ranges: str) -> None:
        self.graph = graph_of(model)
        self.ports = [port for port in model.inputs if not port.dtype.startswith("optional")]
        names = [port.name for port in self.ports]
        self.ranges, self.shapes = parse_ranges(ranges, names), parse_shapes(shapes, names)
        lengths: dict[int | str | None, int] = {}  # An axis that was given on one input holds for the others too.
        for port in self.ports:
            if port.name in self.shapes:
                check_shape(port, self.shapes[port.name], f"The input '{port.name}'", "Give a shape that fits.")
                lengths.update((dim, n) for dim, n in zip(port.shape or (), self.shapes[port.name]) if dim is not None)
        for port in sorted(self.ports, key=lambda port: -len(port.shape or ())):
            if port.name not in self.shapes:
                if port.shape is None:
                    cause, remedy = "The model does not say what shape '{port}' has.", "Give one with {shapes}."
                    raise InputError(Diagnostic("no_shape", cause, remedy, port=port.name, shapes=Option("shapes")))
                guesses = [typical_length(dim, axis, len(port.shape)) for axis, dim in enumerate(port.shape)]
                self.shapes[port.name] = tuple(
                    lengths.setdefault(dim, guess) if isinstance(dim, str) else guess
                    for dim, guess in zip(port.shape, guesses)
                )
        if (
            sum(math.prod(self.shapes[port.name]) * numpy_dtype(port).itemsize for port in self.ports)
            > MAX_SAMPLE_BYTES
        ):
            raise InputError(f"These shapes make a sample of more than {MAX_SAMPLE_BYTES >> 30} GB. Use smaller ones.")

    def loader(self, seed: int, number: int) -> Callable[[], Sample]:
        def load() -> Sample:
            random = np.random.default_rng([seed, number])
            return {port.name: np.asarray(self._values(port, random)).astype(numpy_dtype(port)) for port in self.ports}

        return load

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
        if "mask" in name or dtype.kind == "b":
            return np.ones(shape)
        if is_float(dtype):
            return random.random(shape, np.float32)
        rows = _table_rows(self.graph, port.name)
        if "token_type" in name or "segment" in name:
            return np.zeros(shape)
        if "position" in name and shape:
            return np.broadcast_to(np.arange(shape[-1]) % (rows or max(shape[-1], 1)), shape)
        if rows:
            return random.integers(0, min(rows, np.iinfo(dtype).max), shape)
        if "len" in name:
            return np.full(shape, next((other[1] for other in self.shapes.values() if len(other) > 1), 1))
        return random.integers(0, 256, shape) if dtype == np.uint8 else np.ones(shape)


def _table_rows(graph: Graph, name: str) -> int | None:
    """The length of the smallest constant table that `name` indexes."""
    found, stack, seen = [], [name], {name}
    while stack:
        value = stack.pop()
        for node in graph.readers.get(value, ()):
            table = None
            if node.op_type in ("Gather", "GatherBlockQuantized") and node.inputs[1] == value:
                table = graph.constants.get(node.inputs[0])
            elif node.op_type == "EmbedLayerNormalization" and node.inputs[0] == value:
                table = graph.constants.get(node.inputs[2])
            elif node.op in MOVES and seen.isdisjoint(node.outputs):
                seen.update(node.outputs)
                stack += node.outputs
            if table is not None and table.dims:
                found.append(table.dims[walk.attribute(node.proto, "axis", 0)])
    return min(found, default=None)
