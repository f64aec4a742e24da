"""Finds nodes from what the user typed. The graph's search box and the table's filter both use it."""

import contextlib
import fnmatch
import glob
import re
from collections.abc import Iterator

import core

from .scopes import selector_of
from .selection import NodeSelection, matching, worth_selecting

_PREFIXES = ("op:", "id:", "scope:")
_BREAK = r"[\W_]"  # What stands between the parts of a name, as in encoder/layer.1/self_attn.
_WILDCARDS = {"*": ".*", "?": "."}
_MOST_STARS = 4  # Each one multiplies the time that a name takes to fail.


def _whole_parts(query: str, *, unfinished: bool = False) -> re.Pattern[str]:
    """Matches the query's parts in a row, in any case and with any separators between them.

    A separator at an end is literal, so /ffn/ leaves out ffn_norm. An `unfinished` last part may go on.
    """
    pieces = re.findall(rf"\*+|\?|[^\W_]+|(?:(?![*?]){_BREAK})+", query)
    body = "".join(
        _WILDCARDS.get(one[0]) or (re.escape(one) if one.isalnum() or at in (0, len(pieces) - 1) else f"{_BREAK}+")
        for at, one in enumerate(pieces)
    )
    start = r"(?<![^\W_])" * query[0].isalnum()
    return re.compile(start + body + r"(?![^\W_])" * (query[-1].isalnum() and not unfinished), re.IGNORECASE)


def _around_values(plan: core.Plan, names: set[str]) -> NodeSelection:
    """Each value's producer. An input or a weight has none, so its consumers are selected."""
    producers = {name: node.id for node in plan.graph_nodes for name in names.intersection(node.outputs)}
    given = names - producers.keys()
    consumers = [node.id for node in plan.graph_nodes if not given.isdisjoint(node.inputs)]
    ids = worth_selecting(plan, list(dict.fromkeys((*producers.values(), *consumers))))
    named = f"'{min(given)}'" + f" and {len(given) - 1:,} more" * (len(given) > 1) if given else ""
    note = f"Selected what reads {named}. An input or a weight has no colour of its own." * bool(given)
    return NodeSelection(ids, note=note)


def _by_name(plan: core.Plan, query: str, pattern: re.Pattern[str]) -> NodeSelection:
    """By a node's id, op or scope. A glob stands for them if it matches just the same nodes."""
    names = ((node.id, node.op_type, *plan.scopes[node.id][-1:]) for node in plan.graph_nodes)
    found, selector = [own[0] for own in names if any(map(pattern.search, own))], f"*{glob.escape(query)}*"
    ids = worth_selecting(plan, found)
    return NodeSelection(ids, selector if len(ids) > 1 and fnmatch.filter(plan.scopes, selector) == found else None)


def _readings(plan: core.Plan, query: str) -> Iterator[NodeSelection]:
    """What the query may mean, the likeliest first."""
    if query in plan.scopes:
        yield NodeSelection((query,))
    for op_type in {node.op_type for node in plan.graph_nodes}:
        if op_type.casefold() == query.casefold():
            yield matching(plan, f"op:{op_type}")
    if any(query in scope for scope in plan.scopes.values()):
        yield matching(plan, selector_of(query))
    if query.startswith(_PREFIXES):
        yield matching(plan, query)  # Its error suggests other selectors.
    values = {name for node in plan.graph_nodes for name in (*node.inputs, *node.outputs) if name}
    yield _around_values(plan, values & {query})
    for selector in (query, f"scope:{query}") if set(query) & set("*?[") else ():
        with contextlib.suppress(core.InputError):  # It matches no node.
            yield matching(plan, selector)
    if len(re.findall(r"\*+", query)) > _MOST_STARS:
        return
    whole = _whole_parts(query)
    # A word may be unfinished, but a number never is: layer.1 must not find layer.10.
    for pattern in (whole, *[_whole_parts(query, unfinished=True)] * query[-1].isalpha()):
        yield _by_name(plan, query, pattern)
        yield _around_values(plan, set(filter(pattern.search, values)))
    explained = tuple(key for key, one in plan.nodes.items() if whole.search(f"{one.reason} {one.weights_reason}"))
    yield NodeSelection(explained, note=f"No name has '{query}', so these are the nodes whose reason does.")


def search(plan: core.Plan, query: str) -> NodeSelection:
    """By an id, an op, a scope or a selector; else by whole parts of a node's or a value's name; else by reason."""
    query = query.strip()
    if not query:
        return NodeSelection()
    if found := next((one for one in _readings(plan, query) if one.ids), None):
        return found
    raise core.InputError(
        f"No node matches '{query}'. A search goes by whole parts of a name, such as layer.1 or layer.*.attention."
    )
