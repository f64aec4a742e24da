"""The plans that a search may choose from, and the way back from a set of nodes to an ordinary plan."""

from collections.abc import Callable, Collection

from ..plan.flow import FIXED, low_ends, settle
from ..plan.overrides import Colour, Override, winners
from ..plan.plan import Plan, low_nodes, rules_of
from ..targets.op_table import OP_TABLE, SAFE_WITH_DATA

Choice = frozenset[int]  # The free nodes that go low.


class Space:
    """A node is free unless the schema, a guard or the user has decided it."""

    def __init__(self, base: Plan) -> None:
        self.base, self.rules, self.io_low = base, rules_of(base), base.io == "low"
        graph, self.costs = self.rules.graph, self.rules.costs
        self._colours = {graph.index_of[node]: decision.colour for node, decision in base.nodes.items()}
        fixed, low = winners(graph, base.overrides), low_nodes(base)
        trusted = base.ranges is not None and not base.ranges.synthetic

        def is_free(index: int) -> bool:
            colour, code, _ = self.rules.defaults[index]
            op = graph.nodes[index].op
            if index in fixed or code != "op_table" or op == "Constant" or index in self.rules.wiring.widenings:
                return False
            return index in low or (
                trusted and (colour != "never" or (op in SAFE_WITH_DATA and OP_TABLE[op] == colour))
            )

        self.free: Choice = frozenset(filter(is_free, self.rules.lowerings))
        self.start: Choice = self.free & low

    def low(self, choice: Choice) -> set[int]:
        """Every node that is then low: the user's `always`, and what follows."""
        chosen: dict[int, Colour] = {index: "always" if index in choice else "never" for index in self.free}
        return settle(self.rules.wiring, self._colours | chosen, self.io_low)[0]

    def ends(self, choice: Choice) -> set[int]:
        return low_ends(self.low(choice), self.io_low)

    def cost(self, choice: Choice) -> float:
        return self.costs.total(self.low(choice), self.io_low)

    def without_islands(self, choice: Choice) -> Choice:
        """Raise each connected run of low nodes, and each single one, whose Casts cost more than it saves."""
        ends, kept = self.ends(choice), set(choice)
        for nodes in [*self._islands(choice), *([index] for index in sorted(choice) + sorted(choice, reverse=True))]:
            if kept.issuperset(nodes) and self.costs.change(ends, nodes) < 0:
                kept.difference_update(nodes)
                ends.difference_update(nodes)
        return frozenset(kept)

    def neighbours(self, nodes: Collection[int]) -> set[int]:
        """The nodes that share a value with one of `nodes`."""
        graph, wiring = self.rules.graph, self.rules.wiring
        names = {name for index in nodes for name in graph.nodes[index].reads + graph.nodes[index].writes}
        return {other for name in names for other in (wiring.writer.get(name, FIXED), *wiring.takers.get(name, ()))}

    def _islands(self, choice: Choice) -> list[list[int]]:
        wiring, left, islands = self.rules.wiring, set(choice), []
        for first in sorted(choice):
            if first in left:
                left.remove(first)
                island = [first]
                for index in island:
                    near = left.intersection([*wiring.readers[index], *(writer for _, writer in wiring.feeds[index])])
                    left -= near
                    island += sorted(near)
                islands.append(island)
        return islands

    def plan(self, choice: Choice, why: Callable[[int], str]) -> Plan:
        """The base plan with few overrides: a node that would get there by following needs none."""
        plan, graph, wiring = self.base, self.rules.graph, self.rules.wiring
        pinned: set[int] = set()
        for attempt in range(len(self.free) + 1):
            wrong = (low_nodes(plan) & self.free) ^ choice
            if not wrong:
                break
            first: Collection[int] = [
                index
                for index in wrong
                if self._colours[index] != "follow" or wrong.isdisjoint(writer for _, writer in wiring.feeds[index])
            ]
            pinned.update(first if first and attempt < 4 else wrong)
            added = [
                Override(f"id:{graph.nodes[index].id}", "always" if index in choice else "never", why(index), True)
                for index in sorted(pinned)
            ]
            plan = self.base.edit(overrides=(*self.base.overrides, *added))
        return plan
