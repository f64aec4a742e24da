"""Explains how the runtime will fuse a node, and why an added Cast is there."""

from collections.abc import Iterator
from typing import NamedTuple

from ..diagnostics import without_flags
from ..plan.casts.assignment import Assignment
from ..plan.casts.fusion import fused_nodes, obstacle, swallowed_casts
from ..plan.casts.wiring import End
from ..plan.fusing import exported, exported_work, fused_plan
from ..plan.overrides import Override
from ..plan.plan import Plan, assignment_of, low_nodes, node_of, rules_of
from ..record import Record
from ..regions.view import RuntimeView
from ..targets.lowtype import is_low
from ..targets.op_table import Colour
from ..text import format_count, format_share
from .mix import mix

_LISTED = 3


class RegionInfo(Record):
    """Nodes that stand for one operation, such as a LayerNorm."""

    kind: str
    nodes: tuple[str, ...]  # Including the neighbours that its kernel can absorb.
    fused: tuple[str, ...]  # Those that the target is expected to run as one kernel under this plan.
    explanation: str


class CastInfo(Record):
    """A Cast that the conversion adds."""

    value: str  # The fp32 model's value that it casts.
    source: str  # The precisions that it casts from and to.
    to: str
    writer: str | None  # The node before it. None for an input of the model.
    readers: tuple[str, ...]  # The nodes that need it.
    reason: str
    free: bool  # The target is expected to fuse it away, or to fold it as it loads.
    fix: tuple[Override, ...]  # Overrides that remove the Cast. Empty if none would.
    remedy: str  # What `fix` does, and what it costs.
    only_moves: bool = False  # `fix` leaves the export with no fewer Casts.


def explain_region(plan: Plan, node_id: str) -> RegionInfo | None:
    """The region that a node belongs to, if any."""
    rules, assignment = rules_of(plan), assignment_of(plan)
    region = rules.region_of.get(rules.index_of(node_of(plan, node_id).id))
    if region is None or not plan.computes_low:
        return None
    fused, label = fused_nodes(assignment, region), rules.target.label
    if cause := obstacle(assignment, region):
        explanation = f"It is not fused: {cause}."
    elif len(fused) == len(region.nodes):
        explanation = f"{label} runs its {len(fused)} nodes as one kernel."
    else:
        explanation = f"{label} runs {len(fused)} of its {len(region.nodes)} nodes as one kernel."
    nodes, fused_ids = (rules.ids_of(sorted(some)) for some in (region.nodes, fused))
    return RegionInfo(kind=region.kind, nodes=nodes, fused=fused_ids, explanation=explanation)


def explain_cast(plan: Plan, cast_id: str) -> CastInfo | None:
    """For a node of the export or of `skeleton(plan, converted=True)`. None unless it is an added Cast."""
    rules, assignment = rules_of(plan), assignment_of(plan)
    mixed = mix(rules, assignment)
    if cast_id not in mixed.casts:
        return None
    (value, to), written = mixed.casts[cast_id], mixed.assignment
    producer, source = _planned(plan, written, written.wiring.producer.get(value)), written.written(value)
    readers = (end for end in written.wiring.consumers.get(value, ()) if written.type_of(end) == to)
    consumers = list(dict.fromkeys(_planned(plan, written, end) for end in readers))
    is_weight = value in written.weight_types
    reason = f"Its value comes in {source} from {'a weight' if is_weight else _named(plan, [producer], 'input')}, "
    reason += f"and is needed in {to} by {_named(plan, consumers, 'output')}."
    ends = [end for end in (producer, *consumers) if isinstance(end, int) and not (is_weight and end == producer)]
    if (odd := next((end for end in ends if assignment.type_of(end) != plan.dtype), None)) is not None:
        node = rules.original(odd)
        why = (rules.defaults[odd] if odd in rules.added else plan.nodes[node.id]).reason
        reason += f" Why that {node.op_type} is {assignment.type_of(odd)}: {without_flags(why)}"

    region = next((region for region in rules.regions if value in swallowed_casts(assignment, region)), None)
    free = bool(region) or value in written.wiring.graph.derived(RuntimeView).constant
    fix: tuple[Override, ...] = ()
    only_moves = False
    if free:
        fate = f"fuses it into the {region.kind}'s kernel" if region else "casts this constant once, as it loads"
        remedy = f"It costs nothing: {rules.target.label} {fate}."
    else:
        remedy = "No override removes it."
    if not is_weight and (found := _removal(plan, value, producer, consumers)):
        fix, only_moves, price = found
        remedy = f"{remedy} {price}" if free else price
    if value in plan.ports and not assignment.is_low(value):
        remedy += " Low inputs and outputs would move this Cast out of the model."
    node_before = written.wiring.graph.producer.get(value)
    maker = node_before and _planned(plan, written, node_before.index)
    return CastInfo(
        value=value,
        source=source,
        to=to,
        writer=rules.id_of(maker) if isinstance(maker, int) and maker not in rules.added else None,
        readers=rules.ids_of(end for end in consumers if isinstance(end, int)),
        reason=reason,
        free=free,
        fix=fix,
        remedy=remedy,
        only_moves=only_moves,
    )


def _planned(plan: Plan, written: Assignment, end: End) -> End:
    """The plan's node for one of the graph that is written. A fusion's nodes go by its anchor."""
    if not isinstance(end, int):
        return end
    rules, node = rules_of(plan), written.wiring.graph.nodes[end].id
    if rules.fusing and (new := fused_plan(rules, assignment_of(plan)).fused.added.get(node)):
        node = new.added_for.id
    return rules.graph.index_of.get(node)


def _named(plan: Plan, ends: list[End], port: str) -> str:
    def name(end: End) -> str:
        if end is None:
            return "an op that has no low form for it"
        return rules_of(plan).mention(end) if isinstance(end, int) else f"the model's {port}"

    return _listed(list(map(name, ends)))


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_LISTED]) + (f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else "")


def _edits(plan: Plan, producer: End, consumers: list[End]) -> Iterator[tuple[Override, ...]]:
    """Candidate fixes: give the producer its consumers' type, or the reverse."""
    rules, assignment = rules_of(plan), assignment_of(plan)
    for moved, staying in (([producer], consumers), (consumers, [producer])):
        nodes, pinned = (
            [end for end in some if isinstance(end, int) and end not in rules.added] for some in (moved, staying)
        )
        if staying and len(nodes) == len(moved):
            precision = assignment.type_of(staying[0])
            colour: Colour = "always" if is_low(precision) else "never"
            dtype = precision if is_low(precision) and precision != plan.dtype else None
            # Override the other side only if that is needed, as when a `follow` node would change along.
            for some in (nodes, nodes + pinned):
                yield tuple(Override(f"id:{rules.id_of(index)}", colour, dtype=dtype) for index in some)


class _Removal(NamedTuple):
    fix: tuple[Override, ...]
    only_moves: bool
    price: str


def _cast_count(plan: Plan) -> int:
    return sum(map(len, exported(rules_of(plan), assignment_of(plan)).casts.values()))


def _removal(plan: Plan, value: str, producer: End, consumers: list[End]) -> _Removal | None:
    """The cheapest overrides that take the Cast off this value, preferring those that no guard objects to."""
    rules = rules_of(plan)
    options: list[tuple[bool, float, int, tuple[Override, ...], Plan, list[int]]] = []
    for fix in dict.fromkeys(_edits(plan, producer, consumers)):
        edited = plan.override(*fix)
        if not exported(rules, assignment_of(edited)).cast_to(value):
            lowered = sorted(low_nodes(edited) - low_nodes(plan))
            risky = [index for index in lowered if rules.defaults[index].colour == "never"]
            defied = [index for index in risky if index in rules.constraints.nodes]
            options.append(
                (bool(defied), rules.cost(assignment_of(edited)), len(options), fix, edited, defied or risky)
            )
    if not options:
        return None
    *_, fix, edited, risky = min(options)
    text = _listed([f"{override.dtype or override.colour} on '{override.selector[3:]}'" for override in fix])
    before, after = (exported_work(rules, assignment_of(one)) for one in (plan, edited))
    only_moves = _cast_count(edited) >= _cast_count(plan)
    lead = f"With {text}, it only moves." if only_moves else f"To remove it: {text}."
    price = (
        f"{lead} By estimate that gives {format_count(after.kernels, 'kernel')} in place of "
        f"{before.kernels:,}, and {format_share(after.traffic / (before.traffic or 1))} of the memory traffic."
    )
    risk = f" It is a risk: {without_flags(rules.defaults[risky[0]].reason)}" if risky else ""
    return _Removal(fix, only_moves, price + risk)
