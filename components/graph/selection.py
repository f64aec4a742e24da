"""The ways to choose nodes besides clicking them."""

import fnmatch
from dataclasses import dataclass

import core

from .outline import Outline
from .scopes import selector_of


@dataclass(frozen=True)
class Selection:
    ids: tuple[str, ...] = ()
    selector: str | None = None  # One selector for just these nodes. An override then stays one line.


def matching(plan: core.Plan, selector: str) -> Selection:
    """Of the nodes that match, those with something to decide; the grey ones if there are no others."""
    found = plan.select(selector)
    return Selection(tuple(key for key in found if key in plan.nodes) or found, selector)


def search(plan: core.Plan, query: str) -> Selection:
    """An id, an op type, a scope, a selector, or else any part of an id, of a scope or of an output's name."""
    query = query.strip()
    if any(node.id == query for node in plan.graph_nodes):
        return Selection((query,))
    folded = query.casefold()
    for op_type in {node.op_type for node in plan.graph_nodes}:
        if op_type.casefold() == folded:
            return matching(plan, f"op:{op_type}")
    if any(query in scope for scope in plan.scopes.values()):
        return matching(plan, selector_of(query))
    if not query.startswith(("op:", "id:", "scope:")):
        found = [key for key, scope in plan.scopes.items() if folded in " ".join((key, *scope[-1:])).casefold()]
        found = found or [
            node.id for node in plan.graph_nodes if any(folded in name.casefold() for name in node.outputs)
        ]
        if found:
            return Selection(tuple([key for key in found if key in plan.nodes] or found))
        if not fnmatch.filter(plan.scopes, query) and any(
            fnmatch.filter(scope, query) for scope in plan.scopes.values()
        ):
            return matching(plan, f"scope:{query}")
    return matching(plan, query)


def twins(outline: Outline, plan: core.Plan, ids: tuple[str, ...]) -> Selection:
    """The same nodes in every layer."""
    found: set[str] = set()
    for key in ids[:200]:
        if key not in found:
            found.update(plan.twins(key))
    return Selection((*ids, *sorted(found.difference(ids), key=outline.index.__getitem__)))
