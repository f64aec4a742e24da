"""Which nodes of a main graph belong to one segment, and which are copied into every segment that reads them."""

from onnx import GraphProto, NodeProto

from ...model import walk
from ...targets.op_table import RANDOM


class Layout:
    """Two kinds of node are *replicated* in each segment that reads them, so their results never cross a cut.

    One is what is computed from constants alone, so that weights are read where they are used. The other is a Cast, so
    that a segment stays the same when a later one changes the type that it reads a value in.
    """

    def __init__(self, graph: GraphProto) -> None:
        self.nodes = list(graph.node)
        self.reads: list[list[str]] = []  # For each node, its inputs and all that its subgraphs read.
        self.writes: list[list[str]] = []
        constants, replicable = {"", *(tensor.name for tensor in graph.initializer)}, []
        for at, node in enumerate(self.nodes):
            op, inner = node.op_type, _read_inside(node)
            self.reads.append(reads := node.input[:] + inner)
            self.writes.append(writes := node.output[:])
            if is_constant := not inner and op not in RANDOM and constants.issuperset(reads):
                constants.update(writes)
            if is_constant or op == "Cast":
                replicable.append(at)
        self.producer = {name: at for at, names in enumerate(self.writes) for name in names if name}
        inner_values = set().union(*self.reads) - {"", *(value.name for value in graph.output)}
        self.replicated = {at for at in replicable if inner_values.issuperset(self.writes[at])}


def _read_inside(node: NodeProto) -> list[str]:
    """Every name that the node's subgraphs read. Their local names are harmless here, since names are unique."""
    names: list[str] = []
    for body in walk.bodies(node):
        for graph in walk.graphs(body):
            names += [name for inner in graph.node for name in inner.input] + [value.name for value in graph.output]
    return names
