"""Edits of a plan: from "give these nodes this colour" to a short list of overrides, and what an edit changed."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal

import core
from core import internal

FORCED = core.Override("*", "always")  # What "Force every node low" writes, to show what a plain converter does.
# How a message names each option, in the order in which it lists them. Any other follows, under its field's name.
_TITLES = {
    "dtype": "low type",
    "target": "target",
    "opset": "opset",
    "io": "inputs and outputs",
    "io_by_port": "types by port",
    "weights": "weights of fp32 nodes",
    "repair": "repairs",
    "skip_repairs": "repairs that are off",
    "freeze": "frozen weights",
    "longest_sum": "longest sum",
    "fuse": "fusing",
    "skip_fusions": "fusions that are left out",
}


def covered(plan: core.Plan, override: core.Override) -> list[str]:
    """The nodes with something to decide that an override applies to, in graph order."""
    left_out = set(override.excluding)
    return [key for key in plan.select(override.selector) if key in plan.nodes and key not in left_out]


def recoloured(
    plan: core.Plan,
    nodes: Collection[str],
    colour: internal.Colour | None,
    selector: str | None = None,
    dtype: Literal["fp16", "bf16"] | None = None,
) -> tuple[core.Override, ...]:
    """The plan's overrides with `nodes` in `colour`, or with no override on them for None. Other nodes keep theirs.

    `selector`, if given, matches just those nodes. It is written in place of their ids.
    """
    chosen, kept = plan.nodes.keys() & nodes, []
    for override in plan.overrides:
        matched = covered(plan, override)
        shared = [key for key in matched if key in chosen]
        if not shared or (colour and len(shared) < len(matched)):
            kept.append(override)
        elif len(shared) < len(matched):
            kept.append(replace(override, excluding=(*override.excluding, *shared)))
    if not colour:
        return tuple(kept)
    own = {key: core.Override(core.exact_selector(key), colour, dtype=dtype) for key in plan.nodes if key in chosen}
    if len(own) == 1 and not selector:  # The commonest edit needs no plan in between.
        return (*kept, *own.values())
    if selector:
        kept.append(core.Override(selector, colour, dtype=dtype))
    # A stronger override may still win on some nodes. Those, or with no selector all, get overrides of their own.
    rest = plan.edit(overrides=kept)
    for key, winner in rest.overridden().items():
        if (winner.colour, winner.dtype, winner.tuned) == (colour, dtype, False):
            own.pop(key, None)
    return (*kept, *core.shorten(rest, own.values(), exact=True))


def manual(plan: core.Plan) -> list[core.Override]:
    """The overrides that no search made."""
    return [override for override in plan.overrides if not override.tuned]


def forcing(plan: core.Plan) -> list[core.Override]:
    """The user's overrides that keep nodes low. Neither a fix nor a search may change those nodes."""
    return [override for override in manual(plan) if override.colour != "never"]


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
    """The options that drop every override which keeps nodes low."""
    kept = tuple(override for override in plan.overrides if override not in forcing(plan))
    return (unforced(plan) if is_forced(plan) else {}) | {"overrides": kept}


def lowers_nothing(plan: core.Plan) -> bool:
    return not any(internal.is_low(decision.weights) for decision in plan.nodes.values())


def moved(before: core.Plan, after: core.Plan) -> list[str]:
    """The nodes that compute in another precision now."""
    return [key for key, (old, new) in before.diff(after).items() if old and new and old.precision != new.precision]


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
