"""Decides each node's colour and precision, from the rules and the user's overrides."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ..regions.region import Region
from ..targets.lowtype import IntType, Precision, WeightType, is_integer, is_low
from ..targets.op_table import Colour
from .casts.assignment import Assignment
from .casts.wiring import Wiring
from .colours.defaults import Classification
from .overrides import Override
from .rules import Rules


class Decision(NamedTuple):
    colour: Colour
    precision: Precision  # The type that the node computes in.
    reason: str
    reason_code: str
    weights: WeightType = "fp32"  # The type that its weights are stored in: `precision`, or a narrower one.
    weights_reason: str = ""  # Why its weight matrix is quantised, or is not. Empty where nothing asked for that.

    @property
    def is_low(self) -> bool:
        """Whether the node computes in a low type."""
        return is_low(self.precision)

    @property
    def integer_type(self) -> IntType | None:
        """The type of its weight matrix, if that is quantised."""
        return self.weights if is_integer(self.weights) else None


def assign(
    rules: Rules,
    decisions: Mapping[str, Decision],
    low_ports: Iterable[str] = (),
    weight_types: Mapping[str, Precision] | None = None,
) -> Assignment:
    types = {rules.listed[node]: one.precision for node, one in decisions.items() if is_low(one.precision)}
    own = {index: dtype for index, dtype in types.items() if dtype != rules.low.name}
    own |= {index: own[main] for index, main in rules.wiring.tied.items() if main in own}
    wiring = rules.graph.derived(Wiring, rules.target, rules.low, frozenset(own.items()))
    return Assignment.lowering(wiring, [*types, *low_ports], weight_types)


def with_weight_types(
    rules: Rules, decisions: Mapping[str, Decision], assignment: Assignment, reasons: Mapping[int, str]
) -> Mapping[str, Decision]:
    """The decisions, with the weight type of each node whose weights are stored narrower than it computes."""
    if not assignment.weight_types and not assignment.integers and not reasons:
        return decisions
    return {
        node: one._replace(weights=assignment.precision_of(index).weights, weights_reason=reasons.get(index, ""))
        for node, one in decisions.items()
        for index in [rules.listed[node]]
    }


def unedited(rules: Rules) -> Assignment:
    """The types with no override. Call it through `rules.derived`."""
    return assign(rules, rules.derived(_decide))


def decide(rules: Rules, overrides: Sequence[Override], low_ports: frozenset[str]) -> Mapping[str, Decision]:
    return _decide(rules, overrides, low_ports) if overrides or low_ports else rules.derived(_decide)


def _decide(
    rules: Rules, overrides: Sequence[Override] = (), low_ports: frozenset[str] = frozenset()
) -> dict[str, Decision]:
    wiring, low = rules.wiring, rules.low.name
    obeyed = {
        index: override
        for index, override in rules.winners(overrides).items()
        if index in rules.defaults and not rules.in_type(override.dtype).refusal(index)
        if not _is_outdated(rules, index, override)
    }
    chosen = {
        index: Classification(override.colour, "tuned" if override.tuned else "override", override.reason)
        for index, override in obeyed.items()
        if override.colour
    }
    classified = dict(rules.defaults)
    asked = {index: override.dtype for index, override in obeyed.items() if override.dtype and override.dtype != low}
    for region in dict.fromkeys(rules.region_of[index] for index in chosen if index in rules.region_of):
        dtype = next(filter(None, map(asked.get, region.members)), None)
        along = _taken_along(rules, region, obeyed, rules.in_type(dtype).defaults)
        classified |= along
        asked |= dict.fromkeys(along.keys() - obeyed.keys(), dtype) if dtype else {}
    classified |= chosen
    own_types = {  # The nodes whose low type is not the plan's.
        index: dtype
        for dtype in dict.fromkeys(asked.values())
        for index in _spread(rules.in_type(dtype), obeyed, [index for index in asked if asked[index] == dtype])
    }
    optional = {
        index for index, classification in classified.items() if _is_optional(rules, index, classification)
    } - own_types.keys()
    colours: dict[int, Colour] = {index: classification.colour for index, classification in classified.items()}
    # To its neighbours, a node in another low type is like an fp32 node: it needs a Cast.
    colours |= dict.fromkeys(own_types.keys() - wiring.constants.keys(), "never")
    assignment, why = rules.placer.place_casts(colours, low_ports, optional)

    def decision(index: int) -> Decision:
        (colour, code, reason), precision = classified[index], own_types.get(index) or assignment.type_of(index)
        if index in own_types:
            if index not in asked:
                colour, code, reason = chosen.get(index) or rules.in_type(precision).defaults[index]
                reason = _and(reason, f"the nodes that it follows are in {precision}")
        elif index in wiring.constants and colour != "never":
            readers = f"which all take {low}" if is_low(precision) else f"and not all of them take {low}"
            code, reason = "constant", f"A constant is stored in its readers' type, {readers}."
        elif index in why:
            fed = next(filter(None, map(own_types.get, wiring.producers(index))), None) if own_types else None
            is_cut_off = fed and not is_low(precision)
            reason = _and(reason, f"it cannot follow its input into {fed}" if is_cut_off else why[index])
        elif index in optional and is_low(precision):
            colour, op = "follow", rules.graph.nodes[index].op
            reason = f"{op} computes in fp32 inside and its result fits {low}, so fp32 would only add Casts."
        return Decision(colour, precision, reason, code, precision)

    return {node: decision(index) for node, index in rules.listed.items()}


def _and(reason: str, clause: str) -> str:
    return f"{reason.removesuffix('.')}, and {clause}."


def _spread(rules: Rules, obeyed: Mapping[int, Override], asked: Collection[int]) -> set[int]:
    """The nodes that get the low type of `rules`, in a plan that has another one.

    They are those `asked` for, the `follow` nodes that only they feed, and their own Constants.
    """
    wiring, chosen = rules.wiring, {index: override.colour for index, override in obeyed.items()}
    colours: dict[int, Colour] = dict.fromkeys(rules.defaults, "never")
    for index, classification in rules.defaults.items():
        follows = classification.colour == "follow" == chosen.get(index, "follow") and index not in wiring.constants
        # An embedding has no float input to follow, and would otherwise always take this type.
        if follows and (wiring.feeds[index] or index in wiring.sources):
            colours[index] = "follow"
    colours |= dict.fromkeys(asked, "always")
    low = rules.placer.follow_rule.follow(colours, (), set())
    found = {end for end in low if isinstance(end, int) and end not in wiring.constants}
    theirs = (index for index in wiring.constants if wiring.readers[index] and found.issuperset(wiring.readers[index]))
    return found | {index for index in theirs if chosen.get(index) != "never"}


def _is_outdated(rules: Rules, index: int, override: Override) -> bool:
    """Whether the search lowered a node that a guard now objects to, as can happen with new weights or inputs."""
    if not override.tuned or override.colour == "never":
        return False
    region = rules.region_of.get(index)
    together = region.members if region and index in region.members else (index,)
    return any(other in rules.constraints.nodes for other in together)


def _is_optional(rules: Rules, index: int, classification: Classification) -> bool:
    """Whether a `never` node may go low to save Casts, because its kernel computes in fp32 anyway."""
    op, target = rules.graph.nodes[index].op, rules.target
    return op in target.fp32_inside and classification[:2] == ("never", "op_table") and target.op_table[op] == "never"


def _taken_along(
    rules: Rules, region: Region, obeyed: Mapping[int, Override], defaults: Mapping[int, Classification]
) -> dict[int, Classification]:
    """Extend an override on one member of a region to the other members, so that the region still fuses."""
    members = [index for index in region.members if index in obeyed and obeyed[index].colour != "follow"]
    if region.splits and not all(obeyed[index].tuned for index in members):
        return {}
    decided = {(obeyed[index].colour, obeyed[index].dtype or rules.low.name): index for index in members}
    if len(decided) != 1:
        return {}
    (((colour, _), leader),) = decided.items()
    assert colour, "`obeyed` has no override of weights"
    says = obeyed[leader].dtype or colour
    reason = f"Its {region.kind} is decided as one, and an override makes {rules.mention(leader)} {says}."
    followers = (index for index in region.members if defaults[index].code == "region")
    return dict.fromkeys(followers, Classification(colour, "region", reason))
