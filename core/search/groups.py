"""Groups nodes into layers that are measured together, so that evaluations scale with the MatMuls and Convs."""

from collections.abc import Collection

from ..plan.casts.wiring import End, Wiring
from ..targets.op_table import MOVES, PRODUCTS

_FEWEST_LIGHT = 16


def make_groups(wiring: Wiring, nodes: Collection[int]) -> list[list[int]]:
    """Each MatMul or Conv starts a group, as its *leader*, and the cheap ops after it join. Constants are in none."""
    graph, groups = wiring.graph, []
    group_of: dict[End, list[int]] = {}
    for index in sorted(set(nodes) - set(wiring.constants)):
        producers = [producer for producer in wiring.producers(index) if producer in group_of]
        if graph.nodes[index].op in PRODUCTS or not producers:
            groups.append(group_of.setdefault(index, []))
        else:
            group_of[index] = group_of[max(producers)]
        group_of[index].append(index)

    heavy = [group for group in groups if graph.nodes[group[0]].op in PRODUCTS]
    light = []
    for group in groups:
        if graph.nodes[group[0]].op not in PRODUCTS:
            readers = (group_of.get(reader) for index in group for reader in wiring.readers[index])
            host = next((other for other in readers if other and graph.nodes[other[0]].op in PRODUCTS), None)
            if host and all(graph.nodes[index].op in MOVES for index in group):  # It only moves the host's input.
                host += group
            else:
                light.append(group)
    return sorted(heavy + at_most(light, max(_FEWEST_LIGHT, len(heavy))))


def at_most(groups: list[list[int]], count: int) -> list[list[int]]:
    """Joins neighbours until there are no more than `count`."""
    size = -(-len(groups) // count) or 1
    return [[index for group in groups[at : at + size] for index in group] for at in range(0, len(groups), size)]
