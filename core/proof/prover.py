"""Carries intervals through a graph, node by node and into its subgraphs."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from onnx import GraphProto, TensorProto

from ..model import walk, wire
from ..model.elements import numpy_type
from ..model.facts import Facts
from ..model.graph import CONTROL_FLOW, Graph, Node
from ..model.shapes import proved_shapes
from ..model.types import element_type
from ..regions import find_regions
from ..regions.view import RuntimeView
from ..targets.op_table import ops
from .elementwise import LEAST_GELU, LEAST_SILU, gated
from .interval import MOST_CHANNELS, UNIT, UNKNOWN, ZERO, Interval, Unproved, between, exactly, union
from .norms import DecomposedNorms
from .step import Rule, Step

Ends = tuple[float, float]

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_EXACT_IN_FLOAT64 = 2.0**53
_DEEPEST_SECOND_PASS = 3  # A loop's body is visited twice, so loops nested this deep get only one visit.
_BROADCASTS_FROM = 7  # Older opsets align shapes by an attribute.
_TAKE_INTEGERS = CONTROL_FLOW | ops("Cast CastLike Pow DequantizeLinear", "DequantizeLinear")
_LEAST_OF_REGION = {"GELU": LEAST_GELU, "SiLU": LEAST_SILU}


@functools.cache
def _integers(code: int) -> Interval | None:
    """The range of an integer type."""
    if code == TensorProto.BOOL:
        return UNIT
    dtype = numpy_type(code) if code else None
    return between(np.iinfo(dtype).min, float(np.iinfo(dtype).max)) if dtype and dtype.kind in "iu" else None


class Prover:
    """`given` are the ranges assumed for graph inputs. With `only_reachable`, wide integers count as unlimited."""

    def __init__(
        self,
        graph: Graph,
        facts: Facts,
        rules: Mapping[str, Rule],
        given: Mapping[str, Interval] = {},
        *,
        only_reachable: bool = False,
    ) -> None:
        self.graph, self.only_reachable, self.shapes = graph, only_reachable, graph.derived(proved_shapes)
        self.scores: dict[str, float] = {}
        self.ends: dict[str, Ends] = {}
        self._facts, self._rules = facts, rules if graph.opsets.get("", 99) >= _BROADCASTS_FROM else {}
        self._live: dict[str, Interval] = {}
        self._idle = graph.derived(_idle)
        self._norms, self._gates = DecomposedNorms(graph.derived(RuntimeView)), graph.derived(_gates)
        with np.errstate(all="ignore"):
            for name in graph.inputs:
                self._record(name, given.get(name, UNKNOWN))
            self._visit(graph.proto.graph, 0)

    def interval(self, name: str) -> Interval:
        if name not in self._live and name in self.graph.constants:
            self._live[name] = found = self._constant(name)
            self.ends[name] = found.ends
        return self._live.get(name, UNKNOWN)

    def may_read(self, tensor: TensorProto) -> bool:
        """Every plan needs the reachable ranges, so those read nothing from the model's files."""
        return not self.only_reachable or wire.key_of(tensor) is None

    def _constant(self, name: str) -> Interval:
        tensor = self.graph.constants[name]
        code, size = tensor.data_type, math.prod(tensor.dims)
        if not size:
            return ZERO
        if size <= MOST_CHANNELS and self.may_read(tensor) and (code in _FLOATS or _integers(code)):
            return exactly(self.graph.weights.raw(tensor).view(numpy_type(code)).reshape(tensor.dims).astype(float))
        extent = self._facts.extents.get(name)
        return between(extent.lowest, extent.highest) if extent else self._in_type(name, UNKNOWN)

    def _in_type(self, name: str, exact: Interval) -> Interval:
        """`exact` rounded outwards to the value's type. An integer that leaves its type wraps round."""
        code = element_type(self.graph.types.get(name))
        if whole := _integers(code):
            least, most = np.trunc(exact.low), np.trunc(exact.high)
            fits = whole.low <= least.min() and most.max() <= whole.high and exact.peak < _EXACT_IN_FLOAT64
            if fits and code != TensorProto.BOOL:
                return between(least, most)
            return UNKNOWN if self.only_reachable and numpy_type(code).itemsize > 2 else whole
        if code not in _FLOATS or exact is UNKNOWN:
            return UNKNOWN
        low, high = (ends.astype(numpy_type(code)).astype(float) for ends in (exact.low, exact.high))
        found = between(np.minimum(exact.low, low), np.maximum(exact.high, high))
        return found.with_rows(exact.rows) if code == TensorProto.FLOAT else found

    def _record(self, name: str, exact: Interval) -> None:
        if not name:
            return
        if fixed := self.shapes.integers.get(name):
            found = between(min(fixed), max(fixed))
        else:
            found = self._in_type(name, exact)
        self._live[name] = found
        if found is UNKNOWN:
            self.ends.pop(name, None)
        else:
            self.ends[name] = found.ends

    def _visit(self, body: GraphProto, depth: int) -> list[Interval]:
        """Returns the ranges of the body's outputs, each the same for all its elements."""
        graph = self.graph
        for proto in body.node:
            node = graph.nodes[graph.index_of[proto.name]]
            if node.index in self._idle:
                continue
            if node.op == "Constant" and node.outputs[0] in graph.constants:
                self.interval(node.outputs[0])
                continue
            results = self._control_flow(node, depth) if node.reads != node.inputs else self._plain(node)
            for at, name in enumerate(node.outputs):
                self._record(name, results[at] if at < len(results) else UNKNOWN)
            for name in node.inputs if not depth else ():  # Bounds are as wide as the model, so free them early.
                if name and graph.readers[name][-1] is node:
                    self._live.pop(name, None)
        return [self.interval(value.name).merged() for value in body.output]

    def _plain(self, node: Node) -> Sequence[Interval]:
        step = Step(node, self)
        for name in filter(self.graph.is_fp32, node.inputs):  # A constant gets its `ends` even if no rule asks for it.
            self.interval(name)
        try:
            found = self._norms.visit(step) or (self._rules[node.op](step) if node.op in self._rules else UNKNOWN)
        except (Unproved, IndexError, TypeError, ValueError, ArithmeticError):  # The built-in ones: a malformed node.
            return ()
        if not isinstance(found, Interval):
            return found
        if node.index in self._gates and found is not UNKNOWN:
            data, least = self._gates[node.index]
            floor = gated(between(*self.ends.get(data, UNKNOWN.ends)), least).low
            found = between(np.maximum(found.low, floor), found.high)
        return [found]

    def _control_flow(self, node: Node, depth: int) -> Sequence[Interval]:
        bodies = walk.bodies(node.proto)

        def visit(body: GraphProto, arguments: Sequence[Interval] = ()) -> list[Interval]:
            for at, value in enumerate(body.input):
                self._record(value.name, arguments[at] if at < len(arguments) else UNKNOWN)
            return self._visit(body, depth + 1)

        if node.op == "If":
            return [union(*returned) for returned in zip(*map(visit, bodies))]
        if node.op not in ("Loop", "Scan") or self.graph.opsets.get("", 0) < 9:
            for body in bodies:
                visit(body)
            return ()
        return _looped(
            node, [self.interval(name).merged() for name in node.inputs], lambda given: visit(bodies[0], given), depth
        )


def _looped(
    node: Node, inputs: list[Interval], visit: Callable[[Sequence[Interval]], list[Interval]], depth: int
) -> list[Interval]:
    """What the body returns for any state holds in every iteration. A second visit starts from that."""
    first = 2 if node.op == "Loop" else 0  # The state comes after the trip count and the condition.
    last = len(inputs) - walk.attribute(node.proto, "num_scan_inputs", 0)
    counter = [between(0, inputs[0].high), UNIT] if first else []
    initial, state, returned = inputs[first:last], [UNKNOWN] * (last - first), list[Interval]()
    for _ in range(1 + (depth < _DEEPEST_SECOND_PASS)):
        returned = visit([*counter, *state, *inputs[last:]])[first // 2 :]
        state = [union(*pair) for pair in zip(initial, returned)]
    return [*state, *returned[len(state) :]]


def _idle(graph: Graph) -> set[int]:
    """The nodes that only compute shapes and indexes. They are most of some graphs, and no float depends on them."""
    idle, needed = set[int](), {name for node in graph.nodes for name in node.reads[len(node.inputs) :]}
    for node in reversed(graph.nodes):
        is_whole = all(_integers(element_type(graph.types.get(name))) for name in node.reads + node.writes if name)
        if is_whole and needed.isdisjoint(node.outputs) and node.reads == node.inputs:
            idle.add(node.index)
        elif is_whole or node.op in _TAKE_INTEGERS:
            needed.update(node.inputs)
    return idle


def _gates(graph: Graph) -> dict[int, tuple[str, float]]:
    """By the last node of a decomposed GELU or SiLU: its input, and the least that it gives.

    Its two factors have their lowest and highest values at different inputs, which their intervals do not show.
    """
    view, found = graph.derived(RuntimeView), {}
    for region in graph.derived(find_regions):
        for index in region.members if region.kind in _LEAST_OF_REGION else ():
            node = graph.nodes[index]
            readers = view.readers(view.name(node.outputs[0]))
            if node.op == "Mul" and all(reader.index not in region.members for reader in readers):
                found[index] = region.input, _LEAST_OF_REGION[region.kind]
    return found
