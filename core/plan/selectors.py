"""Which nodes a selector matches."""

import difflib
import fnmatch
import functools
import glob
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from ..errors import InputError
from ..model.graph import Graph
from ..model.scopes import Scope, find_scopes
from ..model.scopes.names import of_path

BY_OP, BY_GLOB, BY_ID = range(3)  # A selector's strength, lowest precedence first. A scope ranks as a glob.


class Catalogue:
    """The ids, ops and scopes that selectors match against, from a graph or from a locked plan's description of one."""

    def __init__(self, ids: Sequence[str], ops: Sequence[str], scopes: Callable[[], Sequence[Scope]]) -> None:
        """`ops` include their domain. `scopes` is called only if a selector needs it."""
        self.ids, self.ops, self._scopes = ids, ops, scopes
        self.index_of = {node: index for index, node in enumerate(ids)}

    @functools.cached_property
    def scopes(self) -> Sequence[Scope]:
        return self._scopes()

    @functools.cached_property
    def by_scope(self) -> dict[str, list[int]]:
        """The nodes in or below each scope. A list of modules, such as encoder.layer, counts as a scope too."""
        found, around = defaultdict(list), functools.cache(_with_lists)
        for index, scope in enumerate(self.scopes):
            for name in around(scope):
                found[name].append(index)
        return dict(found)

    def find(self, selector: str) -> tuple[int, list[int]]:
        """The selector's strength, and the indexes of the nodes that it matches, which may be none."""
        if selector.startswith("op:"):
            wanted = selector[3:]
            return BY_OP, [index for index, op in enumerate(self.ops) if wanted in (op, op.rpartition(".")[2])]
        if selector.startswith("id:") or selector in self.index_of:
            index = self.index_of.get(selector.removeprefix("id:"))
            return BY_ID, [] if index is None else [index]
        if selector.startswith("scope:") and (found := self._in_scopes(selector[6:])):
            return BY_GLOB, found
        return BY_GLOB, [self.index_of[node] for node in _globbed(self.ids, selector)]

    def match(self, selector: str) -> tuple[int, list[int]]:
        """As `find`, but a selector that matches nothing is an error."""
        strength, found = self.find(selector)
        if not found:
            raise InputError(f"The selector '{selector}' matches no node. {self._suggestion(selector)}")
        return strength, found

    def _in_scopes(self, pattern: str) -> list[int]:
        if pattern in self.by_scope:
            return self.by_scope[pattern]
        dotted = "".join(of_path(pattern)[-1:]) if "/" in pattern else pattern  # Accept a path copied from an id.
        return sorted({index for name in _globbed(self.by_scope, dotted) for index in self.by_scope[name]})

    def _suggestion(self, selector: str) -> str:
        ops = sorted({op.rpartition(".")[2] for op in self.ops})
        if selector.startswith("op:"):
            near = difflib.get_close_matches(selector[3:], ops, cutoff=0.5) or ops[:20]
            return "Try " + ", ".join(f"op:{op}" for op in near) + "."
        if selector.startswith("scope:"):
            near = _nearest(selector[6:], sorted(self.by_scope, key=len))
            listed = ", ".join(f"'scope:{name}'" for name in near)
            return f"Try {listed}." if near else "This model has no scopes: use an id, a glob over ids, or op:TYPE."
        wanted = selector.removeprefix("id:")
        near = [f"op:{op}" for op in ops if op.lower() == wanted.lower()]
        near += [f"scope:{wanted}"] * bool(self._in_scopes(wanted))
        near = near or _nearest(wanted, self.ids)
        return "Try " + ", ".join(f"'{name}'" for name in near) + ", a glob over ids, scope:GLOB or op:TYPE."


def catalogue(graph: Graph) -> Catalogue:
    """The graph's catalogue. Call it through `graph.derived`, which caches it."""
    return Catalogue(list(graph.index_of), [node.op for node in graph.nodes], lambda: graph.derived(find_scopes))


def exact_selector(node_id: str) -> str:
    """The shortest selector for this node alone: its id, with `id:` in front only where it would be misread."""
    return f"id:{node_id}" if node_id.startswith(("id:", "op:")) else node_id


def _with_lists(scope: Scope) -> set[str]:
    return {name[: dot.start()] for name in scope for dot in re.finditer(r"\.|$", name)} - {""}


def _nearest(wanted: str, names: Sequence[str]) -> list[str]:
    holding = [name for name in names if wanted.strip("*").lower() in name.lower()][:3]
    return holding or difflib.get_close_matches(wanted, names[:5000], cutoff=0.4) or list(names[:3])


def _globbed(names: Collection[str], pattern: str) -> list[str]:
    """The names that match. Brackets are literal if a name has them, as `block[0]/MatMul` does, and else a glob set."""

    def as_meant(brackets: re.Match[str]) -> str:
        is_literal = brackets[0] not in ("[[]", "[*]", "[?]") and any(brackets[0] in name for name in names)
        return glob.escape(brackets[0]) if is_literal else brackets[0]

    for reading in dict.fromkeys((re.sub(r"\[[^]]*]", as_meant, pattern), pattern)):
        if found := list(filter(re.compile(fnmatch.translate(reading)).match, names)):
            return found
    return []
