"""Emulates a model one segment at a time, with the same results as running it whole.

That bounds memory, since only one segment's weights must be loaded at once. It also makes a search quick: segments and
the values between them are cached by a hash of their content, so a candidate runs only from its first changed segment
on.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import xxhash

from ...data.fit import Sample
from ...model import walk
from ...model.graph import Graph
from ...model.model import Model, graph_of
from ...model.opset import upgraded
from ...model.weights import Weights
from ...runtime.runner import runtime_errors
from ...system import sessions
from ...targets.target import Target
from .. import kernels
from ..probes import MIN_OPSET, Probe, ProbeRequest
from .caches import SHARE, caches_for, size_of
from .cuts import find_cuts, moved_to
from .segment import Segment
from .split import split

_MOST_TOGETHER = 64  # The most samples run together. More would save little, and delay progress updates.


@dataclass
class SampleState:
    """One sample's state as it goes through the segments."""

    sample: Sample
    digest: bytes | None = None  # The sample's hash. Without one, no values are cached or reused.
    values: dict[str, Any] = field(default_factory=dict)  # In the end, the model's outputs.
    probed: list[tuple[Probe, Any]] = field(default_factory=list)
    to_run: set[int] = field(default_factory=set)
    peak_bytes: int = 0


def _at_least_opset(proto: onnx.ModelProto, weights: Weights, target: Target) -> onnx.ModelProto:
    """The nodes that emulate a kernel need the same opset as probes do."""
    opset = next((one.version for one in proto.opset_import if not one.domain), 0)
    nodes = (node for graph in walk.graphs(proto.graph) for node in graph.node)
    if opset >= MIN_OPSET or not any(kernels.handler_for(node, target) for node in nodes):
        return proto
    if not opset:
        proto.opset_import.add(domain="", version=MIN_OPSET)
    return upgraded(Graph(proto, weights), MIN_OPSET).proto


class Emulation:
    """Runs `proto`, which is `model`'s graph or a mixed form of it.

    `cuts` are the ids of the nodes that begin a segment. By default they are chosen to fit the memory limit.
    """

    def __init__(
        self,
        model: Model,
        proto: onnx.ModelProto,
        target: Target,
        probes: ProbeRequest | None = None,
        cuts: Collection[str] | None = None,
    ) -> None:
        graph = graph_of(model)
        self._weights, self._caches = graph.weights, caches_for(graph.weights)
        self._names, self._is_probed = [value.name for value in proto.graph.output], probes is not None
        limits, proto = self._caches.limits, _at_least_opset(proto, graph.weights, target)
        if cuts is None:
            cuts = moved_to(proto.graph, graph, graph.derived(find_cuts, int(limits.memory * SHARE)))
        pieces = split(proto, cuts)
        self._cut_inputs = [piece.cut_inputs for piece in pieces]
        self._wanted = {number for number, piece in enumerate(pieces) if piece.outputs or probes}
        self._segments: list[Segment] = []
        self._keys: list[bytes] = []  # For each segment, a hash of it and of all the segments that it depends on.
        opsets, types = ascii([(one.domain, one.version) for one in proto.opset_import]), dict[str, str]()
        for piece in pieces:
            key = piece.digest(types) + f"{opsets} {target.name}".encode()
            segment = None if probes else self._caches.segment(key)
            if segment is None:
                segment = Segment(piece.model(proto, types), target, limits.threads, probes)
                if not probes and not segment.is_random:
                    self._caches.keep_segment(key, segment)
            types |= segment.types
            self._segments.append(segment)
            upstream = b"".join(self._keys[at] for at in piece.cut_inputs.values())
            self._keys.append(xxhash.xxh3_128_digest(key + upstream))
        last_read = {name: number for number, cut_inputs in enumerate(self._cut_inputs) for name in cut_inputs}
        self._last_used: list[list[str]] = [[] for _ in pieces]  # By segment, the values that no later one reads.
        for name in last_read.keys() - self._names:
            self._last_used[last_read[name]].append(name)
        self.providers, self.sample = [sessions.CPU], Sample()  # `sample` is the last one that ran.
        # The bytes of values that it may cache. It is half of the room, so that it cannot evict all of another's.
        self._room = self._caches.value_room // 2
        # By op, the count of low fused nodes whose intermediates are not emulated.
        self.not_emulated: Counter[str] = sum((segment.not_emulated for segment in self._segments), Counter())

    def __call__(self, sample: Sample) -> dict[str, Any]:
        """The outputs by name. Random ops go on drawing from one call to the next, as they do in a session."""
        self._run([one := SampleState(sample)])
        return one.values

    def over(self, samples: Iterable[tuple[Sample, bytes]]) -> Iterator[SampleState]:
        """Each sample comes with its digest, and gets the same result whichever others there are.

        Where the weights do not all stay in memory, several samples go through each segment while it is loaded.
        """
        states, count = itertools.starmap(SampleState, samples), 1
        while block := list(itertools.islice(states, count)):
            self._run(block)
            if not self._caches.has_room_for(self._weights.size * 3 // 2):  # In fp32 and in the low type.
                each = max(one.peak_bytes + size_of(one.sample) for one in block) or 1
                count = max(1, min(int(self._caches.limits.memory * SHARE) // each, _MOST_TOGETHER))
            yield from block

    def _find_cached(self, one: SampleState) -> None:
        """Finds the segments that must run, working back from the outputs until it reaches cached values."""
        needed, uses_cache = set(self._wanted), one.digest and not self._is_probed
        for number in reversed(range(len(self._segments))):
            # The look-up also marks them as recently used, even if they are not needed this time.
            known = self._caches.values((self._keys[number], one.digest)) if uses_cache else None
            if number in needed and known is not None:
                one.values |= known
            elif number in needed:
                one.to_run.add(number)
                needed.update(self._cut_inputs[number].values())

    def _run(self, block: list[SampleState]) -> None:
        for one in block:
            self._find_cached(one)
        for number, segment in enumerate(self._segments):
            if waiting := [one for one in block if number in one.to_run]:
                self._run_segment(number, segment, waiting)
            for one, name in itertools.product(block, self._last_used[number]):
                one.values.pop(name, None)
        for one in block:
            one.values = {name: one.values[name] for name in self._names}
            for name, values in one.values.items():
                if one.digest and isinstance(values, np.ndarray) and name not in self._segments[-1].types:
                    one.values[name] = np.copy(values)  # It may be in the cache, and a caller may change it in place.

    def _run_segment(self, number: int, segment: Segment, waiting: list[SampleState]) -> None:
        load = functools.partial(self._caches.weight, self._weights)
        with runtime_errors("load the model"):
            weights = {name: load(tensor) for name, tensor in segment.weights.items()}
        self._caches.keep_open(segment, sum(self._weights.size_of(one.tensor) for one in segment.held.values()))
        for one in waiting:
            self.sample = one.sample
            if one.digest:
                segment.reseed()
            received = {name: one.values[name] for name in self._cut_inputs[number]}
            results = segment.run(one.sample, received, weights, load)
            given = dict(zip(segment.output_names, results))
            one.values |= given
            one.probed += zip(itertools.chain(*segment.probes), itertools.chain(*results[len(segment.output_names) :]))
            one.peak_bytes = max(one.peak_bytes, size_of(one.values))
            is_shared = one.digest and not self._is_probed and segment is not self._segments[-1]
            if is_shared and size_of(given) <= self._room and all(isinstance(v, np.ndarray) for v in given.values()):
                self._room -= size_of(given)
                self._caches.keep_values((self._keys[number], one.digest), given)
