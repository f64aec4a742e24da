"""Finds the nodes that are the same layer in decoders that share weights, and in both branches of a merged one.

Exporters number nodes anew in each graph, so names cannot tell. A node that reads a weight matrix is known by that
weight, and any other by its op and the first of its inputs that is known.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping

from ..model.facts import Facts
from ..model.graph import CONTROL_FLOW, Graph, Node
from ..model.model import Model, facts_of, graph_of
from ..model.ranges import Ranges
from ..targets.op_table import MOVES

Place = tuple[str, Node]  # A component's name, and one of its nodes.
Group = tuple[Place, ...]


def _weight(graph: Graph, facts: Facts, node: Node) -> Hashable | None:
    """What tells a node's weight matrix from any other: its shape and its extreme values."""
    for name in node.inputs:
        dims = tuple(graph.constants[name].dims) if name in graph.constants and name in facts.extents else ()
        if sum(length > 1 for length in dims) > 1:
            return dims, facts.extents[name].lowest, facts.extents[name].highest
    return None


def reads_matrix(model: Model, node: Node) -> bool:
    graph = graph_of(model)
    return _weight(graph, facts_of(model, graph), node) is not None


def find_groups(decoders: Mapping[str, Model]) -> list[Group]:
    """The groups of two or more nodes that are each other's counterparts."""
    numbers, groups = dict[Hashable, int](), defaultdict[int, list[Place]](list)
    for name, model in decoders.items():
        graph, known, seen = graph_of(model), dict[str, int](), Counter[Hashable]()
        facts = facts_of(model, graph)
        for node in graph.nodes:
            source = next((known[one] for one in node.inputs if one in known), None)
            anchor = _weight(graph, facts, node) or source
            if anchor is None or node.op in CONTROL_FLOW or not any(map(graph.is_fp32, node.outputs)):
                continue
            seen[node.body, node.op, anchor] += 1
            number = numbers.setdefault((node.op, anchor, seen[node.body, node.op, anchor]), len(numbers))
            groups[number].append((name, node))
            # A cache adds a Concat that other graphs lack, so what only moves data does not change what a value is.
            known |= dict.fromkeys(node.outputs, source if node.op in MOVES and anchor == source else number)  # type: ignore[arg-type]
    return [tuple(group) for group in groups.values() if group[1:]]


def _masked_scores(graph: Graph) -> set[str]:
    """The values between an attention's scores and its Softmax. Only some graphs put a mask's fill there."""
    found, stack = set[str](), [node.inputs[0] for node in graph.nodes if node.op == "Softmax"]
    while stack:
        name = stack.pop()
        if name not in found and (node := graph.producer.get(name)) and not node.heavy and graph.is_fp32(name):
            found.add(name)
            stack += node.inputs
    return found


def _values(decoders: Mapping[str, Model], groups: list[Group]) -> Iterator[list[tuple[str, str]]]:
    for group in groups:
        for names in zip(*(node.outputs for _, node in group)):
            values = [(component, name) for (component, _), name in zip(group, names)]
            if not any(name in graph_of(decoders[component]).derived(_masked_scores) for component, name in values):
                yield values


def with_shared_peaks(
    decoders: Mapping[str, Model], groups: list[Group], ranges: Mapping[str, Ranges]
) -> dict[str, Ranges]:
    """Each value gets the largest peak of its counterparts, so that guards and rescalings come out alike."""
    shared = dict(ranges)
    for field in ("peaks", "built_in_peaks"):
        peaks = {name: dict(getattr(ranges[name], field) or {}) for name in decoders if name in ranges}
        for values in _values(decoders, groups):
            values = [(component, name) for component, name in values if component in peaks]
            if largest := max((peaks[component].get(name, 0) for component, name in values), default=0):
                for component, name in values:
                    peaks[component][name] = largest
        shared |= {name: shared[name].model_copy(update={field: found}) for name, found in peaks.items() if found}
    return shared
