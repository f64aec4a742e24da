"""Chooses a plan's repairs, and makes the rules for the repaired graph."""

from collections.abc import Mapping

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..model.graph import Graph
from ..model.model import Model, facts_of, graph_of
from ..model.ranges import Ranges
from ..passes import canonical_norms, masks, repaired_ranges, scaling_of
from ..passes.repair import REPAIR_KINDS, Repair, RepairError
from ..passes.rescale import find as rescaling
from ..targets import find_target
from ..targets.lowtype import low_type
from ..targets.op_table import COLOURS, PRODUCTS, Colour
from .colours.guards.recorded import Recorded
from .options import Options
from .rules import Repairs, Rules


def make_rules(
    model: Model,
    options: Options,
    ranges: Ranges | None,
    table: Mapping[str, Colour] | None,
    recorded: Recorded,
    replayed: tuple[Repair, ...] | None = None,
) -> Rules:
    """`table` defaults to the target's op table. With `replayed`, exactly those repairs are made."""
    if ranges and ranges.fingerprint != model.fingerprint:
        raise InputError("These ranges were measured on another graph. Measure them on this model.")
    if ranges and ranges.weights_hash not in (None, model.weights_hash):
        raise InputError("These ranges were measured with other weights, such as another checkpoint's. Measure again.")
    target, low = find_target(options.target), low_type(options.dtype)
    colours = dict(target.op_table if table is None else table)
    for op, colour in colours.items():
        if colour not in COLOURS:
            raise InputError(f"The op table gives {op} the colour '{colour}'. Use always, follow or never.")
    graph = graph_of(model, options.opset, freeze=options.freeze)
    facts = facts_of(model, graph)

    def rules_with(repairs: Repairs) -> Rules:
        return Rules(graph, target, low, facts, ranges, colours, repairs, recorded)

    if replayed is not None:
        return rules_with(Repairs(replayed, replayed=True))
    if options.repair == "off" or not target.computes_low:
        return rules_with(Repairs())
    real = ranges if ranges and ranges.are_evidence else None
    saturations, unsaturated = masks.find(graph, facts, real, low)
    possible = (*saturations, *graph.derived(canonical_norms.find))
    others = tuple(filter(options.allows, possible))
    found, unscaled, kept = list[rescaling.Rescale](), dict[str, str](), tuple[Repair, ...]()
    if low.name == "fp16":  # bf16 has fp32's range.
        if real:
            found, unscaled = rescaling.find(graph, facts, repaired_ranges(graph, real, others), low)
        else:
            kept = _still_valid(graph, recorded.rescales)
        # Made-up inputs change the rescalings only if something would still overflow on them.
        if ranges and (ranges.built_in_peaks or not real):
            extreme = repaired_ranges(graph, ranges.with_built_in(), others)
            scaled = repaired_ranges(graph, extreme, (*kept, *(one.repair for one in found)))
            if set(rescaling.out_of_range(graph, facts, scaled, low, tiny=False)) - unscaled.keys():
                found, unscaled = rescaling.find(graph, facts, extreme, low, tiny=bool(real))
                taken = {node for one in found for node in one.repair.nodes}
                kept = tuple(repair for repair in kept if taken.isdisjoint(repair.nodes))
    names = {*REPAIR_KINDS, *(repair.name for repair in (*possible, *kept, *(one.repair for one in found)))}
    unknown = tuple(name for name in options.skip_repairs if name not in names)
    wanted = [rescale for rescale in found if options.allows(rescale.repair)]
    unscaled |= {name: "that repair is off" for one in found if not options.allows(one.repair) for name in one.fixes}
    while True:
        made = (*filter(options.allows, kept), *(rescale.repair for rescale in wanted), *others)
        rules = rules_with(Repairs(made, unsaturated, unscaled, unknown))
        if (useful := [rescale for rescale in wanted if _frees_a_node(rules, rescale)]) == wanted:
            return rules
        wanted = useful


def _still_valid(graph: Graph, rescales: tuple[Repair, ...]) -> tuple[Repair, ...]:
    """A locked plan's rescalings are exact for any weights, but another opset may not allow them."""
    try:
        scaling_of(graph, rescales)
    except RepairError as error:
        cause = "The locked plan's rescaling does not fit the model at this opset: {why}."
        remedy = "Keep the plan's opset, or make a new plan with {inputs}."
        raise InputError(Diagnostic("unfit_repair", cause, remedy, why=str(error), inputs=Option("inputs"))) from None
    return rescales


def _frees_a_node(rules: Rules, rescale: rescaling.Rescale) -> bool:
    """Whether the rescaling lets any node go low, given the other guards. If it adds Muls, only a heavy node counts."""
    graph, twins = rules.graph, rules.scaling.twins
    names = [twins.get(name, name) for name in rescale.fixes]
    near = (node for name in names for node in (graph.producer.get(name), *graph.readers.get(name, ())) if node)
    return any(
        node.index in rules.defaults and rules.defaults[node.index].colour != "never"
        for node in near
        if node.op in PRODUCTS or not rescale.adds_muls
    )
