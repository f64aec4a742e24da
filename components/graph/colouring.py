"""The ways to colour a graph. Each gives a legend, a shade for each node, and where its figures came from."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import core

from .. import palette
from ..palette import HEAT, PALE, Shade
from ..text import number, place_of
from ..work import mixed
from ..work.bench import Bench

ADDED = Shade("added Cast", "#f3e8ff")


@dataclass(frozen=True)
class Colouring:
    legend: tuple[Shade, ...]  # The last is for nodes that `shades` leaves out.
    shades: Mapping[str, int]
    source: str
    missing: bool = False  # It needs a measurement that has not been made.
    of_plan: bool = True  # Else the plan's overrides and rescalings are not marked.


def _bin(value: float, floors: Iterable[float]) -> int:
    """The first of the falling floors that the value reaches; NaN counts as the worst."""
    return sum(value < floor for floor in floors)


def _stale(current: bool) -> str:
    return "" if current else "Stale: "


def intent(bench: Bench) -> Colouring:
    order = {colour: at for at, colour in enumerate(palette.INTENT)}
    legend = (*(Shade(*entry) for entry in palette.INTENT.items()), Shade("nothing to decide", PALE, always=False))
    shades = {key: order[decision.colour] for key, decision in bench.plan.nodes.items()}
    return Colouring(legend, shades, f"always: {bench.plan.dtype} · follow: as its inputs · never: fp32")


def precision(bench: Bench) -> Colouring:
    plan = bench.plan
    types = (*plan.low_types, "fp32")
    legend = (
        *(Shade(name, palette.of_precision(name, plan.dtype)) for name in types),
        Shade("nothing to decide", PALE, False),
    )
    shades = {key: types.index(decision.precision) for key, decision in plan.nodes.items()}
    return Colouring(legend, shades, "What each node computes in")


def blame(bench: Bench) -> Colouring:
    labels = ("breaks the output", "≥ 10% of the error", "adds ≥ 1e-3", "≥ 1e-4", "less")
    legend = (*map(Shade, labels, HEAT), Shade("no figure", PALE, always=False))
    if bench.blame is None:
        return Colouring(legend[-1:], {}, "Not measured: use the Blame tab", missing=True)
    found = bench.blame.blame
    # Downstream of a NaN every figure is NaN; those nodes are victims, and get no shade.
    shades = {
        key: 2 + _bin(error.local_error, (1e-3, 1e-4))
        for key, error in found.node_errors.items()
        if math.isfinite(error.local_error)
    }
    for suspect in reversed(found.nodes):
        if suspect.kind != "rounding":
            shades[suspect.id] = 0
        elif suspect.share[1] >= 0.1:
            shades[suspect.id] = 1
    place = "Emulated" if found.comparison.emulated else f"Ranked {place_of(found.comparison)}; own errors emulated"
    inputs = ", synthetic inputs" if found.comparison.synthetic else ""
    return Colouring(legend, shades, f"{_stale(bench.is_current(bench.blame))}{place}{inputs}")


def peak_of(ranges: core.Ranges, node: core.Node, exponents: Mapping[str, int] = {}) -> float | None:
    """The largest activation that the node reads or writes, each times 2 to its exponent."""
    peaks = ((ranges.peak(name), exponents.get(name, 0)) for name in (*node.inputs, *node.outputs))
    return max((peak * 2.0**exponent for peak, exponent in peaks if peak is not None), default=None)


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
    plan, ranges = bench.plan, bench.ranges
    legend = (
        *map(Shade, (f"exceeds {plan.dtype}", "< 4× spare", "< 64×", "more"), (*HEAT[:3], HEAT[4])),
        Shade("vanishes", palette.BLUE, always=False),
        Shade("no figure", PALE, always=False),
    )
    if ranges is None:
        return Colouring(legend[-1:], {}, "Ranges are not measured yet", missing=True)
    floors = (math.nextafter(plan.limit, math.inf), plan.limit / 4, plan.limit / 64)
    shades, rescaled = {}, _exponents(plan)
    for node in plan.graph_nodes:
        exponents = rescaled.get(node.id, {})
        if node.id in plan.nodes and (peak := peak_of(ranges, node, exponents)) is not None:
            written = ranges.peak(node.outputs[0]) if node.outputs else None
            written = written and written * 2.0 ** exponents.get(node.outputs[0], 0)
            vanishes = written is not None and 0 < written < plan.smallest and peak <= plan.limit
            shades[node.id] = 4 if vanishes else _bin(peak, floors)
    inputs = "synthetic" if bench.synthetic else "your"
    return Colouring(
        legend, shades, f"fp32 on {inputs} inputs{', rescaled' * bool(rescaled)}; limit {number(plan.limit)}"
    )


def time(bench: Bench) -> Colouring:
    labels = ("≥ 5% of the time", "≥ 1%", "≥ 0.2%", "less")
    legend = (
        *map(Shade, labels, (*HEAT[:3], HEAT[4])),
        Shade("fell to the CPU", palette.BLUE, always=False),
        Shade("inside another kernel", PALE, always=False),
    )
    profiled = [run for run in bench.runs if run.comparison.profile]
    run = next((run for run in reversed(profiled) if bench.is_current(run)), profiled[-1] if profiled else None)
    if run is None or (profile := run.comparison.profile) is None:
        return Colouring((Shade("no figure", PALE),), {}, "Not profiled yet", missing=True)
    total = sum(profile.mixed.by_op.values()) or 1.0
    shades = {key: _bin(ms / total, (0.05, 0.01, 0.002)) for key, ms in profile.mixed.by_node.items()}
    shades |= {found.node_id: 4 for found in profile.deviations if profile.device != "CPU" and found.kind == "provider"}
    place = profile.place + ", not a GPU" * (not profile.on_gpu)
    return Colouring(legend, shades, f"{_stale(bench.is_current(run))}Mixed model on {place}")


def converted_file(bench: Bench) -> Colouring:
    """As another converter's file computes, with the faults that were found in it."""
    try:
        file = mixed.file_of(bench)
    except core.InputError:  # The File tab says why.
        return Colouring((Shade("no figure", PALE),), {}, "The converted file cannot be read")
    types = (*sorted({*file.precisions.values()} - {"fp32"}), "fp32")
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
    "Blame": blame,
    "Headroom": headroom,
    "Time": time,
    "File": converted_file,
}


def letters(colouring: Colouring, plan: core.Plan) -> str:
    """One letter for each of the plan's graph nodes: `a` is the first shade, and a capital marks an override."""
    overridden, decided, rest = plan.overridden() if colouring.of_plan else {}, plan.nodes, len(colouring.legend) - 1
    return "".join(
        chr((65 if node.id in overridden and node.id in decided else 97) + colouring.shades.get(node.id, rest))
        for node in plan.graph_nodes
    )
