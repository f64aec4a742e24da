"""An index over a normalised model: its nodes, edges, types and constants. Large weights are references."""

import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import onnx
from onnx import GraphProto, NodeProto, TensorProto

from . import walk
from .schemas import Schema, find_schema
from .types import FP32, infer_types
from .weights import Weights

T = TypeVar("T")
HEAVY = frozenset({"MatMul", "Gemm", "Conv", "ConvTranspose", "com.microsoft.MatMulNBits"})
CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})
Body = tuple[str | None, int]  # One graph of a model: the id of the node that owns it, and its place among that node's.


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """`inputs` and `outputs` are value names, empty where omitted. `parent` is the id of the enclosing If or Loop."""

    id: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parent: str | None
    heavy: bool  # A MatMul, a MatMulNBits, a Gemm or a convolution.
    index: int = field(repr=False)
    op: str = field(repr=False)  # `op_type`, prefixed with its domain if it has one.
    # `inputs` followed by the outputs of the node's subgraphs, and `outputs` followed by their inputs.
    reads: tuple[str, ...] = field(repr=False)
    writes: tuple[str, ...] = field(repr=False)
    proto: NodeProto = field(repr=False)
    branch: int = field(default=0, repr=False)  # Which of its parent's subgraphs holds it.

    @property
    def body(self) -> Body:
        return self.parent, self.branch


class Graph:
    """Read-only. Nodes are in topological order, with a subgraph's nodes right after the node that owns it."""

    def __init__(
        self, proto: onnx.ModelProto, weights: Weights, origins: Mapping[str, tuple[str, ...]] | None = None
    ) -> None:
        """`origins` has, for each node that a pass added or merged others into, the source nodes whose work it does."""
        self.proto, self.weights, self.origins = proto, weights, origins or {}
        self.opsets = {opset.domain: opset.version for opset in proto.opset_import}
        self.types = infer_types(proto.graph, self.opsets)
        self.nodes: list[Node] = []
        self.constants: dict[str, TensorProto] = {}  # Constant nodes, and initializers that are not also inputs.
        self._index(proto.graph, None, 0)
        self.index_of = {node.id: node.index for node in self.nodes}
        self.producer = {name: node for node in self.nodes for name in node.writes if name}
        readers = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                readers[name].append(node)
        self.readers: dict[str, list[Node]] = dict(readers)
        self.inputs = dict.fromkeys(value.name for value in proto.graph.input)
        self.outputs = dict.fromkeys(value.name for value in proto.graph.output)
        # Inputs with an initializer as their default. Old exporters list every weight this way.
        self.defaults = frozenset(tensor.name for tensor in proto.graph.initializer if tensor.name in self.inputs)
        self._derived: dict[Hashable, Any] = {}

    def _index(self, graph: GraphProto, parent: str | None, branch: int) -> None:
        fed = {value.name for value in graph.input}
        self.constants.update((tensor.name, tensor) for tensor in graph.initializer if tensor.name not in fed)
        for proto in graph.node:
            op = walk.op_of(proto)
            inputs, outputs, held = tuple(proto.input), tuple(proto.output), walk.bodies(proto)
            reads, writes = inputs, outputs
            for body in held:
                reads += tuple(value.name for value in body.output)
                writes += tuple(value.name for value in body.input)
            identity = proto.name, proto.op_type, proto.domain, inputs, outputs, parent
            self.nodes.append(Node(*identity, op in HEAVY, len(self.nodes), op, reads, writes, proto, branch))
            if op == "Constant" and proto.attribute and proto.attribute[0].name == "value":
                self.constants[outputs[0]] = proto.attribute[0].t
            for at, body in enumerate(held):
                self._index(body, proto.name, at)

    def derived(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(graph, *arguments)`, computed once."""
        key = compute, arguments
        if key not in self._derived:
            self._derived.setdefault(key, compute(self, *arguments))  # Of two threads, both get the first result.
        return self._derived[key]

    def source_ids(self, index: int) -> tuple[str, ...]:
        """The ids of the source model's nodes that this node stands for. Usually that is its own."""
        node = self.nodes[index].id
        return self.origins.get(node, (node,))

    def source_id(self, index: int) -> str:
        """The id that names the node to users: the first of `source_ids`, or its own if it has none."""
        return next(iter(self.source_ids(index)), self.nodes[index].id)

    def ids_of(self, indexes: Iterable[int]) -> tuple[str, ...]:
        """All the source's nodes that these stand for."""
        return tuple(dict.fromkeys(source for index in indexes for source in self.source_ids(index)))

    def indexes_of(self, source_id: str) -> tuple[int, ...]:
        """The nodes that stand for a node of the source model, the main one first. Empty for an unknown id."""
        if source_id in self._replacements:
            return self._replacements[source_id]
        return (self.index_of[source_id],) if source_id in self.index_of and source_id not in self.origins else ()

    @functools.cached_property
    def _replacements(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        for node, sources in self.origins.items():
            found |= {source: (*found.get(source, ()), self.index_of[node]) for source in sources}
        return found

    def schema(self, node: Node) -> Schema | None:
        return find_schema(node.domain, node.op_type, self.opsets.get(node.domain, 1))

    def is_fp32(self, name: str) -> bool:
        return self.types.get(name) == FP32

    def sources(self, name: str) -> list[str]:
        """The values that `name` is computed from. For If, Loop and Scan, only those that are passed on as `name`."""
        node = self.producer.get(name)
        if node is None or node.op not in CONTROL_FLOW:
            return list(node.reads) if node else []
        held = walk.bodies(node.proto)
        returned = [[value.name for value in body.output] for body in held]
        if node.op == "If":
            return [names[node.outputs.index(name)] for names in returned]
        skipped = 2 if node.op == "Loop" else 0  # The trip count and the condition.
        initial, carried = node.inputs[skipped:], returned[0][skipped // 2 :]
        received = [value.name for value in held[0].input][skipped:]
        state = len(initial) - walk.attribute(node.proto, "num_scan_inputs", 0)
        if name in node.outputs:
            at = node.outputs.index(name)
            return [*carried[at : at + 1], *initial[:state][at : at + 1]]
        at = received.index(name) if name in received else len(initial)
        return [*initial[at : at + 1], *carried[:state][at : at + 1]]


def fingerprint(graph: Graph) -> str:
    """A hash of the graph's structure, ignoring weight values, storage and metadata. Plans store it."""

    def described(held: onnx.AttributeProto) -> list[Any]:
        if held.type == held.TENSOR:
            return [held.name, held.t.data_type, list(held.t.dims)]
        strings = [text.hex() for text in (held.s, *held.strings)]
        return [held.name, held.i, held.f, list(held.ints), list(held.floats), strings]

    top = graph.proto.graph
    parts: list[Any] = [
        sorted(graph.opsets.items()),
        [[value.name, graph.types.get(value.name)] for value in (*top.input, *top.output)],
        sorted([name, tensor.data_type, list(tensor.dims)] for name, tensor in graph.constants.items()),
        [
            [node.id, node.op, node.reads, node.writes, sorted(map(described, node.proto.attribute))]
            for node in sorted(graph.nodes, key=lambda node: node.id)
        ],
    ]
    return "sha256:" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()
