"""Chooses the exponents that bring the measured values into the low type's range."""

import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

from ...model.facts import Facts
from ...model.graph import Graph
from ...model.ranges import Ranges
from ...proof import proved_ranges
from ...regions import find_regions
from ...regions.view import RuntimeView
from ...targets.lowtype import HEADROOM, LowType
from ...targets.op_table import MOVES, PRODUCTS
from ...text import format_count, format_number
from .. import masks
from ..contract import Context, Proposal
from ..repair import Repair, scale_text
from .headroom import HeadroomTaker, lack_headroom
from .laws import EPSILONS, ends
from .scale_check import AMPLE_QUIET, AMPLE_QUIET_IF_FLUSHED, ScaleCheck
from .scaling import constant_exponents
from .stretches import Links, ScaleEquations
from .system import Form

_HEADROOMS = (2 * HEADROOM, HEADROOM)  # The second is used if the first would make small values or weights underflow.
_MUL_FROM = 7  # The first opset whose Mul broadcasts a scalar by itself.
_KEEP_A_SQUARE = MOVES | {"Add", "Sum", "Sqrt", "ReduceSum", "ReduceMean", "Reciprocal", "Div", "Max", "Clip"}


def out_of_range(graph: Graph, facts: Facts, ranges: Ranges, low: LowType, *, tiny: bool) -> list[str]:
    """The values that a rescaling should bring into range: those that are too large, and with `tiny`, too small."""
    peaks = ranges.peaks.items()
    unfit = [name for name, peak in peaks if peak * HEADROOM > low.limit or (tiny and 0 < peak < low.smallest)]
    return _worth_scaling(graph, facts, unfit)


def _worth_scaling(graph: Graph, facts: Facts, unfit: list[str]) -> list[str]:
    squares = graph.derived(_squares) if unfit else frozenset()
    if not (unfit := [name for name in unfit if name not in squares and graph.is_fp32(name)]):
        return []
    exempt = (region.may_overflow for region in graph.derived(find_regions))
    harmless = graph.derived(_in_fp32).union(
        masks.masked_scores(graph, facts), graph.derived(RuntimeView).constant, *exempt
    )
    return [name for name in unfit if name not in harmless]


def _in_fp32(graph: Graph) -> frozenset[str]:
    """The squares and the norms' statistics, which are never stored in the low type."""
    regions = graph.derived(find_regions)
    statistics = {name for region in regions for index in region.statistics for name in graph.nodes[index].outputs}
    return graph.derived(_squares) | (statistics - {region.normalised for region in regions})


def find_rescales(context: Context, ranges: Ranges, *, tiny: bool) -> tuple[list[Proposal], dict[str, str]]:
    """The repairs, which share no node, and for values that remain out of range, a clause that says why.

    Without `tiny`, nothing is scaled up.
    """
    graph, facts, low = context.graph, context.facts, context.low
    proved, least_scale = proved_ranges(graph, facts), low.floor if context.target.keeps_subnormals else low.smallest
    check = ScaleCheck(graph, facts, ranges, low, graph.derived(_in_fp32), least_scale)
    unfit = out_of_range(graph, facts, ranges, low, tiny=tiny)
    unfit = [name for name in unfit if ranges.peaks[name] < 1 or not proved.fits(name, low)]
    thin = _worth_scaling(graph, facts, lack_headroom(ranges.peaks, proved, check))
    if not unfit and not thin:
        return [], {}
    equations = ScaleEquations(graph, masks.masked_scores(graph, facts))
    quiet = AMPLE_QUIET if context.target.keeps_subnormals else AMPLE_QUIET_IF_FLUSHED
    taker = HeadroomTaker(equations, replace(check, least_scale=low.smallest, quiet=quiet), proved, thin)
    finder = _ExponentSolver(equations, check, unfit, taker)
    found = finder.rescales(frozenset())
    left = set(unfit).difference(*(rescale.fixes for rescale in found))
    # An added Mul and its Casts pay off only if they let a MatMul, a Conv or the like go low.
    freed = set().union(*finder.equations.alike(name for name in unfit if name in left and _is_heavy(graph, name)))
    if freed and graph.opsets.get("", 0) >= _MUL_FROM:
        wider = finder.rescales(freed)
        taken = {node for rescale in wider for node in rescale.repair.nodes}
        found = wider + [rescale for rescale in found if taken.isdisjoint(rescale.repair.nodes)]
    fixed = {name for rescale in found for name in rescale.fixes}
    return found, {name: clause for name, clause in finder.objections.items() if name not in fixed}


def _is_heavy(graph: Graph, name: str) -> bool:
    return any(node and node.op in PRODUCTS for node in (graph.producer.get(name), *graph.readers.get(name, ())))


def _squares(graph: Graph) -> frozenset[str]:
    """Squares, with their sums and roots, that no MatMul or Conv touches. They are cheap to leave in fp32."""
    found: set[str] = set()
    for node in graph.nodes:
        data = [name for name in node.inputs if graph.is_fp32(name) and name not in graph.constants]
        squares = node.op in ("Pow", "ReduceSumSquare") or (node.op == "Mul" and len(set(node.inputs)) == 1)
        if squares or (node.op in _KEEP_A_SQUARE and data and found.issuperset(data)):
            found.update(name for name in node.outputs if not _is_heavy(graph, name))
    return frozenset(found)


class _ExponentSolver:
    def __init__(self, equations: ScaleEquations, check: ScaleCheck, unfit: list[str], taker: HeadroomTaker) -> None:
        self.equations, self.check, self.unfit, self.taker = equations, check, unfit, taker
        self.graph, self.peaks, self.low = equations.graph, check.ranges.peaks, check.low
        self.objections: dict[str, str] = {}

    def rescales(self, freed: Set[str]) -> list[Proposal]:
        """Stretches that share a weight form one repair, since their scalings of that weight may cancel.

        Those that only gain headroom all form one.
        """
        graph, exponents = self.graph, self._exponents(freed)
        scaled = {*exponents}
        carriers = [graph.nodes[index] for index in self.equations.carriers(scaled)]
        links = [scaled.intersection(ends(node)) for node in carriers]
        shared = {name for node in carriers for name in node.inputs}
        for weight in filter(self.equations.is_shared, shared & graph.constants.keys()):
            links.append({name for node in graph.readers[weight] for name in ends(node) if name in scaled})
        found, unfit, spare = [], set(self.unfit), list[set[str]]()
        place = {name: at for at, name in enumerate((*graph.inputs, *graph.producer))}
        for values in Links(links).around(name for name in (*self.unfit, *self.taker.names) if name in scaled):
            own = {name: exponents[name] for name in sorted(values, key=place.__getitem__)}
            nodes, fixes = (
                self.equations.carriers(values),
                [name for name in own if name in unfit and self._fits(name, own)],
            )
            if objection := self.check.to_weights(nodes, own):
                self.objections |= dict.fromkeys(fixes, objection)
            elif fixes:
                found.append(self._described(nodes, own, fixes))
            elif self.equations.pinned.isdisjoint(own) and unfit.isdisjoint(own):
                spare.append(values)
        if spare:
            own = {name: exponents[name] for name in sorted(set().union(*spare), key=place.__getitem__)}
            found.append(self._for_headroom(own, len(spare)))
        return found

    def _fits(self, name: str, exponents: Mapping[str, int]) -> bool:
        return self.low.smallest <= self.peaks[name] * 2.0 ** exponents.get(name, 0) <= self.low.limit / HEADROOM

    def _exponents(self, freed: Set[str]) -> dict[str, int]:
        system, exponents, tried = self.equations.solved(freed), dict[str, int](), dict[object, str | None]()
        for name in self.unfit:
            is_large, form = self.peaks[name] > 1, system.form(name)
            for free in sorted(form, key=system.reach):
                if self._fits(name, exponents):
                    break
                if (key := (free, form[free], is_large)) not in tried:
                    stretch = {other: times / form[free] for other, times in system.dependants(free).items()}
                    tried[key] = self._move(stretch, exponents, is_large)
                if objection := tried[key]:
                    self.objections[name] = objection
        self.taker.deepen(system, exponents)
        return {name: exponent for name, exponent in exponents.items() if exponent}

    def _move(self, stretch: Form, exponents: dict[str, int], is_large: bool) -> str | None:
        """Adds the stretch's exponents to `exponents`, or returns the objection."""
        stretch = {name: times for name, times in stretch.items() if name not in self.graph.constants}
        objection, allowed, carriers = None, list[dict[str, int]](), self.equations.carriers(stretch)
        for shift in self._shifts(stretch, exponents, is_large):
            moved = {name: exponents.get(name, 0) + int(times * shift) for name, times in stretch.items()}
            if not (objection := self.check.to_values(moved)):
                allowed.append(moved)
        if not allowed:
            return objection
        # An objection to the weights is not final here, since another stretch may yet cancel their scale.
        exponents |= next((one for one in allowed if not self.check.to_weights(carriers, exponents | one)), allowed[0])
        return None

    def _shifts(self, stretch: Form, exponents: Mapping[str, int], is_large: bool) -> Iterator[int]:
        """Exponents to try.

        Large values are scaled down just enough to fit. A stretch of only tiny ones goes up to about 1.
        """
        peers = (name for name, times in stretch.items() if times == 1 and name not in self.check.in_fp32)
        top = max(self.peaks.get(name, 0) * 2.0 ** exponents.get(name, 0) for name in peers)
        step = math.lcm(*(times.denominator for times in stretch.values()))  # A square root needs an even exponent.
        if is_large:
            yield from (math.floor(math.log2(self.low.limit / room / top) / step) * step for room in _HEADROOMS)
        elif top < math.sqrt(self.low.smallest):
            yield math.floor(-math.log2(top) / step) * step

    def _described(self, indexes: list[int], exponents: dict[str, int], fixes: list[str]) -> Proposal:
        worst = max(fixes, key=self.peaks.__getitem__)
        (stretch,) = self.equations.alike([worst])
        nodes = map(self.graph.nodes.__getitem__, indexes)
        sums = sum(node.op in ("Add", "Sum") and stretch.issuperset(node.inputs) for node in nodes)
        subject = "The residual stream" if sums > 1 else f"'{worst}'"
        size = "reaches" if exponents[worst] < 0 else "is at most"
        cause = f"{subject} {size} {format_number(self.peaks[worst])}, so it runs at {scale_text(exponents[worst])}."
        return self._proposal(cause, exponents, fixes)

    def _for_headroom(self, exponents: dict[str, int], stretches: int) -> Proposal:
        gained = [name for name in self.taker.names if exponents.get(name, 0) < 0 and self._fits(name, exponents)]
        worst = max(gained or exponents, key=lambda name: self.peaks.get(name, 0))
        cause = f"For headroom, '{worst}', which reaches {format_number(self.peaks.get(worst))},"
        cause += f" runs at {scale_text(exponents[worst])}"
        cause += f", and {format_count(stretches - 1, 'other section')} at a scale too." if stretches > 1 else "."
        return self._proposal(cause, exponents, gained)

    def _proposal(self, cause: str, exponents: dict[str, int], fixes: list[str]) -> Proposal:
        equations, weights, epsilons = self.equations, dict[str, None](), list[str]()
        nodes = [self.graph.nodes[index] for index in equations.carriers(exponents)]
        for node in nodes:
            scaled = constant_exponents(self.graph, node, equations.laws[node.index], exponents)
            names = [ends(node)[slot] for slot, exponent in scaled.items() if exponent]
            if node.index in equations.statistics:
                epsilons += names
            else:
                weights |= dict.fromkeys(names)
        fused = sum(node.op in EPSILONS and node.inputs[0] in exponents for node in nodes)
        counts = {"weight": len(weights), "norm epsilon": len(epsilons) + fused}
        changed = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
        muls = len(equations.pinned.intersection(exponents))
        added = f"{muls:,} Muls are added" if muls > 1 else "one Mul is added" if muls else "no node is added"
        reason = f"{cause} That is exact: the scale goes into {changed or 'no weight'}, and {added}."
        ids, constants = tuple(node.id for node in nodes), tuple(weights | dict.fromkeys(epsilons))
        repair = Repair("rescale", ids, reason, constants, None, tuple(exponents.items()))
        return Proposal(repair, tuple(fixes), muls > 0)
