"""Where the length of a dynamic axis can be read at run time, once fusions have removed their inner values."""

from collections import defaultdict
from collections.abc import Collection

from ...model.graph import Body, Node
from ...model.shapes.dims import Size
from .source import Source

Home = tuple[str, int]  # A value, and its axis.


class Lengths:
    def __init__(self, source: Source, hidden: Collection[str]) -> None:
        """`hidden` are the values that may be gone."""
        self._graph = source.graph
        # In each graph, the first such axis at a layer with weights, and the first elsewhere. The former is safer: a
        # caller may give positions or a mask a batch of 1, whatever they are declared to have.
        self._homes: dict[tuple[Size, Body], dict[bool, Home]] = defaultdict(dict)
        for node in (node for node in source.view.nodes if node.reads == node.inputs):
            for name in (name for name in source.view.inputs(node) + node.outputs if name not in hidden):
                for axis, dim in enumerate(source.shape(name) or ()):
                    if isinstance(dim, Size):
                        is_weighted = node.heavy and node.inputs[1] in source.view.constant
                        self._homes[dim, node.body].setdefault(is_weighted, (name, axis))

    def home(self, size: Size, reader: Node) -> Home | None:
        """An axis with that length, of a value that is there before `reader`."""
        for _, (name, axis) in sorted(self._homes[size, reader.body].items(), reverse=True):
            if name not in self._graph.producer or self._graph.producer[name].index < reader.index:
                return name, axis
        return self.home(size, self._graph.nodes[self._graph.index_of[reader.parent]]) if reader.parent else None
