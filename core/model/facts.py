"""Scans the weights once, for their hash and for the magnitudes that guards and repairs need."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash
from onnx import TensorProto

from . import walk, wire
from .graph import Graph

SENTINEL = 2.0**15 - 16  # Half of fp16's range. A larger mask value may overflow when it is added to something.
_MOST_LEVELS = 4
_SMALL_BYTES = 1 << 18  # The smallest element matters only for divisors and epsilons, which are small tensors.


@dataclass(frozen=True, slots=True)
class Extent:
    peak: float  # The largest finite magnitude.
    least: float  # The smallest magnitude above zero; infinite where there is none, or the tensor is large.
    # The distinct finite values, if the peak suggests a mask and there are only a few. Otherwise None.
    levels: frozenset[float] | None = None
    lowest: float = -np.inf  # The least and the greatest value. Infinities count here.
    highest: float = np.inf

    @property
    def has_both_signs(self) -> bool:
        return self.lowest < 0 < self.highest


@dataclass(frozen=True)
class Facts:
    weights_hash: str
    extents: dict[str, Extent]  # Of each fp32 initializer and tensor attribute.


def scan_weights(graph: Graph, known: Facts | None = None) -> Facts:
    """`known` are the facts of the graph that this one was derived from. With them, no large weight is read again."""
    digest, extents = xxhash.xxh3_128(), {}
    for name, tensor in sorted(walk.tensors(graph.proto.graph), key=lambda item: item[0]):
        is_float = tensor.data_type == TensorProto.FLOAT
        if known and wire.key_of(tensor) is not None and (name in known.extents or not is_float):
            if is_float:
                extents[name] = known.extents[name]
        elif is_float:
            extents[name] = extent_of(graph, tensor, digest.update)
        else:
            for block in graph.weights.blocks(tensor):
                digest.update(block.data)
    return Facts(known.weights_hash if known else f"xxh3-128:{digest.hexdigest()}", extents)


def extent_of(graph: Graph, tensor: TensorProto, on_block: Callable[[memoryview], object] = lambda _: None) -> Extent:
    """Of an fp32 tensor. `on_block` gets its bytes as they are read."""
    peak, least, lowest, highest = 0.0, np.inf, np.inf, -np.inf
    small = graph.weights.size_of(tensor) <= _SMALL_BYTES
    for block in graph.weights.blocks(tensor):
        on_block(block.data)
        if block.size:
            values = block.view(np.float32)
            ends = np.array([values.min(), values.max()])
            peak = max(peak, finite_peak(ends if np.isfinite(ends).all() else values))
            ends = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
            lowest, highest = min(lowest, float(ends[0])), max(highest, float(ends[1]))
            if small:
                least = float(np.abs(values).min(where=np.abs(values) > 0, initial=np.inf))
    levels = _levels(graph, tensor) if peak > SENTINEL or peak == 1 else None
    return Extent(peak, least, levels, lowest, highest)


def _levels(graph: Graph, tensor: TensorProto) -> frozenset[float] | None:
    found: set[float] = set()
    for block in graph.weights.blocks(tensor):
        values = np.unique(block.view(np.float32))
        found.update(values[np.isfinite(values)][: _MOST_LEVELS + 1].tolist())
        if len(found) > _MOST_LEVELS:
            return None
    return frozenset(found)


def finite_peak(values: np.ndarray) -> float:
    peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return peak if np.isfinite(peak) else float(np.abs(values).max(where=np.isfinite(values), initial=0))
