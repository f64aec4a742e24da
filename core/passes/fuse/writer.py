"""Collects the nodes that fusions add. They are fp32, and each has the type that it is to be given with the Casts.

Nothing is removed here. A new node takes over a value's name, and `assemble.py` drops what is no longer read.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ...model import walk, wire
from ...model.facts import Facts
from ...model.graph import Body, Node
from ...model.recipes import Recipe
from ...model.shapes.dims import Dim, Dims
from ...targets.lowtype import LowType, Precision
from ...targets.target import Target
from .fusion import Fusion, Unfusable
from .lengths import Lengths
from .source import Source

LATER = "halfwise.later"  # The domain of a standard op until the graph has been upgraded to an opset that has it.
MAIN: Body = None, 0


@dataclass(frozen=True)
class Setting:
    """What a plan tells the fusions. Nodes are given by their indexes."""

    target: Target
    low: LowType
    type_of: Callable[[int], Precision]
    written: Callable[[str], Precision]  # The type that a value is computed in.
    kept_apart: Mapping[int, str]  # Nodes that no fusion may take in, each with a clause that says why.
    facts: Facts
    saturated: Collection[str]  # The constants that were huge before a repair made them fit the low type.
    against_opset: Callable[[int], str | None]  # Why the graph must not be upgraded that far, as a clause.
    unpacked: Collection[int] = ()  # As `Candidates.unpacked` gives them.


@dataclass(eq=False)
class Made:
    """A fusion as it was written."""

    fusion: Fusion
    precision: Precision
    nodes: list[int]  # The source's nodes that it replaces.
    main: "NewNode | None" = None
    opset: int = 0  # The least that it needs.
    left_out: list[str] = field(default_factory=list)  # For each part that it could not take in, and why.

    @property
    def op_type(self) -> str:
        return self.main.proto.op_type if self.main else ""


@dataclass(eq=False)
class NewNode:
    proto: NodeProto
    place: Node  # The source's node that it goes next to.
    made: Made | None  # None for shape arithmetic that serves no fusion.
    precision: Precision

    @property
    def added_for(self) -> Node:
        """Its fusion's anchor, or else the node whose shape arithmetic it does."""
        return self.made.fusion.anchor if self.made else self.place


class Writer:
    """Equal nodes and constants are added once, so layers share what they derive from a mask or a table."""

    def __init__(self, source: Source, lengths: Lengths, setting: Setting) -> None:
        self.source, self.setting, self.lengths, self._graph = source, setting, lengths, source.graph
        self.opset, self.names = self._graph.opsets.get("", 0), walk.Names.of(self._graph.proto.graph)
        self.producer: dict[str, NewNode] = {}
        self.renamed: dict[str, str] = {}  # New values that take the names of the source's.
        self.tensors: dict[str, tuple[TensorProto, Body]] = {}
        self.weight_sources: dict[str, tuple[str, ...]] = {}  # The weights that each new one is made of.
        # What one fusion leaves for a later one: a value as [batch, tokens, channels], or as a product and its bias.
        self.hidden_states: dict[Hashable, str] = {}
        self.biased: dict[str, tuple[str, str]] = {}
        self._known: dict[Hashable, str] = {}

    def begin(self, place: Node, made: Made | None = None) -> None:
        self._place, self._made = place, made
        self.precision: Precision = made.precision if made else "fp32"  # Of the nodes that are added next.

    @property
    def made(self) -> Made:
        assert self._made, "only a fusion has a type"
        return self._made

    def obstacle(self, nodes: Sequence[int]) -> str | None:
        """Why the fusion cannot stand for these nodes, as a clause."""
        if reason := next(filter(None, map(self.setting.kept_apart.get, nodes)), None):
            return reason
        odd = next((index for index in nodes if self.setting.type_of(index) != self.made.precision), None)
        if odd is None:
            return None
        other = self._graph.source_id(odd)
        return f"'{other}' is {self.setting.type_of(odd)}, and the rest is {self.made.precision}"

    def takes(self, part: str, nodes: Iterable[Node]) -> bool:
        """Takes in nodes that the fusion can do without, if it may. `part` is what to call them."""
        indexes = self.source.view.indexes(*nodes)
        if reason := self.obstacle(indexes):
            self.made.left_out.append(f"{part}, because {reason}")
        else:
            self.made.nodes += indexes
        return not reason

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Adds a standard op of the graph's opset, and returns its result."""
        key = op_type, inputs, repr(attributes), self.precision, self._place.body
        if key not in self._known:
            self._known[key] = self.node(op_type, inputs, 1, **attributes).proto.output[0]
        return self._known[key]

    def node(self, op_type: str, inputs: Sequence[str], outputs: int, **attributes: Any) -> NewNode:
        name = self.names.fresh(f"{self._made.fusion.anchor.id if self._made else self._place.id}/{op_type}")
        results = [self.names.fresh(f"{name}_output_{at}") for at in range(outputs)]
        last = max(at for at, given in enumerate(inputs) if given)
        proto = helper.make_node(op_type, inputs[: last + 1], results, name, **attributes)
        new = NewNode(proto, self._place, self._made, self.precision)
        self.producer |= dict.fromkeys(results, new)
        return new

    def fused(self, op: str, *inputs: str, outputs: int = 1, since: int = 0, **attributes: Any) -> list[str]:
        """Adds the fusion's main node. `op` has its domain in front, or is standard from the opset `since` on."""
        domain, _, op_type = op.rpartition(".")
        if since > self.opset:
            if reason := self.setting.against_opset(since):
                raise Unfusable(f"it needs the {op_type} of opset {since}, and {reason}")
            domain, self.made.opset = LATER, since
        self.made.main = self.node(op_type, inputs, outputs, domain=domain or None, **attributes)
        return list(self.made.main.proto.output)

    def replace(self, name: str, value: str) -> None:
        """Makes the new `value` stand for the source's value `name`."""
        if value in self._graph.producer or value not in self.producer or value in self.renamed:
            value = self.node("Identity", [value], 1).proto.output[0]
        self.renamed[value], self.producer[name] = name, self.producer[value]

    def read(self, name: str) -> str:
        """The name under which to read a value of the source: the first that it has in the same type."""
        first = self.source.view.name(name)
        if first in self._graph.constants:
            tensor = self._graph.constants[first]
            # The first of several equal small constants may be in another subgraph.
            return self.constant(numpy_helper.to_array(tensor)) if self.source.view.is_merged(first) else first
        return first if self.setting.written(first) == self.setting.written(name) else name

    def constant(self, values: np.ndarray) -> str:
        key = values.dtype.str, values.shape, values.tobytes(), self._place.body
        if key not in self._known:
            self._known[key] = self._add(numpy_helper.from_array(values), "constant", self._place.body)
        return self._known[key]

    def number(self, value: float) -> str:
        return self.constant(np.array(value, np.float32))

    def integers(self, values: int | Sequence[int]) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, recipe: Recipe, *sources: str) -> str:
        """A weight made of the weights `sources`. A large one goes in the main graph, for all branches to share."""
        if sources and recipe == self._graph.weights.recipe(self._graph.constants[sources[0]]):
            return self.read(sources[0])
        if (key := recipe.to_text()) not in self._known:
            tensor = self._graph.weights.store(TensorProto(), recipe)
            if wire.key_of(tensor) is None:
                return self.constant(numpy_helper.to_array(tensor))
            self._known[key] = self._add(tensor, "weight", MAIN)
            self.weight_sources[self._known[key]] = sources
        return self._known[key]

    def _add(self, tensor: TensorProto, noun: str, body: Body) -> str:
        tensor.name = self.names.fresh(f"{self._place.id}/{noun}")
        self.tensors[tensor.name] = tensor, body
        return tensor.name

    def transpose(self, value: str, order: Sequence[int]) -> str:
        return value if list(order) == sorted(order) else self.op("Transpose", value, perm=list(order))

    def reshape(self, value: str, dims: Dims, wanted: Dims) -> str:
        """`dims` is the shape that `value` has."""
        if dims == wanted:
            return value
        fixed = fixed_target(dims, wanted)
        return self.op("Reshape", value, self.integers(fixed) if fixed else self.shape(wanted))

    def shape(self, dims: Iterable[Dim | str]) -> str:
        """A vector of these lengths at run time. A string names a vector that is there already."""
        parts = [dim if isinstance(dim, str) else self._length(dim) for dim in dims]
        return self.op("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def axes(self, value: str, *axes: int) -> str:
        """A vector of the lengths of these axes of `value`."""
        return self.op("Gather", self.op("Shape", value), self.integers(axes))

    def _length(self, dim: Dim) -> str:
        if isinstance(dim, int):
            return self.integers([dim])
        first = self._graph.nodes[min(self._made.fusion.nodes)] if self._made else self._place
        if home := self.lengths.home(dim, first):
            return self.axes(*home)
        if dim.symbol:
            raise Unfusable("the length of one of its axes is known only inside it")
        total = ""
        for factors in dim.factors:
            term = self._length(factors[0])
            for factor in factors[1:]:
                term = self.op("Mul", term, self._length(factor))
            total = self.op("Add", total, term) if total else term
        return total


def fixed_target(dims: Dims | None, wanted: Sequence[Dim]) -> list[int] | None:
    """A constant that makes a Reshape turn `dims` into `wanted`, by 0 for "the same" and -1 for "the rest"."""
    own = dims or ()
    target = [dim if isinstance(dim, int) else 0 if own[at : at + 1] == (dim,) else -1 for at, dim in enumerate(wanted)]
    if 0 in wanted or (-1 in target and -1 not in wanted and 0 in target):  # -1 is undefined beside an empty axis.
        return None
    return target if target.count(-1) <= 1 else None
