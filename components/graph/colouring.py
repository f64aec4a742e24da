"""The ways to colour a graph. Each gives a legend, a shade for each node, and where its figures came from."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import core
from core import internal

from .. import palette
from ..palette import HEAT, PALE, Shade
from ..text import number, origin
from ..work import edits
from ..work.bench import Bench
from ..work.jobs import mixed
from ..work.wording import weights_apart

ADDED = Shade("added", "#f3e8ff")
MISSED = Shade("not fused", palette.RED, always=False)
_FUSED = (palette.BLUE, palette.GREEN, palette.SKY, palette.MINT, palette.PINK, palette.SAND, palette.GREY)
_UNDECIDED = Shade("nothing to decide", PALE, always=False)


@dataclass(frozen=True)
class Colouring:
    legend: tuple[Shade, ...]  # The last is for nodes that `shades` leaves out.
    shades: Mapping[str, int]
    source: str
    needs: str | None = None  # The job that would measure it, if the current plan has no such measurement.
    of_plan: bool = True  # Else the plan's overrides and rescalings are not marked.


def _bin(value: float, thresholds: Iterable[float]) -> int:
    """The first of the descending thresholds that the value reaches; NaN counts as the worst."""
    return sum(value < threshold for threshold in thresholds)


def _unmeasured(bench: Bench, needs: str, why: str) -> Colouring:
    """Figures of another plan are never drawn on this one."""
    return Colouring((Shade("no figure", PALE),), {}, "Measuring…" if bench.jobs.awaits(needs) else why, needs)


def intent(bench: Bench) -> Colouring:
    """A `follow` node also shows the precision that it ended in."""
    plan = bench.plan
    legend = (
        Shade("always", palette.BLUE),
        Shade(f"follow → {'/'.join(plan.low_types)}", palette.SKY),
        Shade("follow → fp32", palette.SAND),
        Shade("never", palette.ORANGE),
        _UNDECIDED,
    )
    shades = {
        key: {"always": 0, "never": 3}.get(decision.colour, 1 if decision.is_low else 2)
        for key, decision in plan.nodes.items()
    }
    return Colouring(legend, shades, "")


def precision(bench: Bench) -> Colouring:
    """A node whose weights are stored narrower than it computes has the shade of its weights."""
    plan = bench.plan
    apart = {label: decision.weights for decision in plan.nodes.values() if (label := weights_apart(decision))}
    legend = (
        *(
            Shade(label, palette.of_weights(apart[label]))
            for label in sorted(apart, key=lambda one: ("int" not in one, one))
        ),
        *(Shade(name, palette.of_precision(name, plan.dtype), plan.computes_low) for name in plan.low_types),
        Shade("fp32", palette.ORANGE),
        _UNDECIDED,
    )
    places = {shade.label: at for at, shade in enumerate(legend)}
    shades = {key: places[weights_apart(decision) or decision.precision] for key, decision in plan.nodes.items()}
    return Colouring(legend, shades, "")


def fusion_shades(found: core.Fusions) -> dict[str, Shade]:
    """One for each kind that is fused, attention first."""
    kinds = sorted({one.kind for one in found.made}, key=lambda kind: (kind != "attention", kind))
    return {kind: Shade(kind, fill) for kind, fill in zip(kinds, itertools.cycle(_FUSED))}


def fusion(bench: Bench) -> Colouring:
    found = bench.fusions
    by_kind = fusion_shades(found)
    legend = (*by_kind.values(), MISSED, Shade("in no fusion", PALE))
    shades = {key: len(by_kind) for one in found.missed for key in one.nodes}
    shades |= {key: legend.index(by_kind[one.kind]) for one in found.made for key in one.nodes}
    return Colouring(legend, shades, "" if bench.plan.fuse else "Fuse is off. This is what it would do")


def cause_shades(found: core.Blame) -> list[Shade]:
    """One for each cause. They go by rank, so that no cause is darker than one that is listed above it."""
    broken = sum(suspect.kind != "rounding" for suspect in found.urgent)
    shades = [Shade("breaks the output", HEAT[0])] * broken
    for fill, most in zip(HEAT[1:], (1, 2, 7, len(found.nodes))):
        first, last = len(shades) + 1, min(len(shades) + most, len(found.nodes))
        shades += [Shade(f"cause {first}" if first == last else f"#{first}–{last}", fill)] * (last - first + 1)
    return shades


def blame(bench: Bench) -> Colouring:
    if (found := bench.results.current_blame()) is None:
        return _unmeasured(bench, "blame", "The last ranking is stale" if bench.results.blame else "Not measured yet")
    low = {key for key, decision in bench.plan.nodes.items() if decision.weights != "fp32"}
    ranked = cause_shades(found)
    legend = (*dict.fromkeys(ranked), Shade("fp32 or not blamed", PALE))
    shades = {
        key: legend.index(shade)
        for suspect, shade in reversed(list(zip(found.nodes, ranked)))
        for key in low.intersection((suspect.id, *suspect.members))
    }
    return Colouring(legend, shades, origin(found.comparison).replace("emulated", "Emulated", 1))


def peak_of(ranges: core.Ranges, node: core.Node) -> float | None:
    """The largest activation that the node reads or writes."""
    return max(
        (peak for name in (*node.inputs, *node.outputs) if (peak := ranges.peak(name)) is not None), default=None
    )


def ceilings_of(plan: core.Plan) -> dict[str, float]:
    """For each value that carries a mask's sentinel, the magnitude that a repair saturates the sentinel at."""
    masks = [(repair, repair.bound) for repair in plan.repairs if repair.bound]
    by_node = {node: bound for repair, bound in masks for node in repair.nodes}
    found = {name: by_node[node.id] for node in plan.graph_nodes if node.id in by_node for name in node.outputs}
    return found | {name: bound for repair, bound in masks for name in repair.constants}


def _exponents(plan: core.Plan) -> dict[str, dict[str, int]]:
    """For each node that a rescaling passes through, that rescaling's exponents."""
    rescales = ((repair.nodes, dict(repair.exponents)) for repair in plan.repairs if repair.exponents)
    return {node: exponents for nodes, exponents in rescales for node in nodes}


def scales_of(plan: core.Plan) -> dict[str, float]:
    """For each such node, the scale of its result, or of its input where the scale leaves."""
    by_node, found = _exponents(plan), {}
    for node in plan.graph_nodes if by_node else ():
        exponents = by_node.get(node.id, {})
        if exponent := next(filter(None, map(exponents.get, (*node.outputs, *node.inputs))), None):
            found[node.id] = 2.0**exponent
    return found


def headroom(bench: Bench) -> Colouring:
    """What is proved needs no run, so it shows at once."""
    plan, ranges = bench.plan, bench.inputs.ranges
    measured = (f"exceeds {plan.dtype}", f"< {internal.THIN}× spare", f"< {internal.AMPLE_HEADROOM}×", "more")
    legend = (
        *map(Shade, measured, (*HEAT[:3], HEAT[4])),
        Shade("vanishes", palette.BLUE, always=False),
        Shade("proved to fit", palette.MINT),
        Shade("no figure", PALE, always=False),
    )
    shades, rooms, rescaled = {}, plan.headroom(ranges), _exponents(plan)
    for node in plan.graph_nodes:
        if (room := rooms.get(node.id)) is None or room.status == "unknown":
            continue
        written = ranges.peak(node.outputs[0]) if ranges and node.outputs else None
        written = written and written * 2.0 ** rescaled.get(node.id, {}).get(node.outputs[0], 0)
        times = room.times or math.inf
        if written and written < plan.smallest and times >= 1:
            shades[node.id] = 4
        elif room.status == "proved":
            shades[node.id] = 5
        else:
            shades[node.id] = sum(times >= least for least in (1, internal.THIN, internal.AMPLE_HEADROOM))
    if ranges is None:
        rest = "measuring the rest…" if bench.jobs.awaits("ranges") else "the rest is not measured yet"
        return Colouring(legend, shades, f"Proved from the weights; {rest}", "ranges")
    inputs = bench.inputs.provenance if bench.inputs.synthetic else "your"
    repaired = ", after repairs" * bool(rescaled or ceilings_of(plan))
    return Colouring(legend, shades, f"Proved, or fp32 on {inputs} inputs{repaired}; limit {number(plan.limit)}")


def time(bench: Bench) -> Colouring:
    labels = ("≥ 5% of the time", "≥ 1%", "≥ 0.2%", "less")
    legend = (
        *map(Shade, labels, (*HEAT[:3], HEAT[4])),
        Shade("fell to the CPU", palette.BLUE, always=False),
        Shade("inside another kernel", PALE, always=False),
    )
    runs = [bench.runs.timed(run, bench.name) for run in bench.runs.ranked()]
    if (profile := next((run.profile for run in runs if run.profile), None)) is None:
        problem = next((run.speed_problem for run in runs if run.speed_problem), None)
        return _unmeasured(bench, "profile", problem or "This plan is not profiled yet")
    total = sum(profile.mixed.by_op.values()) or 1.0
    shades = {key: _bin(ms / total, (0.05, 0.01, 0.002)) for key, ms in profile.mixed.by_node.items()}
    shades |= {found.node_id: 4 for found in profile.deviations if profile.device != "CPU" and found.kind == "provider"}
    place = profile.place + ", not a GPU" * (not profile.on_gpu)
    return Colouring(legend, shades, f"Mixed model on {place}")


def converted_file(bench: Bench) -> Colouring:
    """As another converter's file computes, with the faults that were found in it."""
    try:
        file = mixed.file_of(bench)
    except core.InputError:  # The File tab says why.
        return Colouring((Shade("no figure", PALE),), {}, "The converted file cannot be read")
    types = (*sorted(set(filter(internal.is_low, file.precisions.values()))), "fp32")
    legend = (
        *(Shade(name, palette.of_precision(name, file.dtype)) for name in types),
        Shade("fp32, then rounded", palette.SKY, always=False),
        Shade("at fault", HEAT[0], always=False),
        Shade("fused, or no float", PALE, always=False),
    )
    shades = {key: types.index(precision) for key, precision in file.precisions.items()}
    rounded = (trip.writer for trip in file.round_trips if trip.writer)
    shades |= {file.matches[key]: len(types) for key in rounded if key in file.matches}
    found = mixed.blame_of(bench)
    faults = (suspect for suspect in (found.urgent if found else ()) if suspect.kind != "rounding")
    shades |= {key: len(types) + 1 for suspect in faults for key in suspect.in_source[:1]}
    return Colouring(legend, shades, f"As {file.path.name} computes", of_plan=False)


COLOURINGS: dict[str, Callable[[Bench], Colouring]] = {
    "Intent": intent,
    "Precision": precision,
    "Fusion": fusion,
    "Blame": blame,
    "Headroom": headroom,
    "Time": time,
    "File": converted_file,
}


def plain_colouring(plan: core.Plan) -> str:
    """The one to show unasked. Intent does not show weights."""
    return "Precision" if plan.integer_weights else "Intent"


def letters(colouring: Colouring, plan: core.Plan) -> str:
    """One letter for each of the plan's graph nodes: `a` is the first shade, and a capital marks an override."""
    overridden, rest = edits.winners(plan) if colouring.of_plan else {}, len(colouring.legend) - 1
    return "".join(
        chr((65 if node.id in overridden else 97) + colouring.shades.get(node.id, rest)) for node in plan.graph_nodes
    )
