"""Chooses which nodes switch type so that Casts cost the least. This is a minimum cut, solved exactly by max flow."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

_UNCUTTABLE = 1 << 80


class Net(NamedTuple):
    """A hyperedge that costs `price` unless all its ends have one type, such as a value that would need a Cast."""

    price: int
    free: frozenset[int]  # The ends that may move.
    has_moved: bool  # Whether a fixed end already has the type that the free ends would move to.
    has_stayed: bool  # Whether a fixed end has the free ends' current type.


def cheapest_move(nets: Iterable[Net], penalties: Mapping[int, int]) -> set[int]:
    """The smallest set of ends to move that minimises the price of the cut nets plus the movers' `penalties`."""
    room: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)  # The residual graph.
    supply: dict[Hashable, int] = {}  # The price that is saved if this vertex moves.
    demand: dict[Hashable, int] = dict(penalties.items())  # The price that is paid if it does.

    def link(tail: Hashable, head: Hashable, capacity: int) -> None:
        room[tail][head] = capacity
        room[head].setdefault(tail, 0)

    for number, net in enumerate(nets):
        if not net.free or (net.has_moved and net.has_stayed):
            continue
        # Helper vertices: `some` moves if any end does, and `every` only if all do.
        some, every = ("some", number), ("every", number)
        for end in net.free:
            if not net.has_moved:
                link(end, some, _UNCUTTABLE)
            if not net.has_stayed:
                link(every, end, _UNCUTTABLE)
        if net.has_moved:
            supply[every] = net.price
        elif net.has_stayed:
            demand[some] = net.price
        else:
            link(some, every, net.price)

    moved: set[Hashable] = set()  # Vertices with no residual path to a demand. They can never get one later.
    for start, left in supply.items():
        while left and start not in moved:
            came_from, sink = _nearest_demand(room, demand, moved, start)
            if sink is None:
                moved.update(came_from)
                break
            path = [sink]
            while path[-1] != start:
                path.append(came_from[path[-1]])
            steps = list(zip(path[1:], path))
            flow = min(left, demand[sink], *(room[tail][head] for tail, head in steps))
            left, demand[sink] = left - flow, demand[sink] - flow
            for tail, head in steps:
                room[tail][head] -= flow
                room[head][tail] += flow
    return {vertex for vertex in moved if isinstance(vertex, int)}


def _nearest_demand(
    room: Mapping[Hashable, Mapping[Hashable, int]],
    demand: Mapping[Hashable, int],
    skip: set[Hashable],
    start: Hashable,
) -> tuple[dict[Hashable, Hashable], Hashable | None]:
    came_from, queue = {start: start}, deque([start])
    while queue:
        vertex = queue.popleft()
        if demand.get(vertex):
            return came_from, vertex
        for head, capacity in room[vertex].items():
            if capacity and head not in came_from and head not in skip:
                came_from[head] = vertex
                queue.append(head)
    return came_from, None
