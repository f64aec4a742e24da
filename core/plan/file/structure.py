"""A graph as a locked plan describes it: enough to find its nodes again in another export of the model."""

import graphlib
import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from ...errors import InputError
from ...model.graph import Graph, Node
from ...model.scopes import Scope, find_scopes, from_name
from ...targets.op_table import LOOKUPS, MOVES, PRODUCTS

_COMMUTATIVE = frozenset({"Add", "Mul", "Sum", "Mean", "Max", "Min", "Equal"})
_BY_STRUCTURE = re.compile(r"block\.\d+")
_CONSTANT = re.compile(r"constant:(.*)\[([\d, ]*)]", re.DOTALL)
_IN_BODY = -1  # The input position given to the edge from an If, a Loop or a Scan to each node inside it.


class Place(BaseModel):
    """Where a node stands, for finding it in another export of the model."""

    op: str
    inputs: list[str] = Field(description="For each: node:ID, constant:NAME[SHAPE], input:NAME, or empty.")
    parent: str | None = Field(None, description="The node whose subgraph it is in.")
    scope: tuple[str, ...] = Field((), description="Its modules, outermost first, where its id does not give them.")
    writes: str | None = Field(None, description="Of a Constant: the NAME that its readers know it by.")


def describe(graph: Graph) -> dict[str, dict[str, Any]]:
    """The fields of each node's `Place`, by id. Call it through `graph.derived`."""

    def origin(name: str) -> str:
        if name in graph.constants:
            return f"constant:{name}{list(graph.constants[name].dims)}"
        return f"node:{graph.producer[name].id}" if name in graph.producer else name and f"input:{name}"

    def place(node: Node, scope: Scope) -> dict[str, Any]:
        known = {
            "parent": node.parent,
            "scope": scope != from_name(node.id) and scope,
            "writes": node.op == "Constant" and node.outputs[0],
        }
        return {"op": node.op, "inputs": list(map(origin, node.inputs))} | {key: v for key, v in known.items() if v}

    return {node.id: place(node, scope) for node, scope in zip(graph.nodes, graph.derived(find_scopes))}


class Label(NamedTuple):
    """What identifies a node apart from its position. It ignores the names and values of weights."""

    op: str
    shapes: tuple[tuple[int, ...], ...]  # Of its constants, with axes sorted and those of length 1 dropped.

    @property
    def is_layer(self) -> bool:
        return self.op in PRODUCTS


class Structure:
    """The described nodes except Constants, indexed in topological order."""

    def __init__(self, places: Mapping[str, Place]) -> None:
        self.places = places
        self.ids = _in_order({node: place for node, place in places.items() if place.op != "Constant"})
        self.index_of = {node: index for index, node in enumerate(self.ids)}
        self.labels: list[Label] = []
        self.constants: list[list[str]] = []  # The names of each node's constants.
        self.names: list[tuple[str, ...]] = []  # The names of each node's weights, sorted.
        self.producers: list[list[tuple[int, int]]] = [[] for _ in self.ids]  # Pairs of input position and producer.
        self.readers: list[list[tuple[int, int]]] = [[] for _ in self.ids]
        self.inputs: set[str] = set()
        # Look through the Identity with which torch shares equal weights, and the Cast that converters put after one.
        self._passed_on: dict[str, str] = {}
        for index, node in enumerate(self.ids):
            self._add(index, places[node])

    @classmethod
    def of(cls, graph: Graph, nodes: Collection[str]) -> "Structure":
        return cls({node: Place(**place) for node, place in graph.derived(describe).items() if node in nodes})

    def _add(self, index: int, place: Place) -> None:
        origins = [self._passed_on.get(origin, origin) for origin in place.inputs]
        found = [match for origin in origins if (match := _CONSTANT.fullmatch(origin))]
        if found and place.op in ("Identity", "Cast"):
            self._passed_on[f"node:{self.ids[index]}"] = origins[0]
        dims = [tuple(sorted(size for size in map(int, re.findall(r"\d+", one[2])) if size != 1)) for one in found]
        weights = [one[1] for one, shape in zip(found, dims) if math.prod(shape) > 1]
        if place.op in PRODUCTS:  # A Linear may be exported as Gemm or MatMul, with its bias inside or apart.
            label = Label("MatMul" if place.op == "Gemm" else place.op, tuple(sorted(dims, key=math.prod)[-1:]))
        # Their constants are shapes, which another export may compute.
        elif place.op in MOVES and place.op not in LOOKUPS:
            label, weights = Label(place.op, ()), []
        else:
            label = Label(place.op, tuple(sorted(dims)))
        self.inputs.update(origin[6:] for origin in origins if origin.startswith("input:"))
        self.labels.append(label)
        self.constants.append([one[1] for one in found])
        self.names.append(tuple(sorted(weights)))
        edges = [(port * (place.op not in _COMMUTATIVE), origin) for port, origin in enumerate(place.inputs)]
        for port, origin in (*edges, (_IN_BODY, f"node:{place.parent}" if place.parent else "")):
            if origin.startswith("node:") and (producer := self.index_of.get(origin[5:])) is not None:
                self.producers[index].append((port, producer))
                self.readers[producer].append((port, index))

    def are_copies(self, ids: Collection[str]) -> bool:
        """Whether these nodes read the same values, and feed no described node."""
        inputs = {tuple(self.places[node].inputs) for node in ids}
        return len(inputs) == 1 and not any(self.readers[self.index_of[node]] for node in ids)

    def scope(self, node: str) -> Scope:
        return self.places[node].scope or from_name(node)

    def module(self, index: int) -> str:
        """The node's innermost scope, if an exporter named it."""
        return next((name for name in self.scope(self.ids[index])[-1:] if not _BY_STRUCTURE.fullmatch(name)), "")


def _in_order(places: Mapping[str, Place]) -> list[str]:
    """Sort topologically, since a tool that sorts a JSON file's keys loses the graph's order."""
    needs = {
        node: [*(origin[5:] for origin in place.inputs if origin.startswith("node:")), *filter(None, [place.parent])]
        for node, place in places.items()
    }
    try:
        return [node for node in graphlib.TopologicalSorter(needs).static_order() if node in places]
    except graphlib.CycleError as error:
        raise InputError(f"The plan's structure has a cycle at '{error.args[1][0]}'. Save the plan again.") from None
