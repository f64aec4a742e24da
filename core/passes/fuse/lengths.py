"""Where the length of a dynamic axis can be read at run time, once fusions have removed their inner values."""

from collections import defaultdict
from collections.abc import Collection

from ...model.graph import Body, Node
from ...model.shapes.dims import Size
from .source import Source


class Lengths:
    def __init__(self, source: Source, hidden: Collection[str]) -> None:
        """`hidden` are the values that may be gone."""
        self._graph = source.graph
        # In each graph, the first node that reads or writes a value with an axis of that length.
        self._homes: dict[Size, dict[Body, tuple[int, str, int]]] = defaultdict(dict)
        for node in source.view.nodes:
            for at, names in ((node.index - 1, node.inputs), (node.index, node.outputs)):
                for name in names if node.reads == node.inputs else ():
                    for axis, dim in enumerate(source.shape(name) or ()):
                        if isinstance(dim, Size) and source.view.name(name) not in hidden:
                            self._homes[dim].setdefault(node.body, (at, name, axis))

    def home(self, size: Size, reader: Node) -> tuple[str, int] | None:
        """A value that is there before `reader`, and its axis with that length."""
        at, name, axis = self._homes[size].get(reader.body, (reader.index, "", 0))
        if at < reader.index:
            return name, axis
        return self.home(size, self._graph.nodes[self._graph.index_of[reader.parent]]) if reader.parent else None
