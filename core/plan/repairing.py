"""Chooses a plan's repairs, and makes the rules for the repaired graph."""

from collections.abc import Mapping
from dataclasses import replace

from ..errors import InputError
from ..model.model import Model, facts_of, graph_of
from ..model.ranges import Ranges
from ..passes import PASSES
from ..passes.contract import Context, Found, Proposal
from ..passes.pipeline import Repaired, before_casts, repaired
from ..passes.repair import Repair
from ..targets import find_target
from ..targets.lowtype import low_type
from ..targets.op_table import COLOURS, PRODUCTS, Colour
from .colours.guards.recorded import Recorded
from .options import Options
from .rules import Fusing, Repairs, Rules


def make_rules(
    model: Model,
    options: Options,
    ranges: Ranges | None,
    table: Mapping[str, Colour] | None,
    recorded: Recorded,
    replayed: tuple[Repair, ...] | None = None,
    fused: frozenset[str] | None = None,
) -> Rules:
    """`table` defaults to the target's op table.

    A locked plan gives the repairs to be `replayed`, and the only nodes that may be `fused`.
    """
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
    fusing = Fusing(dict(options.skip_fusions), fused) if options.fuse and not target.fuses_itself else None

    def rules_with(repairs: Repairs) -> Rules:
        return Rules(graph, target, low, facts, ranges, colours, repairs, recorded, fusing)

    if replayed is not None:
        return rules_with(Repairs(replayed, replayed=True))
    if options.repair == "off" or not target.computes_low:
        return rules_with(Repairs())
    context = Context(graph, facts, target, low, ranges, options.longest_sum, lambda: graph, lambda ranges: ranges, ())
    found = _proposed(context, options, recorded.repairs)
    names = {*PASSES, *(one.repair.name for one in found.proposals)}
    unknown = tuple(name for name in options.skip_repairs if name not in names)
    off = {
        name: "that repair is off" for one in found.proposals if not options.allows(one.repair) for name in one.fixes
    }
    skipped = tuple(one.repair for one in found.proposals if not options.allows(one.repair))
    wanted = [one for one in found.proposals if options.allows(one.repair)]
    wanted.sort(key=lambda one: not PASSES[one.repair.kind].needs_ranges)
    while True:
        made = tuple(one.repair for one in wanted)
        rules = rules_with(Repairs(made, found.unfit_constants, {**found.unfixed, **off}, unknown, skipped=skipped))
        if (useful := [one for one in wanted if _is_useful(rules, one)]) == wanted:
            return rules
        wanted = useful


def _proposed(context: Context, options: Options, locked: tuple[Repair, ...]) -> Found:
    """What all passes find. Each is told what the repairs before it do to the ranges."""
    proposals, unfixed, unfit_constants = list[Proposal](), dict[str, str](), dict[str, str]()
    for kind, one in PASSES.items():
        earlier = tuple(filter(options.allows, (proposal.repair for proposal in proposals)))
        own = tuple(repair for repair in locked if repair.kind == kind)
        found = one.find(replace(_after(context, earlier), locked=own))
        proposals += found.proposals
        unfixed |= found.unfixed
        unfit_constants |= found.unfit_constants
    return Found(proposals, unfixed, unfit_constants)


def _after(context: Context, repairs: tuple[Repair, ...]) -> Context:
    def so_far() -> Repaired:
        return context.graph.derived(repaired, before_casts(context.graph, repairs))

    return replace(
        context, graph_so_far=lambda: so_far().graph, after_earlier_passes=lambda ranges: so_far().ranges_from(ranges)
    )


def _is_useful(rules: Rules, proposal: Proposal) -> bool:
    """Whether it lets a node at one of the values that it fixes go low, given the guards."""
    graph, copy_of = rules.graph, {name: copy for copy, name in rules.repaired.copies.items()}
    names = [copy_of.get(name, name) for name in proposal.fixes]
    near = (node for name in names for node in (graph.producer.get(name), *graph.readers.get(name, ())) if node)
    return not names or any(
        node.index in rules.defaults and rules.defaults[node.index].colour != "never"
        for node in near
        if node.op in PRODUCTS or not proposal.adds_work
    )
