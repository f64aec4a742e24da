"""Which nodes get int8 or int4 weights, why the others do not, and how each matrix is then stored.

A tied table is stored once, also where the source holds it twice. The smallest matrices, up to 0.5% of the bytes, and
those that a guard needs exact stay in floats unless an override asks. The blocks and the rounding are part of the
plan's format, so they must not change.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..model.quantising import Scheme
from ..model.weight_matrices import SHORTEST_BLOCK, VIEWS, Content, Matrix, content_of, weight_matrices
from ..targets.lowtype import BITS, BYTES, LOW_TYPES, IntType, Precision, is_integer
from .casts.assignment import Assignment
from .options import Options
from .overrides import Override
from .rules import Rules
from .storage import SPARED

# A guard with one of these codes needs the node's weights exact. The others object only to a low compute type.
_NEEDS_EXACT_WEIGHTS = ("lost_precision", "shape_arithmetic", "integer_range", "constant_overflow", "repair")
# Blocks of 64 save 5 to 10% of the bytes, and give a third to a half more KL divergence. Each block's scale is in the
# compute type: onnxruntime's CPU kernel gives zeros for scales that a Cast widens, unless the session folds that Cast.
_BLOCK = 32
PART_BYTES = 150  # The name and the shape of one tensor of a quantised matrix, and its share of its node.


class IntegerRules:
    """What overrides cannot change. Get it through `Rules.derived`."""

    def __init__(self, rules: Rules) -> None:
        graph, found = rules.graph, rules.graph.derived(weight_matrices)
        self.refusals = {index: why for index, why in found.items() if isinstance(why, str)}  # Each is a clause.
        self.matrices = {index: one for index, one in found.items() if isinstance(one, Matrix)}
        readers = defaultdict[Hashable, list[int]](list)
        for index, matrix in self.matrices.items():
            readers[content_of(graph, matrix, rules.source).key].append(index)
        self.tied: list[tuple[int, ...]] = []  # The nodes that read one matrix, and so have one type.
        for nodes in readers.values():
            if why := next(filter(None, (self._obstacle(rules, index) for index in nodes)), None):
                self.refusals |= dict.fromkeys(nodes, why)
            else:
                self.tied.append(tuple(nodes))
        self.spared = self._spared(rules)  # Those that only an override quantises, each with a clause.
        self.has_default = any(nodes[0] not in self.spared for nodes in self.tied)

    def _obstacle(self, rules: Rules, index: int) -> str | None:
        graph, matrix = rules.graph, self.matrices[index]
        extent = rules.facts.extents[matrix.name]
        if not math.isfinite(extent.highest - extent.lowest):
            return "its weight holds NaN or Inf"
        values = [matrix.name]
        for name in values:
            if name in graph.outputs:
                return "its weight is also an output"
            for node in graph.readers.get(name, ()):
                if node.op in VIEWS:
                    values += node.outputs
                elif node.index not in self.matrices or node.reads.count(name) > 1:
                    return f"{rules.mention(node.index)} needs the same weight in floats"
        return None

    def _spared(self, rules: Rules) -> dict[int, str]:
        sizes = {nodes: self.matrices[nodes[0]].rows * self.matrices[nodes[0]].terms for nodes in self.tied}
        ascending = sorted(sizes.values())
        most = SPARED * sum(ascending)
        least = next((size for size, total in zip(ascending, accumulate(ascending)) if total > most), 0)
        found = dict[int, str]()
        for nodes, size in sizes.items():
            guards = filter(None, map(rules.constraints.nodes.get, nodes))
            if guard := next((one for one in guards if one.code in _NEEDS_EXACT_WEIGHTS), None):
                found |= dict.fromkeys(nodes, f"a guard needs them exact. {guard.reason.removesuffix('.')}")
            elif size < least:
                found |= dict.fromkeys(nodes, "they are among the model's smallest, so they would save little")
        return found


class WeightChoice(NamedTuple):
    types: dict[int, IntType]
    reasons: dict[int, str]  # For each node with a weight matrix: why that has its type.
    free: tuple[tuple[int, ...], ...] = ()  # Those of `IntegerRules.tied` that a search may change.


def choose_weights(rules: Rules, options: Options) -> WeightChoice:
    chosen = rules.winners(options.overrides, of_weights=True)
    if not chosen and not is_integer(options.weights):
        return WeightChoice({}, {})
    own, colours = rules.derived(IntegerRules), rules.winners(options.overrides)
    default = options.weights if is_integer(options.weights) else None
    types, free = dict[int, IntType](), []
    reasons = {index: _in_floats(why) for index, why in own.refusals.items() if default or index in chosen}
    for nodes in own.tied:
        users = [one for index in nodes if (one := chosen.get(index)) and not one.tuned]
        tuned = [one for index in nodes if (one := chosen.get(index)) and default]
        keeping = [one for index in nodes if (one := colours.get(index)) and _keeps_floats(rules, one)]
        wanted, reason = default, "It is the narrowest type that the plan allows." * bool(default)
        if keeping and not users:
            wanted, reason = None, _in_floats(f"the override '{keeping[0].selector}' says never") * bool(default)
        elif nodes[0] in own.spared and not users:
            wanted, reason = None, _in_floats(own.spared[nodes[0]]) * bool(default)
        elif users or tuned:
            widest = max(users or tuned, key=lambda one: BITS[one.weights] if is_integer(one.weights) else math.inf)
            wanted, reason = widest.weights if is_integer(widest.weights) else None, widest.reason
        if default and not (users or keeping or nodes[0] in own.spared):
            free.append(nodes)
        types |= dict.fromkeys(nodes, wanted) if wanted else {}
        reasons |= dict.fromkeys(nodes, reason) if reason else {}
    return WeightChoice(types, reasons, tuple(free))


def _keeps_floats(rules: Rules, override: Override) -> bool:
    """Where every node computes in fp32, a user's `never` can only be about the weights."""
    return override.keep_weights or (
        override.colour == "never" and not override.tuned and not rules.target.computes_low
    )


def _in_floats(why: str) -> str:
    return f"Its weights are not quantised: {why}."


def weight_refusal(rules: Rules, index: int) -> str | None:
    """Why no override can give the node integer weights, or None if one can."""
    if rules.target.accuracy_level is None:
        return f"{rules.target.label} has no kernels for integer weights."
    if index not in rules.graph.derived(weight_matrices):
        return "It has no fp32 weight matrix of over 1 kB."
    why = rules.derived(IntegerRules).refusals.get(index)
    return why and _in_floats(why)


class Stored(NamedTuple):
    """How one node's matrix is written."""

    matrix: Matrix
    content: Content
    scheme: Scheme
    precision: Precision  # Of its scales.

    def parts(self) -> Iterator[tuple[str, Hashable, int]]:
        """For each tensor: its field of `QuantisedMatrix`, a key that is equal for equal tensors, and its bytes."""
        for part, shape in self.scheme.shapes(self.matrix.rows, self.matrix.terms).items():
            key, size = (self.content.key, self.scheme, part), math.prod(shape)
            if part == "scales":
                yield part, (key, self.content.factor, self.precision), size * BYTES[self.precision]
            else:
                yield part, key, size

    @property
    def saving(self) -> int:
        """The bytes that it has less than floats of its compute type."""
        floats = self.matrix.rows * self.matrix.terms * BYTES[self.precision]
        return floats - sum(size for _, _, size in self.parts())


def _scheme_for(dtype: IntType, terms: int, has_table: bool, least_scale: float = 0.0) -> Scheme:
    """Only a table has zero points: before August 2026, CUDA's lookup took 0 for their default.

    In a product they would cut the KL divergence of int4 by 7%, but slow the CPU's kernel by a tenth.
    Two 4-bit zero points share a byte, and the lookup kernels disagree on a row with an odd number. No table has one.
    """
    bits = BITS[dtype]
    block = SHORTEST_BLOCK if terms % (_BLOCK * (2 if has_table and bits == 4 else 1)) else _BLOCK
    return Scheme(bits, block, has_table, least_scale)


def stored_matrices(rules: Rules, written: Assignment) -> Mapping[int, Stored]:
    """`written` is for the graph that is exported."""
    graph, readers, found = written.wiring.graph, defaultdict[Hashable, list[tuple[int, Content]]](list), {}
    for index, matrix in written.matrices.items():
        content = content_of(graph, matrix, rules.source)
        readers[content.key, written.integers[index]].append((index, content))
    for tied in readers.values():
        flushed = (content for index, content in tied if written.is_low(index) and not rules.target.keeps_subnormals)
        least = max((LOW_TYPES["fp16"].smallest / abs(content.factor) for content in flushed), default=0.0)
        has_table = any(written.matrices[index].is_table for index, _ in tied)
        for index, content in tied:
            scheme = _scheme_for(written.integers[index], written.matrices[index].terms, has_table, least)
            found[index] = Stored(written.matrices[index], content, scheme, written.type_of(index))
    return found


def traffic_saved(layers: Iterable[Stored]) -> int:
    """The bytes that a run reads less than with float weights. A lookup reads too few rows to count."""
    return sum(layer.saving for layer in layers if not layer.matrix.is_table)


def stored_size(rules: Rules, assignment: Assignment, tied: Sequence[int], dtype: IntType | None) -> int:
    """The bytes that these readers of one matrix need in that type, or else in the low type."""
    matrices = [rules.derived(IntegerRules).matrices[index] for index in tied]
    first = matrices[0]
    if dtype is None:
        return len({one.name for one in matrices}) * first.rows * first.terms * BYTES[rules.low.name]
    scheme = _scheme_for(dtype, first.terms, any(one.is_table for one in matrices))
    layer = Stored(first, content_of(rules.graph, first, rules.source), scheme, assignment.type_of(tied[0]))
    return sum(size + PART_BYTES for _, _, size in layer.parts())
