"""A user's colour for the nodes that a selector matches."""

import difflib
import fnmatch
import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InputError
from ..model.graph import Graph
from ..targets.lowtype import DType, low_type
from ..targets.op_table import COLOURS, Colour

_BY_OP, _BY_GLOB, _BY_ID = range(3)


@dataclass(frozen=True)
class Override:
    """`selector` is a node id, a glob over ids, `op:TYPE`, or `id:` before an exact id."""

    selector: str
    colour: Colour
    note: str = ""  # Why; it becomes part of the node's reason.
    tuned: bool = False  # Made by the search, which may replace it. A user's override is fixed.
    dtype: DType | None = None  # With `always`: this low type, whatever the plan's is.
    keep_weights: bool = False  # With `never`: its weights stay fp32 too, in a plan that stores weights low.

    def __post_init__(self) -> None:
        if self.dtype is not None and (low_type(self.dtype) and self.colour != "always"):
            raise InputError(f"Only an `always` override has a type. Make it always, or leave out {self.dtype}.")
        if self.keep_weights and self.colour != "never":
            raise InputError("Only a `never` override can keep weights in fp32. Make it never, or leave that out.")
        if self.colour not in COLOURS:
            raise InputError(f"'{self.colour}' is not a colour. Use always, follow or never.")


def match(graph: Graph, selector: str) -> tuple[int, list[int]]:
    """The selector's strength, and the indexes of the nodes that it matches."""
    if selector in graph.index_of and not selector.startswith(("id:", "op:")):
        return _BY_ID, [graph.index_of[selector]]
    if selector.startswith("id:") and selector[3:] in graph.index_of:
        return _BY_ID, [graph.index_of[selector[3:]]]
    if selector.startswith("op:"):
        strength, found = _BY_OP, [node.index for node in graph.nodes if selector[3:] in (node.op_type, node.op)]
    elif selector.startswith("id:"):
        strength, found = _BY_ID, []
    else:
        strength, found = _BY_GLOB, _globbed(graph, selector)
    if not found:
        raise InputError(f"The selector '{selector}' matches no node. {_suggestion(graph, selector)}")
    return strength, found


def _globbed(graph: Graph, pattern: str) -> list[int]:
    """Brackets that occur in an id, as in `block[0]/MatMul`, stand for themselves. Others are a set of characters."""

    def as_meant(brackets: re.Match[str]) -> str:
        is_literal = brackets[0] not in ("[[]", "[*]", "[?]") and any(brackets[0] in node.id for node in graph.nodes)
        return glob.escape(brackets[0]) if is_literal else brackets[0]

    for reading in dict.fromkeys((re.sub(r"\[[^]]*]", as_meant, pattern), pattern)):
        fits = re.compile(fnmatch.translate(reading)).match
        if found := [node.index for node in graph.nodes if fits(node.id)]:
            return found
    return []


def _suggestion(graph: Graph, selector: str) -> str:
    ops = sorted({node.op_type for node in graph.nodes})
    if selector.startswith("op:"):
        near = difflib.get_close_matches(selector[3:], ops, cutoff=0.5) or ops[:20]
        return "Try " + ", ".join(f"op:{op}" for op in near) + "."
    wanted = selector.removeprefix("id:")
    ids = list(graph.index_of)
    near = [f"op:{op}" for op in ops if op.lower() == wanted.lower()]
    near += [name for name in ids if wanted.strip("*").lower() in name.lower()][:3]
    near = near or difflib.get_close_matches(wanted, ids[:5000], cutoff=0.4) or ids[:3]
    return "Try " + ", ".join(f"'{name}'" for name in near) + ", a glob over ids, or op:TYPE."


def winners(graph: Graph, overrides: Sequence[Override]) -> dict[int, Override]:
    """Each matched node's override: an id beats a glob, a glob beats `op:`, and of two alike the later wins."""
    best: dict[int, tuple[int, Override]] = {}
    for override in overrides:
        strength, found = match(graph, override.selector)
        for index in found:
            if index not in best or best[index][0] <= strength:
                best[index] = strength, override
    return {index: override for index, (_, override) in best.items()}
