"""Which outputs count when causes are ranked, and how much."""

import math
from collections.abc import Mapping, Sequence

from ..measure.bounds import Bounds
from ..measure.figures import OutputError
from ..measure.results import Comparison
from ..model.graph import Graph

Errors = Mapping[str, OutputError]
_TIGHTEST = 1e-12  # Replaces a bound of 0, so that an error can be divided by its bound.


def counted_outputs(names: Sequence[str], bounds: Bounds) -> list[str]:
    """The outputs that `bounds` does not ignore, or all of them if it ignores every one."""
    return [name for name in names if not bounds.ignores(name)] or list(names)


class Weighing:
    """Weighs each output's error relative to the error with which it would pass, in the run `judged`."""

    def __init__(self, judged: Comparison, names: Sequence[str], bounds: Bounds) -> None:
        self.names = counted_outputs(names, bounds)
        self.bounds = {name: judged.outputs[name].bound for name in self.names}
        self.limits = {name: min(max(judged.outputs[name].error_limit, _TIGHTEST), 1.0) for name in self.names}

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
