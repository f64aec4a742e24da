"""From "give these nodes this colour" to the shortest list of overrides that does it."""

from collections.abc import Collection, Mapping
from typing import Literal

import core


def exact(node_id: str) -> str:
    """A selector for this node alone, whatever its id looks like."""
    return f"id:{node_id}" if node_id.startswith(("id:", "op:", "scope:")) or set(node_id) & set("*?[") else node_id


def _effects(plan: core.Plan) -> Mapping[str, core.Override]:
    """What the winning override does to each node, as an override of that node alone."""
    return {
        key: core.Override(exact(key), override.colour, dtype=override.dtype, keep_weights=override.keep_weights)
        for key, override in plan.overridden().items()
    }


def recoloured(
    plan: core.Plan,
    nodes: Collection[str],
    colour: core.Colour | None,
    selector: str | None = None,
    dtype: Literal["fp16", "bf16"] | None = None,
) -> tuple[core.Override, ...]:
    """The plan's overrides with `nodes` in `colour`, or with no override on them for None. Other nodes keep theirs.

    `selector`, if given, matches just those nodes. It is written in place of their ids.
    """
    chosen = {node_id for node_id in nodes if node_id in plan.nodes}
    kept, broken_up = [], False
    for override in plan.overrides:
        matched = {node_id for node_id in plan.select(override.selector) if node_id in plan.nodes}
        if matched.isdisjoint(chosen):
            kept.append(override)
        elif not matched <= chosen:
            if colour:
                kept.append(override)
            else:
                broken_up = True

    if colour:
        wanted = {key: core.Override(exact(key), colour, dtype=dtype) for key in plan.nodes if key in chosen}
        if not selector:
            return (*kept, *wanted.values())
        kept.append(core.Override(selector, colour, dtype=dtype))
    elif broken_up:
        # No override says "except", so a wider one is spelled out for the nodes that keep it.
        wanted = {key: value for key, value in _effects(plan).items() if key in plan.nodes and key not in chosen}
    else:
        return tuple(kept)
    got = _effects(plan.edit(overrides=tuple(kept)))
    return (*kept, *(override for key, override in wanted.items() if got.get(key) != override))


def moved(before: core.Plan, after: core.Plan) -> list[str]:
    """The nodes that compute in another precision now."""
    return [key for key, (old, new) in before.diff(after).items() if old and new and old.precision != new.precision]
