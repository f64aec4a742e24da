"""From "give these nodes this colour" to the shortest list of overrides that does it."""

from collections.abc import Collection, Mapping

import core


def exact(node_id: str) -> str:
    """A selector for this node alone, whatever its id looks like."""
    return f"id:{node_id}" if node_id.startswith(("id:", "op:")) or set(node_id) & set("*?[") else node_id


def _colours(plan: core.Plan) -> Mapping[str, core.Colour]:
    return {node_id: override.colour for node_id, override in plan.overridden().items()}


def recoloured(
    plan: core.Plan, nodes: Collection[str], colour: core.Colour | None, selector: str | None = None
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

    in_order = [node_id for node_id in plan.nodes if node_id in chosen]
    if colour and not selector:
        return (*kept, *(core.Override(exact(node_id), colour) for node_id in in_order))
    if colour and selector:
        kept.append(core.Override(selector, colour))
        wanted: Mapping[str, core.Colour] = dict.fromkeys(in_order, colour)
    elif broken_up:
        # No override says "except", so a wider one is spelled out for the nodes that keep it.
        wanted = {key: value for key, value in _colours(plan).items() if key in plan.nodes and key not in chosen}
    else:
        return tuple(kept)
    got = _colours(plan.edit(overrides=tuple(kept)))
    return (*kept, *(core.Override(exact(key), value) for key, value in wanted.items() if got.get(key) != value))


def moved(before: core.Plan, after: core.Plan) -> list[str]:
    """The nodes that compute in another precision now."""
    return [key for key, (old, new) in before.diff(after).items() if old and new and old.precision != new.precision]
