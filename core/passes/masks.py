"""Clips an attention mask's *sentinel*, the huge negative fill value such as -3.4e38, to fit the low type.

Softmax gives a masked score exactly 0 either way, so this is exact for any row with an unmasked score. It is done only
where every use of the sentinel ends in a Softmax, and the bound leaves room for masks that are added together.

A fully masked row stays finite but may differ: in fp32 the sentinel absorbs the scores and attention is uniform, while
a smaller sentinel lets them through. So if real inputs have such a row, the mask is left as it is.

That does not apply if the mask replaces the scores (Where), or if bf16's sentinel still drowns them. The mask is also
left alone if real inputs show scores so large that the smaller sentinel would not hide them, or mask values other than
0 and 1 that would matter. A model input that multiplies the sentinel is otherwise assumed to hold 0 and 1.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np

from ..model import walk
from ..model.elements import narrow
from ..model.facts import SENTINEL, Extent, Facts
from ..model.graph import Graph, Node
from ..model.ranges import Ranges
from ..model.recipes import Clip
from ..proof import switch_ranges
from ..targets.op_table import LOOKUPS, MOVES, PRODUCTS, SHAPE_READERS
from ..text import format_number
from .contract import Context, Edit, Found, Pass, Proposal
from .repair import Repair, RepairError

_SHARE = 30000 / 65504  # The share of the low type's range for all masks on one score. The rest is for the score.
_MARGIN = 100  # exp(-100) is negligible beside 1.
_LEAST_FACTOR = 1 / 32  # A sentinel that is scaled down further may no longer mask.
_COMPARES = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_BEFORE_SOFTMAX = MOVES | {"Add", "Sub", "Mul", "Div", "Min", "Max", "ConstantOfShape"}
# Fused attention ops, each with the position of its additive mask input.
_ATTENTION_BIAS = {"Attention": 3, "com.microsoft.Attention": 5, "com.microsoft.MultiHeadAttention": 5}
_ATTENTION_BIAS |= {"com.microsoft.GroupQueryAttention": 10}


Span = tuple[float, float]  # The least and the greatest.


def _joined(*spans: Span) -> Span:
    return min(span[0] for span in spans), max(span[1] for span in spans)


def _total(*spans: Span) -> Span:
    return sum(span[0] for span in spans), sum(span[1] for span in spans)


def _product(first: Span, second: Span) -> Span:
    corners = [a * b for a in first for b in second]
    return min(corners), max(corners)


def masked_input(graph: Graph, node: Node) -> tuple[str, int] | None:
    """The fp32 input through which `node` may receive a mask, and the Softmax axis."""
    at = 0 if node.op == "Softmax" else _ATTENTION_BIAS.get(node.op, len(node.inputs))
    if at >= len(node.inputs) or not graph.is_fp32(node.inputs[at]):
        return None
    return node.inputs[at], walk.attribute(node.proto, "axis", -1)


def before_softmax(graph: Graph) -> frozenset[str]:
    """The scores, biases and masks that a Softmax takes, back to the layers that they come from."""
    found = set[str]()
    stack = [end[0] for node in graph.nodes if (end := masked_input(graph, node))]
    while stack:
        name = stack.pop()
        node = graph.producer.get(name)
        if name not in found and (name in graph.constants or (node and node.op in _BEFORE_SOFTMAX)):
            found.add(name)
            stack += filter(graph.is_fp32, node.inputs[: 1 if node.op == "Div" else None] if node else ())
    return frozenset(found)


def from_products(graph: Graph) -> frozenset[str]:
    """The values that depend on a MatMul, a Conv or an embedding table. A mask does not."""
    found: set[str] = set()
    for node in graph.nodes:
        table = node.op in LOOKUPS and node.inputs[0] in graph.constants and graph.is_fp32(node.outputs[0])
        if table or node.op in PRODUCTS or (not found.isdisjoint(node.reads) and any(map(graph.is_fp32, node.outputs))):
            found.update(name for name in node.outputs if node.op not in SHAPE_READERS or node.op == "CastLike")
    return frozenset(found)


@dataclass(frozen=True)
class _Carrier:
    """A value that contains sentinels."""

    sentinels: frozenset[str]
    span: Span  # The range of an element, in units of the sentinel. Two masks added together give (-2, 0).
    factor: float = 1.0  # The smallest factor that the sentinels have been multiplied by.
    beside: frozenset[str] = frozenset()  # Other values that Where, Concat or the like has merged with them.
    added: frozenset[str] = frozenset()  # Other values that have been added to them.


@dataclass
class _SentinelGroup:
    """Sentinels that flow into the same node, and so must be saturated together or not at all."""

    sentinels: set[str]
    nodes: list[Node] = field(default_factory=list)
    ends: list[tuple[Node, str, _Carrier]] = field(default_factory=list)
    depth: float = 1  # The most sentinels that are summed in one element.
    escapes: bool = False  # Something other than a Softmax depends on the sentinel's magnitude.


class _Tracer:
    """Follows every large constant forwards, in one pass over the graph."""

    def __init__(self, graph: Graph, facts: Facts, ranges: Ranges | None) -> None:
        self.graph, self.ranges, self.facts = graph, ranges, facts
        self.carriers: dict[str, _Carrier] = {}
        self.masks: dict[str, _SentinelGroup] = {}
        for name, extent in facts.extents.items():
            source = graph.producer.get(name)
            stored = name in graph.constants or (source is not None and source.op == "ConstantOfShape")
            two_valued = extent.levels and all(abs(level) in (0, extent.peak) for level in extent.levels)
            if stored and extent.peak > SENTINEL and extent.levels and two_valued:
                signs = [level / extent.peak for level in extent.levels]
                self.carriers[name] = _Carrier(frozenset([name]), (min(signs), max(signs)))
                self.masks[name] = _SentinelGroup({name}, [source] if source and source.op != "Constant" else [])
        for node in graph.nodes if self.carriers else ():
            self._visit(node)
        returned = {value.name for inner in walk.graphs(graph.proto.graph) for value in inner.output}
        for name in returned & self.carriers.keys():
            self._mask_of([self.carriers[name]]).escapes = True

    def _span(self, name: str) -> Span | None:
        """None for a value that is not plain arithmetic on inputs, booleans and constants."""
        ends = switch_ranges(self.graph, self.facts).ends.get(name)
        return ends if ends and math.isfinite(sum(ends)) else None

    def _mask_of(self, carriers: Iterable[_Carrier]) -> _SentinelGroup:
        first, *others = {
            id(mask): mask for one in carriers for mask in map(self.masks.__getitem__, one.sentinels)
        }.values()
        for other in others:
            first.sentinels |= other.sentinels
            first.nodes, first.ends = first.nodes + other.nodes, first.ends + other.ends
            first.depth, first.escapes = max(first.depth, other.depth), first.escapes or other.escapes
            self.masks.update(dict.fromkeys(other.sentinels, first))
        return first

    def _visit(self, node: Node) -> None:
        names = [name for at, name in enumerate(node.inputs) if at != SHAPE_READERS.get(node.op) and name]
        carried = [self.carriers[name] for name in names if name in self.carriers]
        if not carried:
            return
        mask, end = self._mask_of(carried), masked_input(self.graph, node)
        mask.nodes.append(node)
        if end and [end[0]] == [name for name in names if name in self.carriers]:
            mask.ends.append((node, end[0], carried[0]))
        elif result := self._carry(node, list(filter(self.graph.is_fp32, names)), carried):
            mask.depth = max(mask.depth, *map(abs, result.span))
            self.carriers.update((name, result) for name in node.outputs if self.graph.is_fp32(name))
        elif not self._only_asks_where(node, names, carried):
            mask.escapes = True

    def _carry(self, node: Node, names: list[str], carried: list[_Carrier]) -> _Carrier | None:
        """The sentinels in the node's output, or None if it does more than move, add, scale or select them."""
        if not self.graph.is_fp32(node.outputs[0]):
            return None
        spans = [self.carriers[name].span if name in self.carriers else (0.0, 0.0) for name in names]
        others = frozenset(name for name in names if name not in self.carriers)
        merged = _Carrier(
            frozenset().union(*(one.sentinels for one in carried)),
            _joined(*spans),
            min(one.factor for one in carried),
            frozenset().union(*(one.beside for one in carried)),
            frozenset().union(*(one.added for one in carried)),
        )
        if node.op in ("Add", "Sum", "Sub", "Neg"):
            spans[-1] = _product(spans[-1], (-1, -1)) if node.op in ("Sub", "Neg") else spans[-1]
            return replace(merged, span=_total(*spans), added=merged.added | others)
        if node.op in ("Max", "Min"):
            pick = max if node.op == "Max" else min
            lows, highs = zip(*spans)
            return replace(merged, span=(pick(lows), pick(highs)), beside=merged.beside | others)
        if node.op in MOVES or (
            node.op.startswith("Scatter") and walk.attribute(node.proto, "reduction", b"none") == b"none"
        ):
            span = _joined(merged.span, (0, 0)) if node.op in ("Trilu", "Pad") else merged.span
            return replace(merged, span=span, beside=merged.beside | others)
        if node.op in ("Mul", "Div") and len(others) == len(carried) == 1:
            return self._scaled(node, merged, carried[0].span, next(iter(others)))
        return None

    def _scaled(self, node: Node, carrier: _Carrier, span: Span, other: str) -> _Carrier | None:
        """Sentinels multiplied or divided by a constant, or multiplied by a value that is 0 or 1."""
        factor = self._span(other)
        if factor is None or (
            node.op == "Div" and (other != node.inputs[1] or factor[0] != factor[1] or not factor[0])
        ):
            return None
        factor = (1 / factor[0], 1 / factor[0]) if node.op == "Div" else factor
        least = abs(factor[0]) if factor[0] == factor[1] else 1.0
        if self.ranges and other not in self.graph.constants:
            if self.ranges.peaks.get(other, 0) > max(map(abs, factor)):
                return None
            least = self.ranges.least.get(other, least)
        if carrier.factor * least < _LEAST_FACTOR or max(map(abs, factor)) > 1:
            return None
        return replace(carrier, span=_product(span, factor), factor=carrier.factor * least)

    def _only_asks_where(self, node: Node, names: list[str], carried: list[_Carrier]) -> bool:
        """Whether `node` only tests for zero or for the sentinel itself, which saturation does not affect."""
        if node.op == "Cast":
            return self.graph.types.get(node.outputs[0]) == "tensor(bool)"
        plain = all(max(map(abs, one.span)) == one.factor == 1 and not one.added for one in carried)
        zeros = all(name in self.carriers or self._span(name) == (0, 0) for name in names)
        return node.op in _COMPARES and zeros and (plain or len(carried) == 1)


def masked_scores(graph: Graph, facts: Facts) -> frozenset[str]:
    """The values that carry a sentinel to a Softmax. They are huge on purpose."""
    tracer = _Tracer(graph, facts, None)
    return frozenset(name for name, one in tracer.carriers.items() if any(tracer.masks[s].ends for s in one.sentinels))


def _find(context: Context) -> Found:
    graph, facts, ranges, low = context.graph, context.facts, context.real_ranges, context.low
    proposals, declined = [], dict[str, str]()
    for mask in {id(mask): mask for mask in _Tracer(graph, facts, ranges).masks.values()}.values():
        sizes = {facts.extents[name].peak for name in mask.sentinels}
        bound = float(narrow(np.array(low.limit * _SHARE / math.ceil(mask.depth)), low.code))
        masks_scores = all(
            one.span[0] < 0 == one.span[1] and (one.added or one.beside or node.op != "Softmax")
            for node, _, one in mask.ends
        )
        compares = any(node.op in _COMPARES for node in mask.nodes)
        if mask.escapes or not mask.ends or not masks_scores or max(sizes) <= bound or (compares and len(sizes) > 1):
            continue
        objections = [_objection(graph, facts, ranges, end, bound, sizes) for end in mask.ends] if ranges else []
        if objection := next(filter(None, objections), None):
            declined |= {node.id: objection for node, _, _ in mask.ends}
            continue
        first = min(mask.sentinels)
        reason = (
            f"The mask's sentinel '{first}' is saturated from {format_number(max(sizes))} to {format_number(bound)}, "
            f"which {low.name} holds. Softmax still gives a masked score 0, and a wholly masked row stays finite, "
            "though it may differ."
        )
        nodes = tuple(node.id for node in sorted(mask.nodes, key=lambda node: node.index))
        proposals.append(Proposal(Repair(PASS.kind, nodes, reason, tuple(sorted(mask.sentinels)), bound)))
    return Found(proposals, unfit_constants=declined)


def _objection(
    graph: Graph, facts: Facts, ranges: Ranges, end: tuple[Node, str, _Carrier], bound: float, sizes: set[float]
) -> str | None:
    """Why the measured ranges rule out saturating the mask of one Softmax, if they do."""
    node, name, carrier = end

    def peak(names: Iterable[str]) -> float:
        return sum(facts.extents[one].peak if one in graph.constants else ranges.peaks.get(one, 0) for one in names)

    if name not in ranges.lowest_row_max:
        return f"The ranges do not show whether a row of '{name}' is wholly masked." if name in ranges.peaks else None
    masked, row = min(bound, *sizes) * carrier.factor, ranges.lowest_row_max[name]
    if row > -masked:
        if row - (peak(carrier.added) - masked) > _MARGIN and peak(carrier.beside) < masked:
            return None
        return f"The scores in '{name}' are so large that a saturated mask would not hide them."
    # A fully masked row is unchanged if the mask replaces its scores, or the saturated sentinel absorbs them even in
    # fp32.
    added = peak(carrier.added) if node.op == "Softmax" else SENTINEL
    if len(sizes) == 1 and added < masked / 2**25 and peak(carrier.beside) < masked / 2:
        return None
    return f"On these inputs a row of '{name}' is wholly masked, and a saturated mask would change its result."


def _apply(graph: Graph, repairs: tuple[Repair, ...]) -> Edit:
    bounds = {name: repair.bound or 0.0 for repair in repairs for name in repair.constants}
    model, left = walk.copy_of(graph.proto), dict(bounds)
    for name, tensor in walk.tensors(model.graph):
        if tensor.data_type == tensor.FLOAT and left.get(name, 0) > 0:
            graph.weights.store(tensor, Clip(graph.weights.recipe(tensor), left.pop(name)))
    if left:
        raise RepairError(f"'{min(left)}' is not an fp32 constant, or has no bound above 0")
    return Edit(
        model,
        bounded=[node for repair in repairs for node in repair.nodes],
        facts_after=lambda facts: _facts_after(facts, bounds),
        ranges_after=lambda ranges: reduce(partial(_ranges_after, graph), repairs, ranges),
    )


def _facts_after(facts: Facts, bounds: dict[str, float]) -> Facts:
    extents = dict(facts.extents)
    for name, bound in bounds.items():
        old = extents[name]
        ends = (end if math.isinf(end) else min(max(end, -bound), bound) for end in (old.lowest, old.highest))
        extents[name] = Extent(min(old.peak, bound), min(old.least, bound), old.levels, *ends)
    return replace(facts, extents=extents)


def _ranges_after(graph: Graph, ranges: Ranges, repair: Repair) -> Ranges:
    """The ranges after saturation. The bound leaves a margin, so it can serve as the peak of each masked value."""
    bound = repair.bound or math.inf
    nodes = [graph.nodes[graph.index_of[node]] for node in repair.nodes]
    carriers = {name for node in nodes if not masked_input(graph, node) for name in node.outputs}
    return ranges.model_copy(
        update={
            "peaks": ranges.peaks | {name: min(ranges.peaks[name], bound) for name in carriers & ranges.peaks.keys()},
            "least": {name: least for name, least in ranges.least.items() if name not in carriers},
            "lowest_row_max": {
                name: row for name, row in ranges.lowest_row_max.items() if name not in carriers or row > -SENTINEL
            },
        }
    )


PASS = Pass("saturate_mask", _find, _apply)
