"""A choice of nodes, and the ways to make one from a selector or from another choice."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import core

from .outline import Outline


@dataclass(frozen=True)
class NodeSelection:
    ids: tuple[str, ...] = ()
    selector: str | None = None  # One selector for just these nodes. An override then stays one line.
    note: str = field(default="", compare=False)  # Why these, where the query named something else than nodes.


def worth_selecting(plan: core.Plan, found: Sequence[str]) -> tuple[str, ...]:
    """Those with something to decide; the grey ones only if there are no others."""
    return tuple(key for key in found if key in plan.nodes) or tuple(found)


def matching(plan: core.Plan, selector: str) -> NodeSelection:
    return NodeSelection(worth_selecting(plan, plan.select(selector)), selector)


def twins(outline: Outline, plan: core.Plan, ids: tuple[str, ...]) -> NodeSelection:
    """The same nodes in every layer."""
    found: set[str] = set()
    for key in ids[:200]:
        if key not in found:
            found.update(plan.twins(key))
    return NodeSelection((*ids, *sorted(found.difference(ids), key=outline.index.__getitem__)))
