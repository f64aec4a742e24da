"""The changes that `mend` may make to fix a plan: each keeps one more node, and its weights, in fp32."""

from collections.abc import Callable, Collection

from ..emulate.candidate import Candidate
from ..plan.casts.assignment import Assignment
from ..plan.overrides import Override
from ..plan.plan import Plan
from ..targets.lowtype import NodePrecision, is_low
from .space import Choice, SearchSpace


class FixSpace(SearchSpace):
    """A search space whose choices are the nodes left unchanged. Each change has a price, so few are made."""

    negligible = 0.0

    def __init__(self, base: Plan) -> None:
        super().__init__(base)
        wiring = self._own.wiring
        users = {index for index, override in self.rules.winners(base.overrides).items() if not override.tuned}
        regions = (self.rules.region_of.get(index) for index in users)
        fixed = users.union(wiring.constants, *(region.members for region in regions if region and not region.splits))
        own = {index: self._own.precision_of(index) for index in wiring.lowerings.keys() - wiring.tied.keys()}
        own |= {at: NodePrecision(own[at].compute, own[at].compute) for at in self._own.integers}  # See `WeightSpace`.
        self.precisions = {
            index: (NodePrecision(), precision)
            for index, precision in own.items()
            # An override of the user's decides a node's compute type, but not the type of its weights.
            if precision.weights != precision.compute or (is_low(precision.compute) and index not in fixed)
        }
        self.free = self.start = frozenset(self.precisions)
        self._prices = {index: self._price(index) for index in self.free}
        self._start_cost = self.rules.cost(self._own)

    def _price(self, index: int) -> float:
        saving = self.costs.storage_saving(self._own, index) or self.costs.saving(index)
        return (max(saving, 0) + self.costs.launch + 1) / (self.costs.price(self.costs.fp32) or 1)

    def assignment(self, choice: Choice) -> Assignment:
        """Used only for prices, which ignore the `follow` nodes, so no Cast is placed."""
        return Assignment.lowering(self._own.wiring, choice)

    def change(self, assignment: Assignment, nodes: Collection[int]) -> float:
        return sum(self._prices[index] * (1 if assignment.is_low(index) else -1) for index in nodes)

    def cost(self, choice: Choice) -> float:
        return self._start_cost + sum(self._prices[index] for index in sorted(self.free - choice))

    def without_islands(self, choice: Choice) -> Choice:
        return choice

    def candidate(self, choice: Choice) -> Candidate:
        return Candidate.of_plan(self.plan(choice, lambda _: ""))

    def overrides(self, nodes: Collection[int], why: Callable[[int], str]) -> list[Override]:
        id_of, keep = self.rules.id_of, bool(self._own.weight_types)
        return [Override(f"id:{id_of(at)}", "never", why(at), True, keep_weights=keep) for at in sorted(nodes)]

    def plan(self, choice: Choice, why: Callable[[int], str]) -> Plan:
        return self.with_overrides(self.overrides(self.free - choice, why))

    def with_overrides(self, added: Collection[Override]) -> Plan:
        replaced = {override.key for override in added}
        kept = (old for old in self.base.overrides if not old.tuned or old.key not in replaced)
        return self.base.edit(overrides=(*kept, *added))
