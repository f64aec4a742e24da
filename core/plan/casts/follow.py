"""From colours to precisions, first step: the *follow rule*, which lowers `follow` nodes whose inputs are low.

All `follow` nodes start low, and fall back to fp32 until nothing changes, which handles loops too:
- a node falls back if one of its float activations arrives in fp32;
- a *source*, fed only by constants and other sources, falls back if a consumer needs fp32;
- the members of a region fall back together.

Last, a node that only moves data goes low if all its consumers are low, which moves a Cast and adds none.
"""

from collections.abc import Collection, Mapping, Sequence

from ...regions.region import Region
from ...targets.op_table import MOVES, SELECTS, Colour
from .fusion import swallows_casts
from .wiring import End, Wiring


class FollowRule:
    """The wiring as the follow rule sees it: a fused norm's scale Mul counts as reading the norm's input."""

    def __init__(self, wiring: Wiring, regions: Sequence[Region]) -> None:
        self.wiring = wiring
        self.feeds, self.readers = dict(wiring.feeds), dict(wiring.readers)
        self.unit: dict[int, tuple[int, ...]] = {}  # Maps each member of a region to all its members.
        for region in regions:
            members = tuple(index for index in region.members if index in wiring.lowerings)
            self.unit |= dict.fromkeys(members, members)
            if swallows_casts(region) and region.input_names and members:
                producer = wiring.producer.get(region.input)
                for index in members:
                    self.feeds[index] = [
                        (region.input, producer) if feed[0] == region.normalised else feed for feed in self.feeds[index]
                    ]
                if isinstance(producer, int):
                    others = [end for end in self.readers[producer] if end not in region.statistics]
                    self.readers[producer] = [*others, *members]

    def objection(self, index: int, low: set[End], pinned: set[str]) -> str | None:
        """Why a `follow` node does not go low by the follow rule, or None if it does."""
        wiring = self.wiring
        for name, producer in self.feeds[index]:
            if producer not in low:
                return f"'{name}' arrives in fp32"
        if pinned and (kept := pinned.intersection(wiring.graph.nodes[index].reads)):
            return f"the constant '{min(kept)}' is kept in fp32"
        if index in wiring.widenings:
            return "the model itself asks for fp32 here"
        if index in wiring.sources and not low.issuperset(self.readers[index]):
            return "its result is wanted in fp32"
        return None

    def follow(self, colours: Mapping[int, Colour], low_ports: Collection[str], pinned: set[str]) -> set[End]:
        """The ends that go low. `pinned` are the constants that the user keeps in fp32."""
        wiring = self.wiring
        low: set[End] = {*low_ports, *(index for index, colour in colours.items() if colour != "never")}
        followers = [index for index, colour in colours.items() if colour == "follow" and index not in wiring.constants]
        stack = followers[::-1]
        while stack:
            index = stack.pop()
            if index in low and self.objection(index, low, pinned):
                for fallen in (other for other in self.unit.get(index, (index,)) if colours[other] == "follow"):
                    low.discard(fallen)
                    near = self.readers[fallen] + [end for _, end in self.feeds[fallen] if end in wiring.sources]
                    stack += [end for end in near if isinstance(end, int) and end in low and colours[end] == "follow"]
        for index in reversed(followers):
            node, readers = wiring.graph.nodes[index], self.readers[index]
            moves = node.op in MOVES and node.op not in SELECTS and index not in self.unit
            if index not in low and moves and readers and low.issuperset(readers):
                cast = [name for name, producer in self.feeds[index] if producer not in low]
                if len(cast) <= 1 and pinned.isdisjoint(node.reads):  # Its input's Cast replaces its output's.
                    low.add(index)
        return low
