"""The ways to choose nodes besides clicking them."""

import re
from dataclasses import dataclass

import core

from .outline import Outline


@dataclass(frozen=True)
class Selection:
    ids: tuple[str, ...] = ()
    selector: str | None = None  # One selector for just these nodes. An override then stays one line.


def matching(plan: core.Plan, selector: str) -> Selection:
    """Of the nodes that match, those with something to decide; the grey ones if there are no others."""
    found = plan.select(selector)
    return Selection(tuple(key for key in found if key in plan.nodes) or found, selector)


def search(plan: core.Plan, query: str) -> Selection:
    """An id, an op type, a selector, or else any part of an id or of an output's name."""
    query = query.strip()
    if any(node.id == query for node in plan.graph_nodes):
        return Selection((query,))
    folded = query.casefold()
    for op_type in {node.op_type for node in plan.graph_nodes}:
        if op_type.casefold() == folded:
            return matching(plan, f"op:{op_type}")
    if not query.startswith(("op:", "id:")):
        found = [node.id for node in plan.graph_nodes if folded in node.id.casefold()]
        found = found or [
            node.id for node in plan.graph_nodes if any(folded in name.casefold() for name in node.outputs)
        ]
        if found:
            return Selection(tuple([key for key in found if key in plan.nodes] or found))
    return matching(plan, query)


def _by_name(outline: Outline, node: core.Node) -> list[str]:
    """Let the number that counts the layers vary, and those before it, which count stages."""
    cut = max(node.id.rfind("/"), 0) or max(node.id.rfind("."), 0)
    parts = re.split(r"(\d+)", node.id[:cut])
    peers = [other.id for other in outline.nodes if other.op_type == node.op_type]

    def varying(free: range) -> list[str]:
        pattern = "".join(r"\d+" if at in free else re.escape(part) for at, part in enumerate(parts))
        return list(filter(re.compile(pattern + re.escape(node.id[cut:])).fullmatch, peers))

    counter = max(range(1, len(parts), 2), key=lambda at: len(varying(range(at, at + 1))), default=None)
    return [] if counter is None else varying(range(1, counter + 1, 2))


def _by_role(outline: Outline, plan: core.Plan, node: core.Node) -> list[str]:
    """For names that say nothing: the same op between the same ops, on weights of the same shapes."""

    def role(other: core.Node) -> object:
        sources = [
            outline.nodes[outline.producer[name]].op_type
            if name in outline.producer
            else name and plan.value(name).shape
            for name in other.inputs
        ]
        return sources, sorted(
            outline.nodes[at].op_type for name in other.outputs for at in outline.readers.get(name, ())
        )

    wanted = role(node)
    return [other.id for other in outline.nodes if other.op_type == node.op_type and role(other) == wanted]


def twins(outline: Outline, plan: core.Plan, ids: tuple[str, ...]) -> Selection:
    """The same nodes in every layer."""
    found: set[str] = set()
    for key in ids[:200]:
        if key not in found:
            node = outline.nodes[outline.index[key]]
            named = _by_name(outline, node)
            found.update(named if len(named) > 1 else _by_role(outline, plan, node))
    return Selection((*ids, *sorted(found.difference(ids), key=outline.index.__getitem__)))
