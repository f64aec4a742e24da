"""Edits of a plan: from "give these nodes this colour or these weights" to a few overrides, and what changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, get_args

import core
from core import internal

WEIGHT_TYPES: tuple[str, ...] = get_args(internal.WeightOverride)
FORCED = core.Override("*", "always")  # What "Force every node low" writes, to show what a plain converter does.
# How a message names each option, in the order in which it lists them. Any other follows, under its field's name.
_TITLES = {
    "dtype": "low type",
    "target": "target",
    "opset": "opset",
    "io": "inputs and outputs",
    "io_by_port": "types by port",
    "weights": "weights",
    "repair": "repairs",
    "skip_repairs": "repairs that are off",
    "freeze": "frozen weights",
    "longest_sum": "longest sum",
    "fuse": "fusing",
    "skip_fusions": "fusions that are left out",
}


def override_of(selector: str, says: Any) -> core.Override:
    """The inverse of `Override.says`. A low type means `always`, in that type."""
    if says in WEIGHT_TYPES:
        return core.Override(selector, weights=says)
    return core.Override(selector, "always", dtype=says) if internal.is_low(says) else core.Override(selector, says)


def reached(plan: core.Plan, nodes: Iterable[str], *, of_weights: bool = False) -> list[str]:
    """Those of `nodes` that a colour, or else a type of weights, means something for."""
    return [key for key in nodes if key in plan.nodes and not (of_weights and plan.refusal(key, "int8"))]


def covered(plan: core.Plan, override: core.Override) -> list[str]:
    """The nodes that an override applies to and means something for, in graph order."""
    left_out = set(override.excluding)
    matched = (key for key in plan.select(override.selector) if key not in left_out)
    return reached(plan, matched, of_weights=bool(override.weights))


def winners(plan: core.Plan) -> dict[str, list[core.Override]]:
    """For each overridden node: the override of its colour, that of its weights, or both."""
    found = defaultdict[str, list[core.Override]](list)
    for of_weights in (False, True):
        own = plan.overridden(of_weights=of_weights)
        for key in reached(plan, own, of_weights=of_weights):
            found[key].append(own[key])
    return dict(found)


def _released(
    plan: core.Plan, nodes: Collection[str], kinds: Collection[bool], *, in_part: bool
) -> list[core.Override]:
    """Without the overrides that cover only `nodes`. With `in_part`, wider ones make exceptions of those.

    `kinds` has False for the overrides of colours, and True for those of weights. Any other stays.
    """
    chosen, kept = set(nodes), []
    for override in plan.overrides:
        matched = covered(plan, override) if bool(override.weights) in kinds else []
        shared = [key for key in matched if key in chosen]
        if not shared or (not in_part and len(shared) < len(matched)):
            kept.append(override)
        elif len(shared) < len(matched):
            kept.append(replace(override, excluding=(*override.excluding, *shared)))
    return kept


def reset(plan: core.Plan, nodes: Collection[str], *, of_weights: bool | None = None) -> tuple[core.Override, ...]:
    """The plan's overrides with none on `nodes`: none of weights, none of colours, or by default none at all."""
    return tuple(_released(plan, nodes, (False, True) if of_weights is None else (of_weights,), in_part=True))


def assigned(
    plan: core.Plan, nodes: Collection[str], says: str, selector: str | None = None
) -> tuple[core.Override, ...]:
    """The plan's overrides with one on `nodes` that `says` this. Other nodes, and the other kind, keep theirs.

    `selector`, if given, matches just those nodes. It is written in place of their ids.
    """
    of_weights, wanted = says in WEIGHT_TYPES, set(nodes)
    chosen = reached(plan, filter(wanted.__contains__, plan.nodes), of_weights=of_weights)
    kept = _released(plan, chosen, (of_weights,), in_part=False)
    own = {key: override_of(core.exact_selector(key), says) for key in chosen}
    if len(own) == 1 and not selector:  # The commonest edit needs no plan in between.
        return (*kept, *own.values())
    if selector:
        kept.append(override_of(selector, says))
    # A stronger override may still win on some nodes. Those, or with no selector all, get overrides of their own.
    rest = plan.edit(overrides=kept)
    for key, winner in rest.overridden(of_weights=of_weights).items():
        if winner.says == says and not winner.tuned:
            own.pop(key, None)
    return (*kept, *core.shorten(rest, own.values(), exact=True))


def without_spent(options: core.Options) -> core.Options:
    """A search's overrides of weights only widen those that the option quantises, so they end with that option."""
    kept = tuple(one for one in options.overrides if not (one.tuned and one.weights))
    return options if internal.is_integer(options.weights) else options.changed(overrides=kept)


def manual(plan: core.Plan) -> list[core.Override]:
    """The overrides that no search made."""
    return [override for override in plan.overrides if not override.tuned]


def forcing(plan: core.Plan) -> list[core.Override]:
    """The user's overrides that keep nodes low or weights in integers. Neither a fix nor a search may change those."""
    return [override for override in manual(plan) if override.may_narrow]


def forced(plan: core.Plan) -> dict[str, Any]:
    """The options of "Force every node low", which replaces every colour that was set."""
    return {"overrides": (FORCED, *(one for one in plan.overrides if one.weights)), "repair": "off"}


def is_forced(plan: core.Plan) -> bool:
    """Whether "Force every node low" is in effect, with or without nodes that were reset since."""
    return any(replace(override, excluding=()) == FORCED for override in plan.overrides)


def unforced(plan: core.Plan) -> dict[str, Any]:
    """The options that take "Force every node low" back, and keep the other overrides."""
    return {
        "overrides": tuple(one for one in plan.overrides if replace(one, excluding=()) != FORCED),
        "repair": "auto",
        # A plan that was adopted from another converter's file has rescaling off.
        "skip_repairs": tuple(name for name in plan.skip_repairs if name != "rescale"),
    }


def freed(plan: core.Plan) -> dict[str, Any]:
    """The options that drop every override of `forcing`."""
    kept = tuple(override for override in plan.overrides if override not in forcing(plan))
    return (unforced(plan) if is_forced(plan) else {}) | {"overrides": kept}


def lowers_nothing(plan: core.Plan) -> bool:
    return all(decision.weights == "fp32" for decision in plan.nodes.values())


def has_integers(plan: core.Plan | core.FolderPlan) -> bool:
    """Whether it has integer weights, or allows them."""
    return internal.is_integer(plan.narrowest)


def moved(before: core.Plan, after: core.Plan) -> list[str]:
    """The nodes that compute in another precision now, or whose weights have another integer type."""
    pairs = ((key, old, new) for key, (old, new) in before.diff(after).items() if old and new)
    return [key for key, old, new in pairs if (old.precision, old.integer_type) != (new.precision, new.integer_type)]


def rescalings(plan: core.Plan, before: core.Plan | None = None) -> list[str]:
    """The reason for each rescaling in `plan` that `before` does not have."""
    earlier = before.repairs if before else ()
    return [repair.reason for repair in plan.repairs if repair.kind == "rescale" and repair not in earlier]


def changed_options(before: core.Plan, after: core.Plan, ignoring: Collection[str] = ()) -> list[str]:
    """Each option that differs, apart from the overrides, as in "low type fp16 → bf16"."""
    old, new = dict(before.options), dict(after.options)
    return [
        f"{_TITLES.get(name, name.replace('_', ' '))} {_words(old[name])} → {_words(new[name])}"
        for name in _TITLES | old
        if name not in ("overrides", *ignoring) and old[name] != new[name]
    ]


def chosen_by_search(searched: core.Plan, given: core.Plan) -> list[str]:
    """The options that a search which started from `given` may have changed by itself."""
    found, before = searched.options, given.options
    chosen = {
        "longest_sum": found.longest_sum < before.longest_sum,
        "skip_fusions": set(found.skip_fusions) > set(before.skip_fusions),
    }
    return [name for name, is_chosen in chosen.items() if is_chosen]


def _words(value: object) -> str:
    if isinstance(value, tuple):
        return f"{len(value)} set" if value else "none"
    return "the model's" if value is None else ("off", "on")[value] if isinstance(value, bool) else str(value)
