"""Nodes that would be mistaken for each other if one node were removed and another added nearby.

Such an edit can leave a graph that looks just as it did, so no matching by structure notices it:

- In a chain such as Relu, Relu, the first may have gone, and a new one come at the end.
- Of two branches that meet in an Add or a Mul, one may have lost the op that the other has gained.
- Of two branches that leave one value, such as a key's and a value's, the same may hold if the graph has changed
  before they meet again.
"""

import itertools
from collections.abc import Collection, Iterator

from ..plan.file.structure import Structure

Branches = tuple[Collection[int], Collection[int]]
_LONGEST_BRANCH, _MOST_BRANCHES = 16, 64  # They keep the search linear in the size of the graph.


def lookalikes(graph: Structure, paired: Collection[int], *, only_twins: bool) -> Iterator[tuple[int, int]]:
    """Pairs of nodes with one label. With `only_twins`, just those of branches that meet, the commonest mistake."""
    others = () if only_twins else itertools.chain(_chains(graph, paired), _forking(graph, paired))
    for first, second in itertools.chain(_merging(graph), others):
        yield from ((a, b) for a, b in itertools.product(first, second) if graph.labels[a] == graph.labels[b])


def _chains(graph: Structure, paired: Collection[int]) -> Iterator[Branches]:
    """Each node with the paired ones before it. Any other is looked through."""
    nearest: list[set[int]] = []
    for index, producers in enumerate(graph.producers):
        before = ({producer} if producer in paired else nearest[producer] for port, producer in producers if port >= 0)
        nearest.append(set[int]().union(*before))
        yield nearest[index], [index]


def _merging(graph: Structure) -> Iterator[Branches]:
    for producers in graph.producers:
        ends = {producer for port, producer in producers if port == 0}  # A commutative op's inputs all have port 0.
        if len(ends) > 1:
            yield from itertools.combinations([_before(graph, end) for end in ends], 2)


def _forking(graph: Structure, paired: Collection[int]) -> Iterator[Branches]:
    of_inputs = [index for index, producers in enumerate(graph.producers) if not producers]
    for readers in (of_inputs, *({reader for _, reader in some} for some in graph.readers)):
        if 1 < len(readers) <= _MOST_BRANCHES:
            for first, second in itertools.combinations([_after(graph, start) for start in readers], 2):
                if not all(index in paired for index in (*first, *second)):
                    yield first[:-1], second[:-1]


def _before(graph: Structure, end: int) -> list[int]:
    """The nodes whose results go nowhere but through `end` to its one reader."""
    found, pending = list[int](), [end]
    while pending and len(found) < _LONGEST_BRANCH:
        if len(graph.readers[index := pending.pop(0)]) == 1:
            found.append(index)
            pending += (producer for port, producer in graph.producers[index] if port >= 0)
    return found


def _after(graph: Structure, start: int) -> list[int]:
    """The nodes from `start` on, up to and with the first where the branch forks or meets another."""
    found = [start]
    while len(found) < _LONGEST_BRANCH and len(graph.readers[found[-1]]) == 1 >= len(graph.producers[found[-1]]):
        found.append(graph.readers[found[-1]][0][1])
    return found
