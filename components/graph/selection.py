"""The ways to choose nodes besides clicking them."""

import fnmatch
import glob
from collections.abc import Sequence
from dataclasses import dataclass, field

import core

from .outline import Outline
from .scopes import selector_of


@dataclass(frozen=True)
class NodeSelection:
    ids: tuple[str, ...] = ()
    selector: str | None = None  # One selector for just these nodes. An override then stays one line.
    note: str = field(default="", compare=False)  # Why these, where the query named something else than nodes.


def _worth_selecting(plan: core.Plan, found: Sequence[str]) -> tuple[str, ...]:
    """Those with something to decide; the grey ones only if there are no others."""
    return tuple(key for key in found if key in plan.nodes) or tuple(found)


def matching(plan: core.Plan, selector: str) -> NodeSelection:
    return NodeSelection(_worth_selecting(plan, plan.select(selector)), selector)


def _around_values(plan: core.Plan, names: set[str]) -> NodeSelection:
    """Each value's producer. An input or a weight has none, so its consumers are selected."""
    producers = {name: node.id for node in plan.graph_nodes for name in names.intersection(node.outputs)}
    given = names - producers.keys()
    consumers = [node.id for node in plan.graph_nodes if not given.isdisjoint(node.inputs)]
    ids = _worth_selecting(plan, list(dict.fromkeys((*producers.values(), *consumers))))
    named = f"'{min(given)}'" + f" and {len(given) - 1:,} more" * (len(given) > 1) if given else ""
    note = f"Selected what reads {named}. An input or a weight has no colour of its own." * bool(given)
    return NodeSelection(ids, note=note)


def search(plan: core.Plan, query: str) -> NodeSelection:
    """An id, an op type, a scope, a selector, or else any part of an id, of a scope or of a value's name."""
    query = query.strip()
    if any(node.id == query for node in plan.graph_nodes):
        return NodeSelection((query,))
    folded = query.casefold()
    for op_type in {node.op_type for node in plan.graph_nodes}:
        if op_type.casefold() == folded:
            return matching(plan, f"op:{op_type}")
    if any(query in scope for scope in plan.scopes.values()):
        return matching(plan, selector_of(query))
    if not query.startswith(("op:", "id:", "scope:")):
        found = [key for key, scope in plan.scopes.items() if folded in " ".join((key, *scope[-1:])).casefold()]
        values = {name for node in plan.graph_nodes for name in (*node.inputs, *node.outputs) if name}
        if query in values or not found:
            named = {query} & values or {name for name in values if folded in name.casefold()}
            if named:
                return _around_values(plan, named)
        if found:
            ids, pattern = _worth_selecting(plan, found), f"*{glob.escape(query)}*"
            is_exact = len(ids) > 1 and fnmatch.filter(plan.scopes, pattern) == found
            return NodeSelection(ids, pattern if is_exact else None)
        scopes = (name for path in plan.scopes.values() for name in path)
        if not fnmatch.filter(plan.scopes, query) and fnmatch.filter(scopes, query):
            return matching(plan, f"scope:{query}")
    return matching(plan, query)


def twins(outline: Outline, plan: core.Plan, ids: tuple[str, ...]) -> NodeSelection:
    """The same nodes in every layer."""
    found: set[str] = set()
    for key in ids[:200]:
        if key not in found:
            found.update(plan.twins(key))
    return NodeSelection((*ids, *sorted(found.difference(ids), key=outline.index.__getitem__)))
