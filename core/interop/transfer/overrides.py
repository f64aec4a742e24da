"""Rewrites a plan's overrides for the matching nodes of the new export."""

from collections.abc import Sequence
from dataclasses import replace

from ...model.scopes import from_name, with_scope
from ...plan.overrides import Override
from ...plan.plan import Plan, rules_of
from ...plan.selectors import BY_ID, BY_OP, catalogue, exact_selector
from .pairing import Pairing, old_winners
from .results import Carried, Dropped

_CANDIDATES_NAMED = 3


def carry(overrides: Sequence[Override], pairing: Pairing, base: Plan) -> tuple[list[Carried], list[Dropped]]:
    """A glob or a scope is kept if it still matches the same nodes. Otherwise those nodes are listed by id."""
    old, new, pairs = pairing.old, rules_of(base).source.derived(catalogue), pairing.pairs
    winners = [old_winners(old, overrides, of_weights) for of_weights in (False, True)]
    paired = set(pairs.values())
    carried, dropped = list[Carried](), list[Dropped]()
    for override in reversed(dict.fromkeys(reversed(overrides))):  # Of equal ones, only the last counts.
        selector, (strength, indexes) = override.selector, old.find(override.selector)
        wanted = {pairs[node] for index in indexes if (node := old.ids[index]) in pairs}
        found = {node for index in new.find(selector)[1] if (node := new.ids[index]) in base.nodes}
        # New nodes in a module belong to it, but new matches of a glob over numbered ids are accidental.
        takes_new_nodes = selector.startswith("scope:") or "/" in selector
        is_the_same = wanted and wanted == (found & paired if takes_new_nodes else found)
        if found and (strength == BY_OP or selector == "*" or (strength != BY_ID and is_the_same)):
            excluding = tuple(pairs[node] for node in override.excluding if node in pairs)
            carried.append(Carried(old=override, new=(replace(override, excluding=excluding),)))
            unplaced = [node for node in override.excluding if node in old.index_of and node not in pairs]
            dropped += [_dropped(f"The exception from '{selector}' for", node, pairing) for node in unplaced]
            continue
        nodes = [old.ids[index] for index in indexes if winners[bool(override.weights)].get(index) == override]
        by_id = (_renamed(pairs[node], selector) for node in nodes if node in pairs)
        if moved := [replace(override, selector=name, excluding=()) for name in by_id]:
            carried.append(Carried(old=override, new=tuple(moved)))
        lost = [node for node in nodes if node not in pairs]
        dropped += [_dropped(f"`{override.says}` on", node, pairing) for node in lost]
        if not indexes:
            reason = f"The override '{selector}' matches no node with something to decide."
            dropped.append(Dropped(subject=selector, why="gone", reason=reason))
    return carried, dropped


def _renamed(node: str, selector: str) -> str:
    """A selector for this node alone, with `id:` in front if the old `selector` had it."""
    return f"id:{node}" if selector.startswith("id:") else exact_selector(node)


def _dropped(what: str, node: str, pairing: Pairing) -> Dropped:
    scope = "" if from_name(node) else "".join(pairing.old.scopes[pairing.old.index_of[node]][-1:])
    subject = with_scope(f"{what} '{node}'", scope)
    if not (rivals := pairing.rivals.get(node)):
        reason = f"{subject} is dropped: this export has no such node in its place."
        return Dropped(subject=node, why="gone", reason=reason)
    named = " or ".join(f"'{other}'" for other in rivals[:_CANDIDATES_NAMED])
    more = f", or {len(rivals) - _CANDIDATES_NAMED:,} more" * (len(rivals) > _CANDIDATES_NAMED)
    reason = f"{subject} is dropped as ambiguous: it may be {named}{more}, but the graph around it has changed."
    return Dropped(subject=node, why="ambiguous", reason=reason, candidates=tuple(rivals))
