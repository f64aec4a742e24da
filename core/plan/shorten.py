"""Says with a few selectors what a long list of ids says."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from .overrides import Override
from .plan import Plan, rules_of
from .selectors import BY_ID, Catalogue, catalogue

FEW = 4  # Up to this many overrides are left as they are.
_SPARE = 2  # A fix may keep this many more light nodes in fp32 for each one that it needs.


def shorten(plan: Plan, overrides: Iterable[Override], *, exact: bool = False) -> tuple[Override, ...]:
    """Fewer overrides that do as much, added to `plan`, as these overrides of single nodes.

    A `never` may take more light nodes along, such as the rest of a norm or the same norm in other layers, but never
    a heavy one. With `exact`, no other node is matched.
    """
    overrides = tuple(dict.fromkeys(overrides))
    if len(overrides) <= FEW:
        return overrides
    nodes, found = rules_of(plan).source.derived(catalogue), list[Override]()
    alike: dict[tuple[object, ...], list[Override]] = {}
    for override in overrides:
        alike.setdefault((override.says, override.keep_weights), []).append(override)
    for first, *others in alike.values():
        wanted = {nodes.ids[index] for one in (first, *others) for index in nodes.match(one.selector)[1]}
        may_widen = first.colour == "never" and not exact
        already = [node for node, decision in plan.nodes.items() if may_widen and not decision.is_low]
        spare, of_weights = _SPARE * may_widen, bool(first.weights)
        selectors = cover(plan, wanted, already, spare, with_constants=not exact, of_weights=of_weights)
        found += [replace(first, selector=one) for one in selectors]
    return tuple(found)


def cover(
    plan: Plan,
    wanted: Collection[str],
    harmless: Collection[str] = (),
    spare: int = 0,
    *,
    with_constants: bool = True,
    of_weights: bool = False,
) -> list[str]:
    """Selectors that win on all of `wanted` when added to `plan`, chosen greedily: for colours, or else `of_weights`.

    They may match `harmless` nodes too, and up to `spare` other light nodes for each wanted one.
    `with_constants` lets them match any Constant, since a Constant takes its readers' type anyway.
    """
    graph = rules_of(plan).source
    nodes = graph.derived(catalogue)
    left = {graph.index_of[node] for node in wanted}
    free = left.union(map(graph.index_of.__getitem__, harmless))
    strengths = {override: nodes.match(override.selector)[0] for override in plan.overrides}
    winning = plan.overridden(of_weights=of_weights)
    to_beat = {graph.index_of[node]: strengths[override] for node, override in winning.items()}
    options: dict[str, tuple[set[int], int]] = {}  # The wanted nodes that each wins on, and its number of others.
    for selector in dict.fromkeys(one for index in sorted(left) for one in _wider(nodes, index)):
        strength, matched = nodes.find(selector)
        won = [index for index in matched if to_beat.get(index, -1) <= strength < BY_ID]
        others = [node for index in won if index not in free and (node := graph.nodes[index]).id in plan.nodes]
        others = [node for node in others if not with_constants or node.op != "Constant"]
        if not any(node.heavy for node in others):
            options[selector] = left.intersection(won), len(others)
    chosen = []
    while left:
        gains = ((len(own & left), others, selector) for selector, (own, others) in options.items())
        useful = {name: (gain, -others) for gain, others, name in gains if gain > 1 and others <= spare * gain}
        if not useful:
            break
        options = {selector: options[selector] for selector in useful}
        chosen.append(max(useful, key=useful.__getitem__))
        left -= options[chosen[-1]][0]
    return chosen + [f"id:{nodes.ids[index]}" for index in sorted(left)]


def _wider(nodes: Catalogue, index: int) -> Iterator[str]:
    """Selectors that match this node and others like it, the plainest first."""

    def in_any_layer(name: str) -> str:
        return re.sub(r"\d+", "*", glob.escape(name))

    node, scope = nodes.ids[index], nodes.scopes[index]
    yield f"op:{nodes.ops[index]}"
    for name in reversed(scope):
        yield f"scope:{glob.escape(name)}"
        yield f"scope:{in_any_layer(name)}"
    for name in scope[-1:]:
        yield f"scope:*{in_any_layer(name.rpartition('.')[2])}"
    module, slash, leaf = node.rpartition("/")
    if slash:
        yield f"{in_any_layer(module)}/{glob.escape(leaf)}"
        yield f"*/{glob.escape(leaf)}"
