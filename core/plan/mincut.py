"""Which nodes to move to the other type so that Casts cost the least. It is a minimum cut, and solved exactly."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

_UNCUTTABLE = 1 << 80


class Net(NamedTuple):
    """Ends that cost `price` unless all are on one side, as a value's writer and readers cost a Cast."""

    price: int
    free: frozenset[int]  # The ends that may move.
    has_moved: bool  # Whether one of the fixed ends is on the other side already.
    has_stayed: bool  # Whether one is on this side.


def cheapest_move(nets: Iterable[Net], penalties: Mapping[int, int]) -> set[int]:
    """The smallest set of ends whose moving makes the nets' prices and the movers' `penalties` least."""
    room: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)  # The residual graph.
    supply: dict[Hashable, int] = {}  # The price that is saved if this vertex moves.
    demand: dict[Hashable, int] = dict(penalties.items())  # The price that is paid if it does.

    def link(tail: Hashable, head: Hashable, capacity: int) -> None:
        room[tail][head] = capacity
        room[head].setdefault(tail, 0)

    for number, net in enumerate(nets):
        if not net.free or (net.has_moved and net.has_stayed):
            continue
        some, every = ("some", number), ("every", number)  # They move if some end does, and only if every end does.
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

    moved: set[Hashable] = set()  # What a search reaches without meeting a demand can never lead to one again.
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
