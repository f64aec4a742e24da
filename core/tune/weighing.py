"""Which outputs count when causes are ranked, and how much."""

import math
from collections.abc import Mapping, Sequence

from ..measure.bounds import Bounds
from ..measure.results import OutputError
from ..model.graph import Graph

Errors = Mapping[str, OutputError]
_TIGHTEST = 1e-12  # Stands for a bound of 0.


class Weighing:
    """An error counts by how many times its bound it is. Beside outputs with a bound, one without counts only once it
    breaks. Without any bound, all count alike."""

    def __init__(self, names: Sequence[str], bounds: Bounds) -> None:
        self.names = [name for name in names if not bounds.ignores(name)] or list(names)
        given = {name: max(bound, _TIGHTEST) for name in self.names if (bound := bounds.bound(name)) is not None}
        self.limits = {name: given.get(name, math.inf if given else 1.0) for name in self.names}

    def times(self, name: str, error: float) -> float:
        return error if error == math.inf else error / self.limits[name]

    def worst(self, errors: Errors) -> str:
        """The output that counts most."""
        return max(self.names, key=lambda name: (self.times(name, errors[name].error), errors[name].error))

    def size(self, errors: Errors) -> float:
        return self.times(name := self.worst(errors), errors[name].error)

    def nodes(self, graph: Graph) -> set[int]:
        """Those that an output which counts depends on."""
        found, stack = set[int](), list(self.names)
        while stack:
            if (node := graph.producer.get(stack.pop())) and node.index not in found:
                found.add(node.index)
                stack += node.reads
        return found
