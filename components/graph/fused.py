"""How the nodes of the fused graph relate to the source's."""

from collections.abc import Iterable
from typing import NamedTuple

import onnx

import core

from .outline import Outline, graphs, shape_arithmetic

_ADDED_FOR = "added_for"  # The key in the metadata of `core.skeleton`.


class Helper(NamedTuple):
    """A node that fusing adds beside the fused ones, such as one that expands a mask."""

    op_type: str
    added_for: str  # The id of its fusion, or else of the node whose shape arithmetic it does.
    is_shape_arithmetic: bool


class FusedGraph:
    """With no fusions, it describes any unfused drawing. As in `Outline`, nodes are known by their position."""

    def __init__(self, outline: Outline, skeleton: onnx.ModelProto, fusions: Iterable[core.FusionInfo] = ()) -> None:
        index = outline.index
        self._members = {index[one.node]: [index[key] for key in one.nodes] for one in fusions}
        self._anchors = {at: anchor for anchor, members in self._members.items() for at in members}
        added = [
            (node, entry.value)
            for graph in graphs(skeleton.graph)
            for node in graph.node
            for entry in (() if node.name in index else node.metadata_props)
            if entry.key == _ADDED_FOR
        ]
        on_shapes = shape_arithmetic(skeleton) if added else set()
        self.helpers = {node.name: Helper(node.op_type, purpose, node.name in on_shapes) for node, purpose in added}

    def stand_in(self, at: int) -> int:
        """The node that shows this one: itself, or the fused node that replaces it."""
        return self._anchors.get(at, at)

    def sources(self, drawn: Iterable[int]) -> list[int]:
        """The nodes that these stand for."""
        return list(dict.fromkeys(member for at in drawn for member in self._members.get(at, [at])))
