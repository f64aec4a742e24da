"""What each group adds to the error, and the order in which raising groups to fp32 pays best."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..metrics.criteria import Criteria
from ..metrics.figures import OutputError
from .space import SearchSpace

Group = tuple[int, ...]
_LEAST_INFERRED = 0.1  # An inferred load below this share of the whole is noise, so the part is measured.
BROKEN = 1e12  # Stands for an infinite load, so that sums and ratios stay numbers.


class Sensitivity:
    """The *load* of each group: for each of the outputs `names`, its `Criteria.severity` squared.

    Small errors add in quadrature, so loads add, and a total over 1 fails the bound.
    """

    def __init__(self, space: SearchSpace, criteria: Criteria, names: Sequence[str]) -> None:
        self.space, self.criteria, self.names = space, criteria, names
        self.loads: dict[Group, np.ndarray] = {}
        self.errors: dict[Group, OutputError] = {}  # For each group, low by itself: the output that it harms most.

    def load(self, errors: Mapping[str, OutputError]) -> np.ndarray:
        return np.minimum([self.criteria.severity(name, errors[name]) for name in self.names], math.sqrt(BROKEN)) ** 2

    def worst(self, errors: Mapping[str, OutputError]) -> str:
        return self.names[int(self.load(errors).argmax())]

    def record(self, group: Group, errors: Mapping[str, OutputError]) -> None:
        """`errors` were measured with only `group` low."""
        worst = errors[name := self.worst(errors)]
        self.loads[group] = np.full(len(self.names), BROKEN) if worst.error == math.inf else self.load(errors)
        checks = tuple(self.criteria.checks(name, worst))  # With the task metrics, which `applied` leaves to the run.
        self.errors[group] = self.criteria.applied(name, worst).model_copy(update={"checks": checks})

    def infer(self, whole: Group, parts: Sequence[Group]) -> None:
        """Gives the first part the load that the others leave, unless that is too little to tell from noise."""
        left = self.loads[whole] - sum(self.loads[part] for part in parts[1:])
        if parts[0] not in self.loads and left.max() > _LEAST_INFERRED * self.loads[whole].max():
            self.loads[parts[0]] = np.maximum(left, 0)

    def apportion(self, leaders: Group, layers: Sequence[Group]) -> None:
        """Splits each layer's load between its leader and its other nodes, in the ratio measured for all `leaders`."""
        total = sum(self.loads[layer] for layer in layers)
        share = np.minimum(self.loads[leaders] / np.maximum(total, 1e-30), 1 - _LEAST_INFERRED)
        for layer in layers:
            self.loads.setdefault(layer[:1], share * self.loads[layer])
            self.loads.setdefault(layer[1:], (1 - share) * self.loads[layer])

    def order(self, groups: Sequence[Group]) -> list[Group]:
        """The order in which to raise groups: greedily by load removed per cost added, with the cost of Casts."""
        space, left, order = self.space, list(groups), []
        assignment = space.assignment(frozenset().union(*groups))
        price = {group: space.change(assignment, group) for group in groups}
        loads = np.array([self.loads[group] for group in groups])
        while left:
            gains = loads[:, loads.sum(axis=0).argmax()] / [max(price[group], 1e-9) for group in left]
            group = left.pop(at := int(gains.argmax()))
            loads = np.delete(loads, at, axis=0)
            order.append(group)
            assignment = assignment.flipped(group)
            near = space.neighbours(group)
            price.update((other, space.change(assignment, other)) for other in left if not near.isdisjoint(other))
        return order

    def predictions(self, order: Sequence[Group], floor: np.ndarray) -> np.ndarray:
        """The worst output's load once the first 0, 1, 2 … groups are raised."""
        return np.cumsum([floor, *(self.loads[group] for group in reversed(order))], axis=0)[::-1].max(axis=1)
