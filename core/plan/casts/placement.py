"""From colours to precisions, second step: moving the Casts to where they cost the least.

The follow rule (`follow.py`) lets one fp32 value, such as a rotary table, pull everything after it into fp32. So
`follow` nodes then switch type wherever that makes the Casts cheaper, counting kernel launches, bytes moved and the
fusions that a Cast would prevent. Elsewhere the follow rule's result stands.

So a Cast goes before an Expand but after a Slice. A node returns to fp32 only if fewer bytes then move in total. An
embedding lookup and its table go low whatever reads the result, unless an fp32 node shares that table.
"""

import heapq
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import pairwise

from ...regions.region import Region
from ...targets.lowtype import is_low
from ...targets.op_table import SHAPE_READERS, Colour
from .assignment import Assignment
from .cost import Costs, Workload
from .follow import FollowRule
from .fusion import may_mix, norm_input, swallows_casts
from .mincut import Net, cheapest_move
from .rounding import SafeRounding
from .wiring import End, Wiring


class CastPlacer:
    def __init__(self, wiring: Wiring, regions: Sequence[Region], costs: Costs, rounding: SafeRounding) -> None:
        self.wiring, self.costs, self.rounding = wiring, costs, rounding
        self.follow_rule = FollowRule(wiring, regions)
        fp32 = Assignment(wiring, {})
        norms = [region for region in regions if swallows_casts(region)]
        # The norms whose fused kernel must get its input and its scale in one type.
        self._strict_norms = dict.fromkeys(region for region in norms if not may_mix(fp32, region))
        edges = {name: wiring.ends(name) for name in wiring.consumers if name not in wiring.graph.constants}
        for region in norms:  # A norm's Casts are fused away, so only a mismatch of input and scale has a cost.
            if region.input_names and region.input in edges:
                others = [end for end in edges[region.input] if end not in region.statistics]
                edges[region.input] = [*others, region.members[0]] if region in self._strict_norms else others
            if region.input_names or region not in self._strict_norms:
                edges.pop(region.normalised, None)
        # Even a Cast that is free at run time costs one byte, so that the file gets no needless ones.
        self._nets = [
            (costs.cast(name) if costs.cast(name).kernels else Workload(0, 1), ends) for name, ends in edges.items()
        ]
        self._nets += [bond for region in regions for bond in self._fusion_edges(region)]
        self._nets_of: dict[End, list[int]] = {}
        for number, (_, ends) in enumerate(self._nets):
            for end in ends:
                self._nets_of.setdefault(end, []).append(number)

    def _fusion_edges(self, region: Region) -> Iterable[tuple[Workload, list[End]]]:
        """Pairs of nodes that lose a fusion if their types differ, each with the approximate cost of that."""
        graph, target = self.wiring.graph, self.wiring.target
        if region.kernel is None:
            return
        first = region.members[0]
        for pair in (pair for chain in region.neighbours for pair in pairwise((first, *chain))):
            yield self.costs.cast(graph.nodes[pair[1]].outputs[0]), list(pair)
        if region.kernel in target.no_cast_before or (region in self._strict_norms and region.input_names):
            each = self.costs.cast(region.input)
            yield (
                Workload(len(region.own), len(region.own) * each.traffic),
                [first, self.wiring.producer.get(region.input)],
            )

    def place_casts(
        self, colours: Mapping[int, Colour], low_ports: Collection[str], optional: Collection[int] = ()
    ) -> tuple[Assignment, dict[int, str]]:
        """The assignment, and a clause that explains each `follow` node.

        `optional` are `never` nodes that may go low.
        """
        wiring = self.wiring
        pinned = {constant for index, constant in wiring.constants.items() if colours[index] == "never"}
        low = self.follow_rule.follow(colours, low_ports, pinned)
        followers = {index for index, colour in colours.items() if colour == "follow" and index not in wiring.constants}

        candidates = {index for index in (followers | set(optional)) - low if self._may_lower(index, low, pinned)}
        candidates = self.rounding.near_low_work(candidates, low, self.follow_rule)
        # A yielding node goes low only to remove a Cast, not to move it to a smaller tensor.
        penalties = {index: self._input_traffic(index) for index in candidates - followers}
        low |= self._move(candidates, low, penalties)
        candidates = {index for index in followers & low if not wiring.is_embedding(wiring.graph.nodes[index])}
        penalties = self._within_reach(candidates, low)
        raised = self._move(set(penalties), low, penalties, up=True)
        low -= raised

        why = dict.fromkeys(raised, "a Cast before it costs less than the Casts after it")
        unpinned = {index for index in followers if pinned.isdisjoint(wiring.graph.nodes[index].reads)}
        why |= self._match_norms(low, unpinned)
        for index in wiring.constants:
            if not (wiring.readers[index] and low.issuperset(wiring.readers[index])):
                low.discard(index)
        why |= {index: clause for index in followers if (clause := self._why(index, low, pinned, index in why))}
        for index in [index for index in followers & low if self._has_fp32_table(index, low)]:
            low.discard(index)
            why[index] = "another node needs its table in fp32"
        return Assignment.lowering(wiring, low), why

    def _has_fp32_table(self, index: int, low: set[End]) -> bool:
        """Whether it looks up a tied table that an fp32 node reads too. If it were low, the file would hold both."""
        nodes = self.wiring.graph.nodes
        readers = (
            self.wiring.consumers.get(nodes[index].inputs[0], ()) if self.wiring.is_embedding(nodes[index]) else ()
        )
        return any(isinstance(end, int) and end not in low and nodes[end].op not in SHAPE_READERS for end in readers)

    def _within_reach(self, candidates: set[int], low: set[End]) -> dict[int, int]:
        """The candidates that may be worth moving back to fp32, each with the saving that it would give up.

        That pays only along a path from a Cast, and only while the path gives up less than all the Casts cost together.
        """
        split = [(work, ends) for work, ends in self._nets if not low.issuperset(ends) and not low.isdisjoint(ends)]
        budget, found = sum(work.traffic for work, _ in split), dict[int, int]()
        queue: list[tuple[float, int]] = []

        def offer(ends: Iterable[End], lost: float) -> None:
            for end in ends:
                if isinstance(end, int) and end in candidates and end not in found:
                    heapq.heappush(queue, (lost + self.costs.saving(end), end))

        offer((end for _, ends in split for end in ends), 0)
        crossed: set[int] = set()
        while queue and queue[0][0] < budget:
            lost, index = heapq.heappop(queue)
            if index not in found:
                found[index] = int(self.costs.saving(index))
                nets = set(self._nets_of.get(index, ())) - crossed
                crossed |= nets
                offer((end for number in nets for end in self._nets[number][1]), lost)
        return found

    def _match_norms(self, low: set[End], free: set[int]) -> dict[int, str]:
        """Give each fused norm's scale the type of its input at any cost, since the model would not load otherwise.

        Edits `low`, and returns why each node changed.
        """
        current, why = Assignment.lowering(self.wiring, low), dict[int, str]()
        for region in self._strict_norms:
            reads = norm_input(current, region)
            mismatched = all(current.type_of(index) != reads for index in region.members)
            changed = list(region.members) if mismatched and free.issuperset(region.members) else []
            # The norm may read a no-op copy of a value that is cast anyway. In fp32, the copy shares that Cast.
            copy = self.wiring.producer.get(region.input) if region.input in region.input_names[1:] else None
            if not is_low(reads) and isinstance(copy, int) and copy in low and copy in free:
                changed.append(copy)
            if changed:
                low.symmetric_difference_update(changed)
                current = current.flipped(changed)
                why |= dict.fromkeys(changed, f"the norm reads '{region.input}' in {reads}")
        return why

    def _may_lower(self, index: int, low: set[End], pinned: set[str]) -> bool:
        fresh = [name for name, producer in self.follow_rule.feeds[index] if producer not in low]
        node = self.wiring.graph.nodes[index]
        return (
            index not in self.wiring.widenings
            and pinned.isdisjoint(node.reads)
            and self.rounding.allows(node, fresh, low)
        )

    def _input_traffic(self, index: int) -> int:
        return int(sum(self.costs.cast(name).traffic for name, _ in self.wiring.feeds[index]))

    def _move(self, candidates: set[int], low: set[End], penalties: Mapping[int, int], *, up: bool = False) -> set[int]:
        """Which of `candidates` go low, or with `up` to fp32.

        A region's members move together, as one vertex of the cut.
        """
        units = self.follow_rule.unit
        lead: dict[End, int] = {
            index: units.get(index, (index,))[0] for index in candidates if candidates.issuperset(units.get(index, ()))
        }
        nets = []
        for number in sorted({number for index in lead for number in self._nets_of.get(index, ())}):
            work, ends = self._nets[number]
            # Nodes go back to fp32 only to move fewer bytes, never just to save a launch.
            price = math.ceil(work.traffic if up else self.costs.price(work))
            sides = {(end in low) != up for end in ends if end not in lead}
            nets.append(Net(price, frozenset(lead[end] for end in ends if end in lead), True in sides, False in sides))
        summed: dict[int, int] = {}
        for index, penalty in penalties.items():
            if index in lead:
                summed[lead[index]] = summed.get(lead[index], 0) + penalty
        moved = cheapest_move(nets, summed)
        return {index for index in candidates if lead.get(index) in moved}

    def _why(self, index: int, low: set[End], pinned: set[str], has_reason: bool) -> str | None:
        follow_rule, name = self.follow_rule, self.wiring.low.name
        feeds, readers = follow_rule.feeds[index], follow_rule.readers[index]
        if index not in low:
            if has_reason:
                return None
            unit = (index, *follow_rule.unit.get(index, ()))
            return next(
                filter(None, (follow_rule.objection(other, low, pinned) for other in unit)), "its region is in fp32"
            )
        if fresh := [value for value, producer in feeds if producer not in low]:
            if readers and low.issuperset(readers) and len(fresh) == len(feeds) == 1:
                return f"all its readers take {name}"
            return f"a Cast of '{fresh[0]}' costs less than staying in fp32 would"
        if index in self.wiring.sources:
            return f"its readers take {name}"
        return f"its inputs arrive in {name}" if feeds else f"it looks up a table, which gives {name} with no Cast"
