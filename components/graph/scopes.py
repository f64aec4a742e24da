"""The tree of name scopes, such as /encoder/block.3/attention, that leads through a big graph."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, field

import core

PART = 240  # Nodes. Netron draws this many in about a second.
FAN = 60  # A scope with more children than this groups them.


@dataclass
class Scope:
    label: str
    parent: int | None
    selector: str | None  # The glob of its ids, where one exists.
    own: list[int] = field(default_factory=list)  # Its nodes that are in none of its children.
    nodes: list[int] = field(default_factory=list)  # All of them, in graph order.


@dataclass
class _Branch:
    label: str
    prefix: str | None = None
    own: list[int] = field(default_factory=list)
    children: dict[str, "_Branch"] = field(default_factory=dict)


def prefixes(node_id: str) -> list[str]:
    """The scopes around an id, outermost first, each with its separator."""
    separator = "/" if "/" in node_id else "."
    return [node_id[: at + 1] for at, letter in enumerate(node_id) if letter == separator and at > 0]


def glob_of(prefix: str) -> str:
    # A leading bracket keeps "id:" and "op:" from being read as a selector's kind.
    return f"[{prefix[0]}]{glob.escape(prefix[1:])}*" if prefix[:3] in ("id:", "op:") else f"{glob.escape(prefix)}*"


def _grow(nodes: Sequence[core.Node], drawn: Sequence[int]) -> _Branch:
    root = _Branch("All nodes")
    for index in drawn:
        branch = root
        for prefix in prefixes(nodes[index].id)[:32]:
            if prefix not in branch.children:
                label = prefix[len(branch.prefix or "") : -1].lstrip("/") or prefix
                branch.children[prefix] = _Branch(label, prefix)
            branch = branch.children[prefix]
        branch.own.append(index)
    return root


def _tidy(branch: _Branch) -> _Branch:
    """Join chains of only children, and cut what is too long to scan into parts."""
    while branch.prefix and not branch.own and len(branch.children) == 1:
        (child,) = branch.children.values()
        branch = _Branch(f"{branch.label}/{child.label}", child.prefix, child.own, child.children)
    children = [_tidy(child) for child in branch.children.values()]
    own = branch.own
    if len(own) > PART:
        parts = [own[start : start + PART] for start in range(0, len(own), PART)]
        children += [
            _Branch(f"nodes {at * PART + 1:,}–{at * PART + len(part):,}", own=part) for at, part in enumerate(parts)
        ]
        own = []
    while len(children) > FAN:
        groups = [children[start : start + FAN // 2] for start in range(0, len(children), FAN // 2)]
        children = [
            _Branch(
                f"{group[0].label.split(' … ')[0]} … {group[-1].label.split(' … ')[-1]}",
                children={str(at): child for at, child in enumerate(group)},
            )
            for group in groups
        ]
    return _Branch(branch.label, branch.prefix, own, {str(at): child for at, child in enumerate(children)})


def scope_tree(nodes: Sequence[core.Node], drawn: Sequence[int]) -> list[Scope]:
    """Every scope, each after its parent. The first is the whole model."""
    scopes: list[Scope] = []
    pending: list[tuple[_Branch, int | None]] = [(_tidy(_grow(nodes, drawn)), None)]
    while pending:
        branch, parent = pending.pop()
        pending += [(child, len(scopes)) for child in reversed(branch.children.values())]
        scopes.append(Scope(branch.label, parent, glob_of(branch.prefix) if branch.prefix else None, branch.own))
    for scope in reversed(scopes):
        scope.nodes = sorted(scope.nodes + scope.own)
        if scope.parent is not None:
            scopes[scope.parent].nodes += scope.nodes
    return scopes
