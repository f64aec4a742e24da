"""The plans that a search may choose from, and the way back from a set of nodes to an ordinary plan."""

from collections.abc import Callable, Collection

from ..emulate.candidate import Candidate
from ..plan.casts.assignment import Assignment
from ..plan.casts.fusion import may_mix, norm_input, swallows_casts
from ..plan.casts.wiring import End
from ..plan.overrides import Override
from ..plan.plan import Plan, assignment_of, low_nodes, rules_of
from ..targets.lowtype import NodePrecision, is_low
from ..targets.op_table import SAFE_WITH_DATA, Colour
from .groups import make_groups

Choice = frozenset[int]  # The free nodes that go low.
_RISK_PRICE = 0.05  # The least saving, as a share of fp32's cost, for which a `never` op of the op table is lowered.
_MOST_NEGLIGIBLE, _SLOW_OPERATIONS = 0.03, 3e10  # That much arithmetic takes a CPU core about half a second.


class SearchSpace:
    """The search space. A node is *free* to change unless its schema, a guard or the user has decided it.

    `precisions` lists what each free node may be, the widest first. A choice gives its nodes the last, and the other
    free nodes the first.

    With `well_sampled`, ops that are `never` only because their range is unknown, such as Exp and Pow, are free too.
    """

    cost_is = "cost"  # What to call it.

    def __init__(self, base: Plan, *, well_sampled: bool = True) -> None:
        self.base, self.rules, self._own = base, rules_of(base), assignment_of(base)
        graph, self.costs = self.rules.graph, self.rules.costs
        unmoved, tied = self.rules.added.union(self._own.wiring.own_types), self.rules.wiring.tied
        self._colours = {index: classification.colour for index, classification in self.rules.defaults.items()}
        self._colours |= {self.rules.listed[node]: decision.colour for node, decision in base.nodes.items()}
        self._colours |= dict.fromkeys(unmoved - self.rules.wiring.constants.keys(), "never")
        fixed, low = unmoved.union(tied, self.rules.winners(base.overrides)), low_nodes(base)
        trusted, target = self.rules.has_ranges, self.rules.target
        safe_with_data = SAFE_WITH_DATA - target.low_sums if well_sampled else ()

        def is_free(index: int) -> bool:
            colour, code, _ = self.rules.defaults[index]
            op = graph.nodes[index].op
            if index in fixed or op == "Constant" or index in self.rules.wiring.widenings:
                return False
            if code == "region":  # Not a norm's statistics, nor a member whose colour an override changed.
                return colour != "never" and self._colours[index] == colour and (trusted or index in low)
            if code != "op_table":
                return False
            may_risk = op in safe_with_data and target.op_table[op] == colour
            return index in low or (trusted and (colour != "never" or may_risk))

        narrowest = NodePrecision(base.dtype, base.dtype)
        self.precisions = dict.fromkeys(filter(is_free, self.rules.lowerings), (NodePrecision(), narrowest))
        self.free: Choice = frozenset(self.precisions)
        self.start: Choice = self.free & low
        self._risky = {index for index in self.free - low if self.rules.defaults[index].colour == "never"}

    @property
    def is_slow(self) -> bool:
        """Whether one evaluation takes so long that the search should spend as few as it can."""
        return self.negligible >= _MOST_NEGLIGIBLE

    @property
    def stretches(self) -> int:
        """How many groups of consecutive layers are measured at first."""
        return 9 if self.is_slow else 16

    @property
    def negligible(self) -> float:
        """A share of the cost that is not worth more evaluations. It is next to nothing where those are quick."""
        return _MOST_NEGLIGIBLE * min(1, sum(self.costs.operations.values()) / _SLOW_OPERATIONS) ** 2

    def assignment(self, choice: Choice) -> Assignment:
        """The whole assignment for `choice`, with the user's `always` nodes, and Casts placed."""
        chosen: dict[int, Colour] = {index: "always" if index in choice else "never" for index in self.free}
        placed = self.rules.placer.place_casts(self._colours | chosen, self._own.low_ports)[0]
        return assignment_of(self.base, placed.low_nodes.union(self._own.wiring.own_types))

    def candidate(self, choice: Choice) -> Candidate:
        return Candidate.of_assignment(self.base, self.assignment(choice))

    def alone(self, group: Collection[int]) -> Candidate:
        """A candidate with `group` at its narrowest, and all else in fp32."""
        return Candidate.of_assignment(self.base, self._own.only({at: self.precisions[at][-1] for at in group}))

    def narrowest_in(self, plan: Plan) -> Choice:
        """The choice that another plan of the same graph makes."""
        return self.free & low_nodes(plan)

    def layers(self, nodes: Collection[int]) -> list[list[int]]:
        """These free nodes in the groups that are measured together, in graph order."""
        return make_groups(self.rules.wiring, nodes)

    def change(self, assignment: Assignment, nodes: Collection[int]) -> float:
        """The change in cost if each of `nodes` switched between the low type and fp32."""
        return self.costs.change(assignment, nodes)

    def cost(self, choice: Choice) -> float:
        return self.rules.cost(self.assignment(choice))

    def without_islands(self, choice: Choice) -> Choice:
        """Puts back in fp32 each connected run of low nodes, region or node that costs more than it saves.

        Ops that are `never` in the op table also go back if they save little: each op type alone, then all together.
        """
        choice, nodes = self._paying(choice), self.rules.graph.nodes
        ops = sorted({nodes[index].op for index in self._risky})
        by_op = [{index for index in self._risky if nodes[index].op == op} for op in ops]
        for risky in (*by_op, self._risky):
            if choice & risky and self.cost(safer := self._paying(choice - risky)) < self.cost(choice) + _RISK_PRICE:
                choice = safer
        return choice

    def _paying(self, choice: Choice) -> Choice:
        choice = self._keeping_fusions(choice)
        assignment, kept = self.assignment(choice), set(choice)
        units = [self._unit(index) for index in sorted(choice)]
        for nodes in [*self._islands(choice), *units, *reversed(units)]:
            if kept.issuperset(nodes) and self.costs.change(assignment, nodes) < 0:
                kept.difference_update(nodes)
                assignment = assignment.flipped(nodes)
        return self._keeping_fusions(frozenset(kept))

    def _unit(self, index: int) -> list[int]:
        return [other for other in self.rules.placer.follow_rule.unit.get(index, [index]) if other in self.free]

    def _keeping_fusions(self, choice: Choice) -> Choice:
        """Puts more nodes in fp32, until each region has one type, and each norm's scale has the type of its input."""
        kept = {index for index in choice if choice.issuperset(self._unit(index))}
        assignment = self.assignment(frozenset(kept))
        norms = [region for region in self.rules.regions if swallows_casts(region) and not may_mix(assignment, region)]
        for region in norms + norms[::-1]:
            reads_low, producer = is_low(norm_input(assignment, region)), self.rules.wiring.producer.get(region.input)
            if reads_low != assignment.is_low(region.members[0]):
                culprit = producer if reads_low else region.members[0]
                if isinstance(culprit, int) and culprit in kept and not self.rules.graph.nodes[culprit].heavy:
                    kept.difference_update(self._unit(culprit))
                    assignment = assignment.flipped(self._unit(culprit))
        return frozenset(kept)

    def neighbours(self, nodes: Collection[int]) -> set[End]:
        """The nodes that share a value with one of `nodes`."""
        graph, wiring = self.rules.graph, self.rules.wiring
        names = {name for index in nodes for name in graph.nodes[index].reads + graph.nodes[index].writes}
        return {other for name in names for other in wiring.ends(name)}

    def _islands(self, choice: Choice) -> list[list[int]]:
        follow_rule, left, islands = self.rules.placer.follow_rule, set(choice), []
        for first in sorted(choice):
            if first in left:
                left.remove(first)
                islands.append(island := [first])
                for index in island:
                    feeding = (end for _, end in follow_rule.feeds[index])
                    near = left.intersection([*follow_rule.readers[index], *feeding])
                    left -= near
                    island += sorted(near)
        return islands

    def plan(self, choice: Choice, why: Callable[[int], str]) -> Plan:
        """The base plan with the overrides that give `choice`. A `follow` node that gets there anyway needs none."""
        plan, wiring = self.base, self.rules.wiring
        pinned: set[int] = set()
        for attempt in range(len(self.free) + 1):
            wrong = (low_nodes(plan) & self.free) ^ choice
            if not wrong:
                break
            first: Collection[int] = [
                index
                for index in wrong
                if self._colours[index] != "follow" or wrong.isdisjoint(producer for _, producer in wiring.feeds[index])
            ]
            pinned.update(first if first and attempt < 4 else wrong)
            added = [
                Override(f"id:{self.rules.id_of(index)}", "always" if index in choice else "never", why(index), True)
                for index in sorted(pinned)
            ]
            plan = self.base.edit(overrides=(*self.base.overrides, *added))
        return plan
