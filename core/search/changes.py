"""The changes that `mend` may make to fix a plan: each keeps one more node, and its weights, in fp32."""

from collections.abc import Callable, Collection

from ..emulate.candidate import Candidate
from ..plan.casts.assignment import Assignment
from ..plan.overrides import Override
from ..plan.plan import Plan
from .space import Choice, Space


class Changes(Space):
    """A search space whose choices are the nodes left unchanged. Each change has a price, so few are made."""

    def __init__(self, base: Plan) -> None:
        super().__init__(base)
        graph, wiring = self.rules.graph, self._own.wiring
        users = {index for index, override in self.rules.winners(base.overrides).items() if not override.tuned}
        regions = (self.rules.region_of.get(index) for index in users)
        users |= {index for region in regions if region for index in region.members}
        self._weights = {  # For each fp32 node, its weights that are stored in the low type.
            index: weights
            for index in wiring.lowerings
            if not self._own.is_low(index) and (weights := self._own.stored_low.intersection(graph.nodes[index].reads))
        }
        self.free = self.start = self._own.low_nodes.difference(users, wiring.constants).union(self._weights)
        self._prices = {index: self._price(index) for index in self.free}
        self._start_cost = self.rules.cost(self._own)

    def _price(self, index: int) -> float:
        graph = self.rules.graph
        stored = sum(graph.weights.size_of(graph.constants[name]) / 2 for name in self._weights.get(index, ()))
        return ((stored or self.costs.saving(index)) + self.costs.launch + 1) / (self.costs.price(self.costs.fp32) or 1)

    def assignment(self, choice: Choice) -> Assignment:
        """Used only for prices, which ignore the `follow` nodes, so those are not settled."""
        return Assignment.lowering(self._own.wiring, choice)

    def change(self, assignment: Assignment, nodes: Collection[int]) -> float:
        return sum(self._prices[index] * (1 if assignment.is_low(index) else -1) for index in nodes)

    def cost(self, choice: Choice) -> float:
        return self._start_cost + sum(self._prices[index] for index in sorted(self.free - choice))

    def without_islands(self, choice: Choice) -> Choice:
        return choice

    def candidate(self, choice: Choice) -> Candidate:
        return Candidate.of_plan(self.plan(choice, lambda _: ""))

    def alone(self, group: Collection[int]) -> Candidate:
        weights = frozenset().union(*(self._weights.get(index, ()) for index in group))
        low = self._own.low_nodes.intersection(group)
        return Candidate.of_assignment(self.base, Assignment.lowering(self._own.wiring, low, weights))

    def overrides(self, nodes: Collection[int], why: Callable[[int], str]) -> list[Override]:
        graph, keep = self.rules.graph, bool(self._own.stored_low)
        return [Override(f"id:{graph.nodes[at].id}", "never", why(at), True, keep_weights=keep) for at in sorted(nodes)]

    def plan(self, choice: Choice, why: Callable[[int], str]) -> Plan:
        return self.with_overrides(self.overrides(self.free - choice, why))

    def with_overrides(self, added: Collection[Override]) -> Plan:
        replaced = {override.selector for override in added}
        kept = (old for old in self.base.overrides if not old.tuned or old.selector not in replaced)
        return self.base.edit(overrides=(*kept, *added))
