"""Puts the fused model together from what its outputs need, and folds shape arithmetic on the way."""

import contextlib
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from ...errors import InputError
from ...model import walk
from ...model.elements import numpy_type
from ...model.graph import Body, Node
from ...model.normalise import sort_nodes
from ...model.types import element_type
from .fusion import Unfusable
from .writer import MAIN, NewNode, Writer, fixed_target


class Assembly:
    """`kept` are the source's nodes that remain, and `added` the new ones that are needed."""

    def __init__(self, out: Writer, replaced: Collection[int]) -> None:
        """`replaced` are the nodes that fusions stand for."""
        self._out, self._source, self._graph, self._replaced = out, out.source, out.source.graph, replaced
        self._returned = {value.name for inner in walk.graphs(self._graph.proto.graph) for value in inner.output}
        self._targets: dict[int, str] = {}  # The constant that a Reshape now reads.
        self._needed: set[str] = set()
        self.kept: set[int] = set()
        self.added: dict[NewNode, None] = {}
        stack = list(self._graph.outputs)
        while stack:
            name = stack.pop()
            if (name := out.renamed.get(name, name)) and name not in self._needed:
                self._needed.add(name)
                stack += self._needs(name)

    def _needs(self, name: str) -> Collection[str]:
        out, node = self._out, self._graph.producer.get(name)
        if node and name not in out.producer and node.op != "Constant" and node.writes == (name,):
            self._fold(node)
        if new := out.producer.get(name):
            self.added[new] = None
            return new.proto.input
        if node is None or name in out.tensors:
            return ()
        self.kept.add(node.index)
        return (node.inputs[0], self._targets[node.index]) if node.index in self._targets else node.reads

    def _fold(self, node: Node) -> None:
        out, source, name = self._out, self._source, node.outputs[0]
        out.begin(node)
        if (integers := source.integers(name)) and name not in self._returned:
            dims = tuple(dim for dim in source.dims(name) if isinstance(dim, int))
            values = np.array(integers).astype(numpy_type(element_type(self._graph.types[name]))).reshape(dims)
            out.tensors[name] = numpy_helper.from_array(values, name), node.body
        elif node.op == "Shape" and (lengths := source.elements(name)):
            measured = self._graph.producer.get(source.view.inputs(node)[0])
            if measured and measured.index in self._replaced:
                with contextlib.suppress(Unfusable):  # Then what it measures is still computed.
                    out.replace(name, out.shape(lengths))
        elif node.op == "Reshape" and node.inputs[1] not in self._graph.constants:
            wanted = source.elements(node.inputs[1])
            if wanted and (target := fixed_target(source.shape(node.inputs[0]), wanted)):
                self._targets[node.index] = out.integers(target)

    def model(self) -> onnx.ModelProto | None:
        """Each fusion's main node takes the id of its anchor. None if a fused op would need one of its own outputs."""
        out, graph = self._out, self._graph
        nodes: dict[Body, list[tuple[int, NodeProto]]] = defaultdict(list)
        for new in reversed(self.added):
            proto = new.proto
            proto.input[:] = [out.renamed.get(name, name) for name in proto.input]
            proto.output[:] = [out.renamed.get(name, name) for name in proto.output]
            if proto.op_type.startswith("Skip"):  # Its other outputs are optional, and cost time.
                proto.output[1:] = ["", "", proto.output[3]] if proto.output[3] in self._needed else []
            if new.made and new.made.main is new and new.made.fusion.anchor.index not in self.kept:
                proto.name = new.made.fusion.anchor.id
                proto.metadata_props.extend(new.made.fusion.anchor.proto.metadata_props)
            nodes[new.place.body].append((new.place.index, proto))
        tensors: dict[Body, list[TensorProto]] = defaultdict(list)
        for name, (tensor, body) in out.tensors.items():
            if name in self._needed:
                tensors[body].append(tensor)

        def rebuild(inner: GraphProto, body: Body) -> None:
            kept = [(index, proto) for proto in inner.node if (index := graph.index_of[proto.name]) in self.kept]
            for index, proto in kept:
                if index in self._targets:
                    proto.input[1] = self._targets[index]
                    del proto.attribute[:]
                for branch, held in enumerate(walk.bodies(proto)):
                    rebuild(held, (proto.name, branch))
            walk.replace(inner.node, (proto for _, proto in sorted(kept + nodes[body], key=lambda pair: pair[0])))
            wanted = self._needed.union(value.name for value in inner.input)
            walk.replace(inner.initializer, [*(one for one in inner.initializer if one.name in wanted), *tensors[body]])
            walk.replace(inner.value_info, [value for value in inner.value_info if value.name in self._needed])

        model = walk.copy_of(graph.proto)
        rebuild(model.graph, MAIN)
        try:
            sort_nodes(model.graph)
        except InputError:
            return None
        return model
