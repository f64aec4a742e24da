"""The fp32 edges of a graph: each value's producer and consumers."""

from ...model import wire
from ...model.graph import Graph, Node
from ...targets.lowtype import LOW_TYPES, DType, LowType
from ...targets.op_table import LOOKUPS, SHAPE_READERS
from ...targets.target import Target
from ..colours.legality import Lowering, lowerings

# One end of an edge: a node's index, the name of a graph input or output, or None for an end that is always fp32.
End = int | str | None
_OTHER_FLOATS = ("tensor(float16)", "tensor(bfloat16)", "tensor(double)")


class Wiring:
    def __init__(self, graph: Graph, target: Target, low: LowType, own_types: frozenset[tuple[int, DType]]) -> None:
        """`own_types` are the nodes whose low type is not `low`, each with that type, which has its own kernels."""
        self.graph, self.target, self.low = graph, target, low
        self.own_types = dict(own_types)
        self.lowerings: dict[int, Lowering] = graph.derived(lowerings, target, low)
        if own_types:
            self.lowerings = self.lowerings | {
                index: graph.derived(lowerings, target, LOW_TYPES[dtype])[index] for index, dtype in own_types
            }
        # Where a pass has put several nodes in the place of others, they all take the type of the main one.
        groups = (graph.indexes_of(sources[0]) for sources in graph.origins.values() if sources)
        self.tied = {
            index: main
            for main, *others in groups
            for index in others
            if self.lowerings.keys() >= {index, main} and graph.nodes[index].op != "Constant"
        }
        self.ports = tuple(filter(graph.is_fp32, graph.inputs | graph.outputs))
        self.producer: dict[str, End] = {name: name for name in graph.inputs if graph.is_fp32(name)}
        self.consumers: dict[str, list[End]] = {name: [name] for name in graph.outputs if graph.is_fp32(name)}
        for index, lowering in self.lowerings.items():
            node = graph.nodes[index]
            self.producer.update((node.writes[at], index) for at in lowering.writes)
            for at, name in enumerate(node.reads):
                if graph.is_fp32(name):
                    self.consumers.setdefault(name, []).append(index if at in lowering.reads else None)
        self.feeds: dict[int, list[tuple[str, End]]] = {}  # A node's float activations, each with its producer.
        self.readers: dict[int, list[End]] = {}
        self.constants: dict[int, str] = {}
        for index, lowering in self.lowerings.items():
            node = graph.nodes[index]
            if node.op == "Constant":
                self.constants[index] = node.outputs[0]
            names = dict.fromkeys(node.reads[at] for at in lowering.reads)
            self.feeds[index] = [(name, self.producer.get(name)) for name in names if name not in graph.constants]
            self.readers[index] = [
                consumer for at in lowering.writes for consumer in self.consumers.get(node.writes[at], ())
            ]
        self.sources: set[int] = set()  # Nodes whose float inputs come only from constants and other such nodes.
        self.widenings: set[int] = set()  # The model's own Casts to fp32, which are taken to be deliberate.
        for index, feeds in self.feeds.items():
            node = graph.nodes[index]
            if node.op in ("Cast", "CastLike") and graph.types.get(node.inputs[0]) in _OTHER_FLOATS:
                self.widenings.add(index)
            elif self.readers[index] and not self.is_embedding(node) and node.reads == node.inputs:
                blind = node.inputs[SHAPE_READERS[node.op]] if node.op in SHAPE_READERS else None
                if all(
                    producer in self.sources or (name == blind and node.op != "CastLike") for name, producer in feeds
                ):
                    self.sources.add(index)

    def is_embedding(self, node: Node) -> bool:
        table = self.graph.constants.get(node.inputs[0]) if node.op in LOOKUPS else None
        return table is not None and wire.key_of(table) is not None

    def ends(self, name: str) -> list[End]:
        """The producer of a value, then its consumers."""
        return [self.producer.get(name), *self.consumers.get(name, ())]

    def producers(self, index: int) -> list[int]:
        """The nodes that feed this one."""
        return [producer for _, producer in self.feeds.get(index, ()) if isinstance(producer, int)]
