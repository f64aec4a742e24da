"""Names every node by its id.

An id is the node's name where that is present and unique, else its first output's name. Inside a subgraph
or a function, the enclosing node's id goes before a name that another node has too. Plans store ids, so
these rules must not change.
"""

from collections import Counter

from onnx import AttributeProto, GraphProto

from . import walk


def assign_ids(top: GraphProto) -> None:
    everywhere = Counter(name for graph in walk.graphs(top) for name, _ in _local_names(graph))
    taken = walk.Names()
    queue: list[tuple[GraphProto, str, set[str], str]] = [(top, "", set(), "")]
    for graph, parent, in_siblings, label in queue:
        named = list(zip(graph.node, _local_names(graph)))
        # If one node's name equals another's output name, the named node keeps it.
        for node, (name, _) in sorted(named, key=lambda item: not item[1][1]):
            if parent and everywhere[name] > 1:
                name = f"{parent}/{label}/{name}" if name in in_siblings else f"{parent}/{name}"
            node.name = taken.fresh(name)
        for node in graph.node:
            held = [(item.name, body) for item in node.attribute for body in _graphs_of(item)]
            counts = Counter(name for _, body in held for name in dict(_local_names(body)))
            shared = {name for name, count in counts.items() if count > 1}
            queue += [(body, node.name, shared, attribute) for attribute, body in held]


def _graphs_of(item: AttributeProto) -> list[GraphProto]:
    return [item.g] if item.type == item.GRAPH else list(item.graphs)


def _local_names(graph: GraphProto) -> list[tuple[str, bool]]:
    """For each node: its id if `graph` were the only graph, and whether that id is the node's own name."""
    counts = Counter(node.name for node in graph.node)
    return [
        (node.name, True) if node.name and counts[node.name] == 1 else (walk.first_output(node), False)
        for node in graph.node
    ]
