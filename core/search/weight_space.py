"""The choices of a search over integer weights, in which the cost is the file's size.

A weight matrix may be int4, int8 or left in floats. One search decides between two neighbours on that list, for the
matrices that a plan has at its narrowest type. If the wider type is not enough, another search comes first.

With `--fuse`, the layers that are packed into one product, such as Q, K and V, get one type.
"""

from collections.abc import Callable, Collection, Iterable

from ..emulate.candidate import Candidate
from ..passes.fuse import Candidates
from ..plan.casts.assignment import Assignment
from ..plan.casts.wiring import End
from ..plan.integers import IntegerRules, choose_weights, stored_size
from ..plan.overrides import Override, WeightOverride
from ..plan.plan import Plan, assignment_of, rules_of
from ..plan.summary import summarise
from ..targets.lowtype import BITS, IntType, NodePrecision, is_integer
from .space import Choice, SearchSpace

WIDER: dict[IntType, WeightOverride] = {"int4": "int8", "int8": "float"}
Unit = tuple[int, ...]  # Nodes that get one type: they read the same matrix, or a fusion makes one product of them.


def free_units(plan: Plan) -> list[Unit]:
    """Those that neither the user nor a guard has decided."""
    rules = rules_of(plan)
    unit_of = {index: nodes for nodes in choose_weights(rules, plan.options).free for index in nodes}
    is_packed = unit_of and rules.fusing and "packed QKV" not in rules.target.never_fused
    for layers in rules.graph.derived(Candidates).packed_layers if is_packed else ():
        if all(index in unit_of for index in layers):
            joined = tuple(sorted({index for layer in layers for index in unit_of[layer]}))
            unit_of |= dict.fromkeys(joined, joined)
    return sorted(set(unit_of.values()))


class WeightSpace(SearchSpace):
    """Each unit is known by its first node. A choice gives its units the type `narrow`, and the others the next."""

    cost_is = "size"
    negligible = 0.002
    # Neighbouring layers differ tenfold in how much they harm, so each is measured by itself.
    stretches = 512

    def __init__(self, base: Plan, narrow: IntType, units: Iterable[Unit]) -> None:
        self.base, self.rules, self._own = base, rules_of(base), assignment_of(base)
        self.narrow, self.wide, self.units = narrow, WIDER[narrow], {unit[0]: unit for unit in units}
        self.free = self.start = frozenset(self.units)
        self._prices = {
            first: self._size(unit, self.wide) - self._size(unit, narrow) for first, unit in self.units.items()
        }
        now = {first: self._own.integers.get(first) for first in self.free}
        saved = sum(self._prices[first] for first, dtype in now.items() if dtype == narrow)
        self._widest_size = summarise(base).size_bytes + saved

    @classmethod
    def of(cls, plan: Plan) -> "WeightSpace | None":
        """For the units that have the plan's narrowest type. None if no integer weight is free to change."""
        integers, units = assignment_of(plan).integers, free_units(plan)
        for dtype in BITS:
            if some := [unit for unit in units if dtype in map(integers.get, unit)]:
                return cls(plan, dtype, some)
        return None

    def within(self, wider: Plan) -> "WeightSpace":
        """The same search from `wider`, in which every unit has the wide type. Any that is wider still stays so."""
        integers = assignment_of(wider).integers
        units = (unit for unit in free_units(wider) if unit[0] in self.free)
        return WeightSpace(wider, self.narrow, (one for one in units if integers.get(one[0], "float") == self.wide))

    def _size(self, unit: Unit, dtype: WeightOverride) -> int:
        tied = (nodes for nodes in self.rules.derived(IntegerRules).tied if nodes[0] in unit)
        return sum(stored_size(self.rules, self._own, nodes, dtype if is_integer(dtype) else None) for nodes in tied)

    def assignment(self, choice: Choice) -> Assignment:
        types = {index: self._type(first, choice) for first, unit in self.units.items() for index in unit}
        integers = {**self._own.integers, **types}
        return self._own.with_integers({index: dtype for index, dtype in integers.items() if is_integer(dtype)})

    def _type(self, first: int, choice: Choice) -> WeightOverride:
        return self.narrow if first in choice else self.wide

    def alone(self, group: Collection[int]) -> Candidate:
        nodes = (index for first in group for index in self.units[first])
        return Candidate.of_assignment(
            self.base, self._own.only(dict.fromkeys(nodes, NodePrecision("fp32", self.narrow)))
        )

    def narrowest_in(self, plan: Plan) -> Choice:
        return frozenset(first for first in self.free if assignment_of(plan).integers.get(first) == self.narrow)

    def layers(self, nodes: Collection[int]) -> list[list[int]]:
        return [[first] for first in sorted(nodes)]

    def change(self, assignment: Assignment, nodes: Collection[int]) -> float:
        signed = (self._prices[at] * (1 if assignment.integers.get(at) == self.narrow else -1) for at in nodes)
        return sum(signed) / self.base.model.size_bytes

    def cost(self, choice: Choice) -> float:
        """The export's size, as a share of the source's."""
        return (self._widest_size - sum(map(self._prices.__getitem__, choice))) / self.base.model.size_bytes

    def without_islands(self, choice: Choice) -> Choice:
        return choice

    def neighbours(self, nodes: Collection[int]) -> set[End]:
        return set()

    def plan(self, choice: Choice, why: Callable[[int], str]) -> Plan:
        wanted = [
            Override(f"id:{self.rules.id_of(index)}", note=why(first), tuned=True, weights=self._type(first, choice))
            for first, unit in self.units.items()
            for index in unit
        ]
        replaced = {override.key for override in wanted}
        kept = (old for old in self.base.overrides if old.key not in replaced)
        return self.base.edit(overrides=(*kept, *(new for new in wanted if new.weights != self.base.weights)))
