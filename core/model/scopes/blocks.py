"""Finds a model's repeated blocks by structure alone, whatever its nodes are called and however they are ordered.

A node's *level* is the number of layers (MatMuls, convolutions and the like) on the longest path up to it. Each level
is described by its largest layer, and a stretch of levels that repeats is a run of blocks. A block may start at any
level of the period, so it starts where the fewest skip connections cross.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..graph import Graph, Node

_LAYER = re.compile(r"MatMul|Gemm|Conv|Attention|LSTM|GRU|RNN|Einsum")
_LONGEST_PERIOD = 64  # In levels.
_SHORTEST_RUN = 4  # In levels. Two or three MatMuls in a row are one attention block, not a stack of layers.
# Per block. Identical layers have a period of one, but skip connections may group several into a block.
_MOST_PERIODS = 8


def repeated_blocks(graph: Graph) -> dict[int, int]:
    """For each node inside a block, the block's number."""
    levels = _Levels(graph)
    spans = sorted(span for run in _runs(levels.kinds) for span in levels.cut(*run))
    block_at = {level: number for number, (start, end) in enumerate(spans) for level in range(start, end)}
    openers = levels.openers({level for span in spans for level in span})
    blocks: dict[int, int] = {}
    for node in levels.nodes:
        level = levels.of[node.index] + (node.index in openers)
        if level in block_at:
            blocks[node.index] = block_at[level]
    for node in reversed(levels.nodes):  # Level-0 nodes, such as Constants and masks, join their consumers' block.
        read_at = levels.read_at(node) or [0]
        is_skipped_over = min(read_at) <= 1 < max(read_at) and node.op != "Constant"  # It is the first block's input.
        if not levels.of[node.index] and not is_skipped_over:
            near = {blocks.get(reader.index) for reader in levels.readers[node.index]}
            if len(near) == 1 and (block := near.pop()) is not None:
                blocks[node.index] = block
    for node in graph.nodes:
        if node.parent is not None and graph.index_of[node.parent] in blocks:
            blocks[node.index] = blocks[graph.index_of[node.parent]]
    return blocks


def _runs(kinds: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """The start, end and period of each repeating run of levels. Where runs overlap, the longer repeat wins."""
    found = []
    for period in range(1, min(_LONGEST_PERIOD, len(kinds) // 2) + 1):
        edges = np.flatnonzero(np.diff(np.r_[0, kinds[period:] == kinds[:-period], 0])).reshape(-1, 2)
        long_enough = edges[edges[:, 1] - edges[:, 0] >= period]
        found += [(start - end, start, end + period, period) for start, end in long_enough.tolist()]
    free = np.ones(len(kinds), bool)
    for _, start, end, period in sorted(found):
        for first, last in np.flatnonzero(np.diff(np.r_[0, free[start:end], 0])).reshape(-1, 2).tolist():
            if last - first >= max(2 * period, _SHORTEST_RUN):
                free[start + first : start + last] = False
                yield start + first, start + last, period


class _Levels:
    """The levels of the main graph. Level 0 has the nodes with no layer upstream."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, [node for node in graph.nodes if node.parent is None]
        self.of: dict[int, int] = {}
        self.producers: dict[int, list[Node]] = {}
        self.readers: dict[int, list[Node]] = defaultdict(list)
        self.members: dict[int, list[Node]] = defaultdict(list)
        self.layers = {node.index for node in self.nodes if _LAYER.search(node.op_type)}
        largest: dict[int, tuple[int, str, tuple[int, ...]]] = {0: (0, "", ())}
        for node in self.nodes:
            self.producers[node.index] = [graph.producer[name] for name in node.inputs if name in graph.producer]
            for producer in self.producers[node.index]:
                self.readers[producer.index].append(node)
            is_layer = node.index in self.layers
            level = max((self.of[producer.index] for producer in self.producers[node.index]), default=0) + is_layer
            self.of[node.index] = level
            if is_layer:
                weights = (tuple(graph.constants[name].dims) for name in node.inputs if name in graph.constants)
                dims = max(weights, key=math.prod, default=())
                largest[level] = max(largest.get(level, largest[0]), (math.prod(dims), node.op, dims))
            self.members[level].append(node)
        self.shapes = [largest[level][2] for level in range(len(largest))]
        # Widths change from stage to stage, so levels are compared only by op, weight rank and kernel size.
        numbers: dict[object, int] = {}
        kinds = ((largest[level][1], len(dims), dims[2:]) for level, dims in enumerate(self.shapes))
        self.kinds = np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])
        crossings = np.zeros(len(largest) + 1, int)
        for node in self.nodes:
            level, last = self.of[node.index], max(self.read_at(node), default=0)
            if last > level + 1 and graph.is_fp32(node.outputs[0]) and node.op != "Constant":
                crossings[level + 2] += 1
                crossings[last + 1] -= 1
        self.skips = np.cumsum(crossings)  # By level: how many skip connections bypass the level before it.

    def read_at(self, node: Node) -> list[int]:
        return [self.of[reader.index] for reader in self.readers[node.index]]

    def cut(self, start: int, end: int, period: int) -> list[tuple[int, int]]:
        """Split a run into blocks, each a half-open range of levels."""

        def cost(spans: list[tuple[int, int]]) -> tuple[float, int, int]:
            inner = [self.skips[first] for first, _ in spans[1:]]
            shapes = {tuple(self.shapes[first:last]) for first, last in spans}
            return sum(inner) / len(inner), spans[0][1] - spans[0][0], len(shapes) - len(spans)

        choices = (
            [(first, first + size) for first in range(start + shift, end - size + 1, size)]
            for size in range(period, _MOST_PERIODS * period + 1, period)
            for shift in range(min(size, _LONGEST_PERIOD))
        )
        return min((spans for spans in choices if len(spans) > 1), key=cost)

    def openers(self, starts: set[int]) -> set[int]:
        """The non-layer nodes that start a block, such as a pre-norm, and so count towards the next level.

        The previous block ends at the last node through which all of its output passes.
        """
        found: set[int] = set()
        for level in (start - 1 for start in starts if start > 1):
            nodes, waiting, last = self.members[level], dict[int, int](), 0
            layers_left = sum(node.index in self.layers for node in nodes)
            for at, node in enumerate(nodes):
                for producer in self.producers[node.index]:
                    if producer.index in waiting:
                        waiting[producer.index] -= 1
                        if not waiting[producer.index]:
                            del waiting[producer.index]
                if self.readers[node.index] and self.graph.is_fp32(node.outputs[0]):
                    waiting[node.index] = len(self.readers[node.index])
                layers_left -= node.index in self.layers
                if not layers_left and len(waiting) <= 1 and (node.index in waiting or not waiting):
                    last = at
            found.update(node.index for node in nodes[last + 1 :] if node.index not in self.layers)
        return found
