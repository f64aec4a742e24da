"""Which outputs count when causes are ranked, and how much."""

from collections.abc import Mapping, Sequence

from ..metrics.bounds import Bounds
from ..metrics.criteria import TIGHTEST, Criteria
from ..metrics.figures import Check, OutputError
from ..model.graph import Graph

Errors = Mapping[str, OutputError]


def counted_outputs(names: Sequence[str], bounds: Bounds) -> list[str]:
    """The outputs that `bounds` does not ignore, or all of them if it ignores every one."""
    return [name for name in names if not bounds.ignores(name)] or list(names)


class OutputWeights:
    """Weighs each output by its error relative to its bound, or by another figure if that alone fails in `outputs`."""

    def __init__(self, criteria: Criteria, names: Sequence[str], outputs: Errors) -> None:
        self.names = counted_outputs(names, criteria.bounds)
        self.bounds = {name: criteria.error_bound(name, outputs[name]) for name in self.names}
        self.failing: dict[str, Check] = {}
        for name, bound in self.bounds.items():
            failed = [check for check in criteria.checks(name, outputs[name]) if not check.passed and check.bound]
            if failed and (bound is None or outputs[name].error <= bound):
                # A KL divergence is smooth, where a count of changed answers is too coarse to rank by.
                self.failing[name] = max(failed, key=lambda check: (check.figure == "kl", check.severity))

    def times(self, name: str, error: float) -> float:
        bound = self.bounds[name]
        return error if bound is None else error / max(bound, TIGHTEST)

    def severity(self, name: str, errors: Errors) -> float:
        if check := self.failing.get(name):
            return check.at(errors[name].value_of(check.figure)).severity
        return self.times(name, errors[name].error)

    def worst(self, errors: Errors) -> str:
        """The output that counts most."""
        return max(self.names, key=lambda name: (self.severity(name, errors), errors[name].error))

    def size(self, errors: Errors) -> float:
        return self.severity(self.worst(errors), errors)

    def nodes(self, graph: Graph) -> set[int]:
        """The nodes that a counted output depends on."""
        found, stack = set[int](), list(self.names)
        while stack:
            if (node := graph.producer.get(stack.pop())) and node.index not in found:
                found.add(node.index)
                stack += node.reads
        return found
