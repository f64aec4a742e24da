"""Finds each node's *scope*: the module that it belongs to, such as encoder.layer.3.attention.

It comes from the exporter's metadata or names. A node with neither takes the scope that its neighbours share. If no
name in the model is informative, repeated blocks are found from the graph's structure.
"""

from itertools import takewhile

from ..graph import Graph, Node
from .blocks import repeated_blocks
from .names import Scope, from_metadata, from_name, from_paddle, from_weights

__all__ = ["Scope", "find_scopes", "from_name", "mention", "where", "with_scope"]


def find_scopes(graph: Graph) -> tuple[Scope, ...]:
    """Each node's scope, by node index. Call it through `graph.derived`, which caches it."""
    scopes = [from_metadata(node) for node in graph.nodes]
    for node in graph.nodes:
        if scopes[node.index] is None:
            scopes[node.index] = from_name(node.id) or None
    work = [node for node in graph.nodes if node.op != "Constant"]
    if 2 * sum(scopes[node.index] is not None for node in work) >= len(work) and any(scopes):
        return _filled(graph, scopes)
    weighted = [node for node in work if any(len(dims) > 1 or max(dims, default=1) > 4 for dims in _dims(graph, node))]
    for node in weighted:
        scopes[node.index] = scopes[node.index] or from_weights(graph, node) or None
    if 2 * sum(bool(scopes[node.index]) for node in weighted) >= len(weighted) and any(scopes):
        return _filled(graph, _with_their_biases(graph, scopes))
    blocks = repeated_blocks(graph)
    return tuple(
        (*([f"block.{blocks[node.index]}"] if node.index in blocks else ()), *from_paddle(node))
        or scopes[node.index]
        or ()
        for node in graph.nodes
    )


def where(graph: Graph, node_id: str) -> str:
    """The node's innermost scope, unless its id already says that."""
    if from_name(node_id) or node_id not in graph.index_of:
        return ""
    return "".join(graph.derived(find_scopes)[graph.index_of[node_id]][-1:])


def mention(graph: Graph, node_id: str) -> str:
    """A node as messages name it: 'node_MatMul_63' (encoder.layer.0.attention.q_proj)."""
    return with_scope(f"'{node_id}'", where(graph, node_id))


def with_scope(label: str, scope: str) -> str:
    """A node's label, followed by its scope in brackets if it has one to show."""
    return f"{label} ({scope})" if scope else label


def _dims(graph: Graph, node: Node) -> list[list[int]]:
    return [list(graph.constants[name].dims) for name in node.inputs if name in graph.constants and graph.is_fp32(name)]


def _with_their_biases(graph: Graph, scopes: list[Scope | None]) -> list[Scope | None]:
    """Give a MatMul the scope of its bias Add.

    torch numbers a Linear's transposed weight, but keeps the bias's name.
    """
    for node in graph.nodes:
        if node.heavy and not scopes[node.index] and _dims(graph, node):
            readers = graph.readers.get(node.outputs[0], ())
            if len(readers) == 1 and readers[0].op == "Add":
                scopes[node.index] = scopes[readers[0].index]
    return scopes


def _shared(*scopes: Scope) -> Scope:
    return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*scopes)))


def _filled(graph: Graph, known: list[Scope | None]) -> tuple[Scope, ...]:
    """Give each node of unknown scope the scope shared by the nearest known nodes before and after it."""
    before: dict[int, int] = {}  # By node, the index of that nearest known node.
    after: dict[int, int] = {}

    def nearest(neighbours: list[Node], found: dict[int, int]) -> list[int]:
        indexes = (other.index if known[other.index] is not None else found.get(other.index) for other in neighbours)
        return [index for index in indexes if index is not None]

    unknown = [node for node in graph.nodes if known[node.index] is None]
    for node in unknown:
        if near := nearest([graph.producer[name] for name in node.inputs if name in graph.producer], before):
            before[node.index] = max(near)
    scopes = [scope or () for scope in known]
    for node in reversed(unknown):
        readers = [reader for name in node.outputs if name for reader in graph.readers.get(name, ())]
        if near := nearest(readers, after):
            after[node.index] = min(near)
        if node.op == "Constant" and readers:
            scopes[node.index] = _shared(*(scopes[reader.index] for reader in readers))
        elif near and node.index in before:
            scopes[node.index] = _shared(scopes[before[node.index]], scopes[after[node.index]])
    for node in unknown:
        if node.parent is not None and not scopes[node.index]:
            scopes[node.index] = scopes[graph.index_of[node.parent]]
    return tuple(scopes)
