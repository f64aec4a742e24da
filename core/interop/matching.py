"""Pairs the nodes of two exports of one model. A node that could be paired in two ways stays unpaired.

1. An unpaired node's *gap* is the nearest paired nodes before and after it. Unpaired nodes with the same `Label` and
   the same gap form a *class*.
2. A class is *solid* if it has the same size in both graphs. In any other class a node was added or removed, so its
   nodes are skipped as if they were no-ops. That leaves the same graph on both sides.
3. Each solid node gets a hash of everything upstream, and one of everything downstream. Two nodes are paired if both
   hashes agree and no third node has them.

New pairs make smaller gaps, in which more classes are solid, so this repeats. An op that was removed in one place and
added in another spoils the hashes in its gap. Matching then retries with only the nodes that have weights, and then
with only the *layers*: MatMul, Conv and the like. Names only split classes further, and only if they agree with the
structure. Last, if the graph may have both lost and gained nodes, its `lookalikes` are unpaired again.

It serves a transfer and another converter's file alike. After a change, run `make sweeps ARGS=tests/interop`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from ..plan.file.structure import Structure
from .lookalikes import lookalikes

MatchKey = Callable[[Structure, int], Hashable]  # What two nodes must share to be in one class. None excludes a node.
Frontier = tuple[int, frozenset[object]]  # The deepest paired or solid nodes on the paths to a node: depth and hashes.

_NOTHING: Frontier = 0, frozenset()
# Names are trusted if paired nodes agree on `_AGREEMENT` of them, and both graphs have `_COVERAGE` of the old ones.
_AGREEMENT, _COVERAGE = 0.8, 0.5


def _label(graph: Structure, index: int) -> Hashable:
    return graph.labels[index]


def _weighted(graph: Structure, index: int) -> Hashable:
    label = graph.labels[index]
    return label if label.is_layer or any(label.shapes) else None


def _layer(graph: Structure, index: int) -> Hashable:
    return graph.labels[index] if graph.labels[index].is_layer else None


def _resized(graph: Structure, index: int) -> Hashable:
    """A key that ignores the lengths of axes, to match a head with more classes or a larger vocabulary."""
    op, shapes = graph.labels[index]
    return (op, tuple(map(len, shapes))) if any(shapes) else None


def _id(graph: Structure, index: int) -> Hashable:
    return graph.ids[index]


def _exact_names(graph: Structure, index: int) -> Hashable:
    return graph.module(index), graph.names[index]


def _lasting_names(graph: Structure, index: int) -> Hashable:
    """Names without exporters' running counters, as in model/dense_3, which shift when a layer is added.

    A weight name that is only such a counter, such as val_64, is ignored.
    """
    weights = (name for name in graph.names[index] if re.search(r"[./]", name) or not re.search(r"\d", name))
    return tuple(re.sub(r"_\d+", "", name) for name in (graph.module(index), *weights))


class Matching:
    """`pairs` maps ids of `old` to ids of `new`.

    With `by_id`, equal ids are paired if they mostly agree with the structure. That suits a converter, which keeps most
    ids.
    """

    def __init__(self, old: Structure, new: Structure, *, by_id: bool = False) -> None:
        self.old, self.new = old, new
        self._pairs: dict[int, int] = {}
        self._gaps: list[dict[int, Hashable]] | None = None  # For each graph, the gap of each unpaired node.
        self._fruitless: list[object] = []  # The classes tried since the last new pair. Most keys give the same ones.
        self._grow()
        if by_id and self._agrees(_id):
            namesakes = ((ours, new.index_of.get(node)) for ours, node in enumerate(old.ids))
            self._set({at: to for at, to in namesakes if to is not None and old.labels[at].op == new.labels[to].op})
            self._grow()
        same_weights = {name for names in old.names for name in names} == {n for names in new.names for n in names}
        by_structure = set(self._pairs)
        trusted = next(filter(self._grow_by, [_exact_names] * same_weights + [_lasting_names]), None)
        # Whether names were needed to tell any layer from others like it.
        self.leans_on_names = any(old.labels[index].is_layer for index in self._pairs.keys() - by_structure)
        while self._round(_resized, sees_all=False):
            self._grow()
        if trusted:
            self._drop_contradicted(trusted)
        if not by_id and len(self._pairs) < min(len(old.ids), len(new.ids)):
            self._drop_lookalikes(trusted)
        self.pairs = {old.ids[ours]: new.ids[theirs] for ours, theirs in self._pairs.items()}
        self.origins = self._origins()  # Maps each constant's name in `new` to its name in `old`.
        self.pairs |= self._constant_nodes()

    def undecided(self) -> list[tuple[list[str], list[str]]]:
        """The unpaired old nodes in groups, each with the new nodes that they might be."""
        ours, theirs = self._classes(_label)
        return [
            ([self.old.ids[index] for index in members], [self.new.ids[index] for index in theirs.get(name, ())])
            for name, members in ours.items()
        ]

    def _marks(self) -> tuple[dict[int, int], dict[int, int]]:
        """For each graph, its paired nodes, each with a number that its partner shares."""
        return {ours: ours for ours in self._pairs}, {theirs: ours for ours, theirs in self._pairs.items()}

    def _classes(self, key: MatchKey) -> list[dict[Hashable, list[int]]]:
        if self._gaps is None:
            self._gaps = [_gaps(graph, paired) for graph, paired in zip((self.old, self.new), self._marks())]
        found: list[dict[Hashable, list[int]]] = [defaultdict(list), defaultdict(list)]
        for graph, gaps, classes in zip((self.old, self.new), self._gaps, found):
            for index, gap in gaps.items():
                if (own := key(graph, index)) is not None:
                    classes[own, gap].append(index)
        return found

    def _set(self, pairs: dict[int, int]) -> None:
        if pairs != self._pairs:
            self._pairs, self._gaps, self._fruitless = pairs, None, []

    def _round(self, key: MatchKey, *, sees_all: bool = True) -> bool:
        """One pass of steps 1 to 3. Returns whether it found a new pair."""
        classes = self._classes(key)
        solid = [name for name, members in classes[0].items() if len(members) == len(classes[1].get(name, ()))]
        state = [own[name] for name in solid for own in classes]
        if not solid or state in self._fruitless:
            return False
        self._fruitless.append(state)
        places: list[dict[Hashable, list[int]]] = []
        doubtful: list[set[int]] = []
        for graph, paired, own in zip((self.old, self.new), self._marks(), classes):
            kinds = {index: number for number, name in enumerate(solid) for index in own[name]}
            before, after = _upstream(graph, paired, kinds), _downstream(graph, paired, kinds)
            doubtful.append(set() if sees_all else _chained(graph, kinds))
            places.append(defaultdict(list))
            for index in kinds:
                places[-1][before[index][1], after[index][1]].append(index)
        ours, theirs = places
        unique = ((ours[at][0], theirs[at][0]) for at in ours if len(ours[at]) == len(theirs.get(at, ())) == 1)
        found = {old: new for old, new in unique if old not in doubtful[0] and new not in doubtful[1]}
        self._set(self._pairs | found)
        return bool(found)

    def _grow(self, hint: MatchKey | None = None) -> None:
        def named(key: MatchKey, hint: MatchKey) -> MatchKey:
            return lambda graph, index: (own := key(graph, index)) and (own, hint(graph, index))

        plain: list[tuple[MatchKey, bool]] = [(_label, True), (_weighted, False), (_layer, False)]
        keys = [(named(key, hint), sees_all) for key, sees_all in plain] + plain if hint else plain
        while len(self._pairs) < min(len(self.old.ids), len(self.new.ids)):
            if not any(self._round(key, sees_all=sees_all) for key, sees_all in keys):
                break

    def _agreement(self, hint: MatchKey) -> list[float]:
        """For each name among the paired old nodes, the share of them whose partner has it too."""
        votes = defaultdict(list)
        for ours, theirs in self._pairs.items():
            name = hint(self.old, ours)
            votes[name].append(name == hint(self.new, theirs))
        return [sum(some) / len(some) for some in votes.values()]

    def _agrees(self, hint: MatchKey) -> bool:
        shares = self._agreement(hint)
        return sum(shares) >= _AGREEMENT * len(shares)

    def _grow_by(self, hint: MatchKey) -> bool:
        """Pair more nodes with these names as a hint, if they can be trusted. Returns whether they can.

        If they contradict the pairs so far, matching restarts with them, and that result is kept if it pairs more
        nodes.
        """
        ours, theirs = ({hint(graph, index) for index in range(len(graph.ids))} for graph in (self.old, self.new))
        if len(ours & theirs) < _COVERAGE * len(ours):
            return False
        before, agrees = self._pairs, self._agrees(hint)
        self._set(before if agrees else {})
        self._grow(hint)
        needed = _COVERAGE if agrees else _AGREEMENT
        if sum(self._agreement(hint)) >= needed * len(ours) and (agrees or len(self._pairs) > len(before)):
            return True
        self._set(before)
        return False

    def _drop_contradicted(self, hint: MatchKey) -> None:
        """Unpair nodes on which structure and trusted names disagree, as when a Concat's inputs were swapped."""

        def name(graph: Structure, index: int) -> Hashable:
            return graph.labels[index], hint(graph, index)

        differing = [pair for pair in self._pairs.items() if hint(self.old, pair[0]) != hint(self.new, pair[1])]
        spare = {*range(len(self.new.ids))}.difference(self._pairs.values()).union(pair[1] for pair in differing)
        elsewhere = {name(self.new, index) for index in spare}
        doubtful = {ours for ours, _ in differing if name(self.old, ours) in elsewhere}
        self._set({ours: theirs for ours, theirs in self._pairs.items() if ours not in doubtful})

    def _drop_lookalikes(self, hint: MatchKey | None) -> None:
        """For graphs that both have nodes left over. A node stays paired if its id, or `hint`, tells it from others."""
        ours, theirs = (Counter({name: len(some) for name, some in own.items()}) for own in self._classes(_label))
        if ours == theirs:  # Nothing has changed, and only duplicates are left.
            return
        has_lost_and_gained, doubtful = bool(ours - theirs and theirs - ours), set[int]()
        for graph, paired in zip((self.old, self.new), self._marks()):
            for pair in lookalikes(graph, paired, only_twins=not has_lost_and_gained):
                if hint is None or hint(graph, pair[0]) == hint(graph, pair[1]):
                    doubtful.update(paired[index] for index in pair if index in paired)
        namesakes = {at for at, to in self._pairs.items() if self.old.ids[at] == self.new.ids[to]}
        named = namesakes if self._agrees(_id) else set()
        kept = self._pairs.keys() - (doubtful - named)
        if has_lost_and_gained:
            kept -= self._islands(kept, hint) - named
        self._set({ours: theirs for ours, theirs in self._pairs.items() if ours in kept})

    def _islands(self, paired: set[int], hint: MatchKey | None) -> set[int]:
        """The old nodes with no `paired` neighbour, and nothing else to go by: a common op, in no trusted module."""
        graph, counts = self.old, Counter(self.old.labels) | Counter(self.new.labels)
        return {
            index
            for index in paired
            if paired.isdisjoint(near for _, near in graph.producers[index] + graph.readers[index])
            and not (graph.labels[index].is_layer or counts[graph.labels[index]] == 1 or (hint and graph.module(index)))
        }

    def _origins(self) -> dict[str, str]:
        """Match the constants on which all their paired consumers agree."""
        votes = defaultdict(set)
        for ours, theirs in self._pairs.items():
            if len(self.old.constants[ours]) == len(self.new.constants[theirs]):
                for origin, name in zip(self.old.constants[ours], self.new.constants[theirs]):
                    votes[name].add(origin)
        return {name: origins.pop() for name, origins in votes.items() if len(origins) == 1}

    def _constant_nodes(self) -> dict[str, str]:
        ours, theirs = (
            {place.writes: node for node, place in graph.places.items() if place.writes}
            for graph in (self.old, self.new)
        )
        copies = Counter(self.origins.values())
        return {
            ours[origin]: theirs[name]
            for name, origin in self.origins.items()
            if copies[origin] == 1 and origin in ours and name in theirs
        }


def _gaps(graph: Structure, paired: Mapping[int, int]) -> dict[int, Hashable]:
    """For each unpaired node, the paired ones that it lies between."""
    between = enumerate(zip(_upstream(graph, paired, {}), _downstream(graph, paired, {})))
    return {index: (before[1], after[1]) for index, (before, after) in between if index not in paired}


def _chained(graph: Structure, kinds: Mapping[int, int]) -> set[int]:
    """The solid nodes that directly follow or precede a node of their own class.

    If one node of such a chain was removed and another added, the chain looks the same. Only the skipped nodes in
    between would show the change.
    """
    found: set[int] = set()
    nearest: list[Frontier] = []
    for index, producers in enumerate(graph.producers):
        depth, before = _farthest([nearest[producer] for _, producer in producers])
        if index in kinds and (alike := [other for other in kinds.keys() & before if kinds[other] == kinds[index]]):
            found.update(alike, [index])
        nearest.append((depth + 1, frozenset([index])) if index in kinds else (depth, before))
    return found


def _farthest(frontiers: Sequence[Frontier]) -> Frontier:
    """Merge the deepest frontiers and drop the rest, so that a skip connection, or a node on one, has no effect."""
    best = frontiers[0] if frontiers else _NOTHING
    for other in frontiers[1:]:
        if other[0] >= best[0]:
            best = other if other[0] > best[0] else (best[0], best[1] | other[1])
    return best


def _upstream(graph: Structure, paired: Mapping[int, int], solid: Mapping[int, int]) -> list[Frontier]:
    """Each node's upstream frontier. A paired or solid node starts a new one, and any other inherits its inputs'."""
    found: list[Frontier] = []
    for index, producers in enumerate(graph.producers):
        frontier = _farthest([found[producer] for _, producer in producers])
        if index in paired:
            frontier = frontier[0] + 1, frozenset([("pair", paired[index])])
        elif index in solid:
            inputs = frozenset((port, found[producer][1]) for port, producer in producers if found[producer][0])
            frontier = frontier[0] + 1, frozenset([hash((solid[index], inputs))])
        found.append(frontier)
    return found


def _downstream(graph: Structure, paired: Mapping[int, int], solid: Mapping[int, int]) -> list[Frontier]:
    """Each node's downstream frontier. It includes the consumer's input position, which tells a query from a key."""
    found: list[Frontier] = [_NOTHING] * len(graph.ids)

    def entered(port: int, reader: int) -> Frontier:
        depth, marks = found[reader]
        return (depth, frozenset([(port, *marks)])) if reader in paired or reader in solid else (depth, marks)

    for index in reversed(range(len(graph.ids))):
        depth, marks = found[index] = _farthest([entered(*edge) for edge in graph.readers[index]])
        if index in paired or index in solid:
            own = ("pair", paired[index]) if index in paired else hash((solid[index], marks))
            found[index] = depth + 1, frozenset([own])
    return found


def likeness(old: Structure, new: Structure) -> tuple[float, float]:
    """How alike two graphs are: the share of layers in common, by op and shape, and of the smaller graph's nodes."""
    ours, theirs = Counter(old.labels), Counter(new.labels)
    layers = [sum(count for label, count in some.items() if label.is_layer) for some in (ours & theirs, ours, theirs)]
    common, sizes = (ours & theirs).total(), (len(old.ids), len(new.ids))
    of_layers = layers[0] / max(layers) if any(layers) else common / max(*sizes, 1)
    return of_layers, common / max(min(sizes), 1)
