"""Which outputs count when causes are ranked, and how much."""

import math
from collections.abc import Mapping, Sequence

from ..measure.bounds import Bounds
from ..measure.results import OutputError
from ..model.graph import Graph

Errors = Mapping[str, OutputError]
TIGHTEST = 1e-12  # Replaces a bound of 0, so that an error can be divided by its bound.


def counted_outputs(names: Sequence[str], bounds: Bounds) -> list[str]:
    """The outputs that `bounds` does not ignore, or all of them if it ignores every one."""
    return [name for name in names if not bounds.ignores(name)] or list(names)


class Weighing:
    """Weighs each output's error relative to its bound.

    If some outputs have a bound, one without counts only when its error is infinite. If none has, all count alike.
    """

    def __init__(self, names: Sequence[str], bounds: Bounds) -> None:
        self.names = counted_outputs(names, bounds)
        self.bounds = {name: bound for name in self.names if (bound := bounds.bound(name)) is not None}
        given = {name: max(bound, TIGHTEST) for name, bound in self.bounds.items()}
        self.limits = {name: given.get(name, math.inf if given else 1.0) for name in self.names}

    def times(self, name: str, error: float) -> float:
        return error if error == math.inf else error / self.limits[name]

    def worst(self, errors: Errors) -> str:
        """The output that counts most."""
        return max(self.names, key=lambda name: (self.times(name, errors[name].error), errors[name].error))

    def size(self, errors: Errors) -> float:
        return self.times(name := self.worst(errors), errors[name].error)

    def nodes(self, graph: Graph) -> set[int]:
        """The nodes that a counted output depends on."""
        found, stack = set[int](), list(self.names)
        while stack:
            if (node := graph.producer.get(stack.pop())) and node.index not in found:
                found.add(node.index)
                stack += node.reads
        return found
