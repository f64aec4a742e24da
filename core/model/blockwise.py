"""Weights that are stored as integer *codes*, with a scale for each block of them: `(code - zero point) * scale`."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from . import walk
from .graph import Graph, Node

PRODUCT, LOOKUP = "com.microsoft.MatMulNBits", "com.microsoft.GatherBlockQuantized"
SCALES, ZERO_POINTS = 2, 3  # Their positions in both ops.
GROUPS, BIAS = 4, 5  # And those of the product's other inputs.
_KEEP_THE_ORDER = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_NEGLIGIBLE = 2.0**-8  # As a relative error of a whole weight.


class Scales(NamedTuple):
    """One constant that holds scales."""

    steps: float  # No weight is more than this many times its scale.
    # A power of two. The blocks with a smaller scale are so few or so faint that they could be left out.
    least: float


def stored(graph: Graph, name: str) -> str | None:
    """The constant whose elements the value has, in the same order. A tied weight often comes through a Reshape."""
    while name not in graph.constants and (node := graph.producer.get(name)) and node.op in _KEEP_THE_ORDER:
        name = node.inputs[0]
    return name if name in graph.constants else None


def is_embedding(graph: Graph, node: Node) -> bool:
    """Whether the node gathers from a constant table of fp32 values, quantised or not."""
    if node.op == LOOKUP:
        return graph.is_fp32(node.outputs[0])
    return node.op == "Gather" and node.inputs[0] in graph.constants and graph.is_fp32(node.inputs[0])


def steps(graph: Graph, node: Node) -> float:
    """The furthest that a code can be from its zero point. Infinite if either is a float."""
    codes = graph.types.get(node.inputs[node.op == PRODUCT])
    zero_points = next(iter(node.inputs[ZERO_POINTS:]), "")
    bits = {"tensor(uint8)": walk.attribute(node.proto, "bits", 4), "tensor(int4)": 4, "tensor(uint4)": 4}
    if codes not in bits or (zero_points and graph.types.get(zero_points) != codes):
        return math.inf
    is_centred = not zero_points and codes != "tensor(uint4)"
    return float(2 ** (bits[codes] - 1) if is_centred else 2 ** bits[codes] - 1)


def widths(graph: Graph) -> set[int]:
    """The numbers of bits that its codes have."""
    return {walk.attribute(node.proto, "bits", 4) for node in graph.nodes if node.op in (PRODUCT, LOOKUP)}


def with_scales(graph: Graph) -> Iterator[tuple[Node, str]]:
    """Each of the two ops that has constant fp32 scales, with the name of that constant."""
    for node in graph.nodes:
        name = node.op in (PRODUCT, LOOKUP) and node.inputs[SCALES:] and stored(graph, node.inputs[SCALES])
        if name and graph.is_fp32(name):
            yield node, name


def find_scales(graph: Graph) -> dict[str, Scales]:
    """By the name of the constant. It streams each once, and reads no codes."""
    most: dict[str, float] = {}
    for node, name in with_scales(graph):
        own = steps(graph, node)
        most[name] = max(most.get(name, 0), own if math.isfinite(own) else 2 ** walk.attribute(node.proto, "bits", 4))
    return {name: Scales(far, _least(graph, graph.constants[name])) for name, far in most.items()}


def _least(graph: Graph, tensor: TensorProto) -> float:
    """The blocks are weighed against the median one, so that a few large scales do not make all others negligible."""
    counts = np.zeros(256, np.int64)  # By fp32 exponent.
    for block in graph.weights.blocks(tensor):
        values = block.view(np.float32)
        counts += np.bincount(values[values != 0].view(np.uint32) >> 23 & 0xFF, minlength=256)
    if not (total := counts.sum()):
        return math.inf
    sizes = 2.0 ** (np.arange(256) - 127)
    median = sizes[np.searchsorted(counts.cumsum(), total / 2)]
    return float(sizes[np.argmax((counts * sizes**2).cumsum() > total * (_NEGLIGIBLE * median) ** 2)])
