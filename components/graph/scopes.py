"""The tree of scopes, such as encoder.block.3.attention, that leads through a big graph."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, field

PART = 240  # Nodes. Netron draws this many in about a second.
MAX_CHILDREN = 60  # A scope with more children than this groups them.


@dataclass
class ScopeEntry:
    label: str
    name: str | None = None  # None for the root, and for a part of a list that is too long.
    own: list[int] = field(default_factory=list)  # Its nodes that are in none of its children.
    children: list["ScopeEntry"] = field(default_factory=list)
    parent: int | None = None  # A position in the list that `scope_tree` gives.
    nodes: list[int] = field(default_factory=list)  # All of them, in graph order.
    drawn: list[int] = field(default_factory=list)  # The nodes that an excerpt of it draws.

    @property
    def selector(self) -> str | None:
        return self.name and selector_of(self.name)


def selector_of(scope: str) -> str:
    return f"scope:{glob.escape(scope)}"


def _build_tree(paths: Sequence[tuple[str, ...]], listed: Sequence[int]) -> ScopeEntry:
    root = ScopeEntry("All nodes")
    by_path: dict[tuple[str, ...], ScopeEntry] = {}
    for index in listed:
        branch = root
        for depth, name in enumerate(paths[index], 1):
            if (path := paths[index][:depth]) not in by_path:
                by_path[path] = ScopeEntry(_label(name, branch.name), name)
                branch.children.append(by_path[path])
            branch = by_path[path]
        branch.own.append(index)
    return root


def _label(name: str, outer: str | None) -> str:
    """A scope's label, without what the scope around it already says."""
    return name[len(outer) + 1 :] if outer and name.startswith((f"{outer}.", f"{outer}_")) else name


def _balanced(branch: ScopeEntry) -> ScopeEntry:
    """Join chains of only children, and cut what is too long to scan into parts."""
    while branch.name and not branch.own and len(branch.children) == 1:
        (child,) = branch.children
        branch = ScopeEntry(f"{branch.label}.{child.label}", child.name, child.own, child.children)
    children, own = [_balanced(child) for child in branch.children], branch.own
    if len(own) > PART:
        for start in range(0, len(own), PART):
            part = own[start : start + PART]
            children.append(ScopeEntry(f"nodes {start + 1:,}–{start + len(part):,}", own=part))
        own = []
    while len(children) > MAX_CHILDREN:
        groups = [children[start : start + MAX_CHILDREN // 2] for start in range(0, len(children), MAX_CHILDREN // 2)]
        labels = (f"{group[0].label.split(' … ')[0]} … {group[-1].label.split(' … ')[-1]}" for group in groups)
        children = [ScopeEntry(label, children=group) for label, group in zip(labels, groups)]
    return ScopeEntry(branch.label, branch.name, own, children)


def scope_tree(paths: Sequence[tuple[str, ...]], listed: Sequence[int]) -> list[ScopeEntry]:
    """Every scope, each after its parent. The first is the whole model. `paths` has each node's scopes."""
    scopes: list[ScopeEntry] = []
    pending = [_balanced(_build_tree(paths, listed))]
    while pending:
        scope = pending.pop()
        for child in reversed(scope.children):
            child.parent = len(scopes)
            pending.append(child)
        scopes.append(scope)
    for scope in reversed(scopes):
        scope.nodes = sorted([*scope.own, *(at for child in scope.children for at in child.nodes)])
    return scopes
