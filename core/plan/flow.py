"""From colours to precisions: which `follow` nodes go low.

All of them start low, and fall back to fp32 until these hold, which settles loops as well:
- a node falls back if one of its float activations arrives in fp32;
- a *source*, fed by nothing but constants and other sources, falls back if a reader wants fp32.
Last, a node that only moves data goes low if all its readers did, which moves a Cast and adds none.
"""

from collections.abc import Iterable, Mapping

from ..model import wire
from ..model.graph import Graph, Node
from ..targets.lowtype import LowType
from ..targets.op_table import LOOKUPS, MOVES, SELECTS, SHAPE_READERS
from .legality import Lowering, lowerings
from .overrides import Colour

FIXED, INTERFACE = -1, -2  # In place of a node: an end that is always fp32, and the model's input or output.


def low_ends(low: Iterable[int], io_low: bool) -> set[int]:
    """The ends of edges that are in the low type."""
    return {*low, INTERFACE} if io_low else set(low)


class Wiring:
    """The fp32 edges between the nodes that can go low."""

    def __init__(self, graph: Graph, low: LowType) -> None:
        self.graph = graph
        self.lowerings: dict[int, Lowering] = graph.derived(lowerings, low)
        self.writer = {name: INTERFACE for name in graph.inputs if graph.is_fp32(name)}
        # For each fp32 value, who takes it: a node that takes it low if it goes low, or one of the two ends.
        self.takers: dict[str, list[int]] = {name: [INTERFACE] for name in graph.outputs if graph.is_fp32(name)}
        for index, lowering in self.lowerings.items():
            node = graph.nodes[index]
            self.writer.update((node.writes[at], index) for at in lowering.writes)
            for at, name in enumerate(node.reads):
                if graph.is_fp32(name):
                    self.takers.setdefault(name, []).append(index if at in lowering.reads else FIXED)
        self.feeds: dict[int, list[tuple[str, int]]] = {}  # A node's float activations, each with its writer.
        self.readers: dict[int, list[int]] = {}
        self.constants: dict[int, str] = {}
        for index, lowering in self.lowerings.items():
            node = graph.nodes[index]
            if node.op == "Constant":
                self.constants[index] = node.outputs[0]
            names = dict.fromkeys(node.reads[at] for at in lowering.reads)
            self.feeds[index] = [(name, self.writer.get(name, FIXED)) for name in names if name not in graph.constants]
            self.readers[index] = [taker for at in lowering.writes for taker in self.takers.get(node.writes[at], ())]
        self.sources: set[int] = set()
        self.widenings: set[int] = set()  # The model's own Casts up to fp32, which its author put there on purpose.
        for index, feeds in self.feeds.items():
            node = graph.nodes[index]
            if node.op in ("Cast", "CastLike") and graph.types.get(node.inputs[0]) in _OTHER_FLOATS:
                self.widenings.add(index)
            elif self.readers[index] and not self._is_embedding(node) and node.reads == node.inputs:
                blind = node.inputs[SHAPE_READERS[node.op]] if node.op in SHAPE_READERS else None
                if all(writer in self.sources or (name == blind and node.op != "CastLike") for name, writer in feeds):
                    self.sources.add(index)

    def _is_embedding(self, node: Node) -> bool:
        table = self.graph.constants.get(node.inputs[0]) if node.op in LOOKUPS else None
        return table is not None and wire.key_of(table) is not None


_OTHER_FLOATS = ("tensor(float16)", "tensor(bfloat16)", "tensor(double)")


def settle(wiring: Wiring, colours: Mapping[int, Colour], io_low: bool) -> tuple[set[int], dict[int, str]]:
    """The nodes that go low, and for each `follow` node a clause that says why it did or did not."""
    graph = wiring.graph
    low = low_ends((index for index, colour in colours.items() if colour != "never"), io_low)
    followers = [index for index, colour in colours.items() if colour == "follow" and index not in wiring.constants]
    pinned = {name for index, name in wiring.constants.items() if colours[index] == "never"}
    why: dict[int, str] = {}

    def objection(index: int) -> str | None:
        for name, writer in wiring.feeds[index]:
            if writer not in low:
                return f"'{name}' arrives in fp32"
        if pinned and (kept := pinned.intersection(graph.nodes[index].reads)):
            return f"the constant '{min(kept)}' is kept in fp32"
        if index in wiring.widenings:
            return "the model itself asks for fp32 here"
        if index in wiring.sources and not low.issuperset(wiring.readers[index]):
            return "its result is wanted in fp32"
        return None

    stack = followers[::-1]
    while stack:
        index = stack.pop()
        if index in low and (clause := objection(index)):
            low.remove(index)
            why[index] = clause
            near = wiring.readers[index] + [writer for _, writer in wiring.feeds[index] if writer in wiring.sources]
            stack += [other for other in near if other in low and colours.get(other) == "follow"]

    for index in reversed(followers):
        node, readers = graph.nodes[index], wiring.readers[index]
        if index in low:
            by_input = wiring.feeds[index] and index not in wiring.sources
            adapts = "its readers take {low}" if readers and index in wiring.sources else "its table is stored in {low}"
            why[index] = "its inputs arrive in {low}" if by_input else adapts
        elif node.op in MOVES and node.op not in SELECTS and readers and low.issuperset(readers):
            # With one fp32 input, its Cast replaces that of its readers.
            cast = [name for name, writer in wiring.feeds[index] if writer not in low]
            if len(cast) <= 1 and pinned.isdisjoint(node.reads):
                low.add(index)
                why[index] = "all its readers take {low}"

    for index in wiring.constants:
        if not (wiring.readers[index] and low.issuperset(wiring.readers[index])):
            low.discard(index)
    return low - {INTERFACE}, why
