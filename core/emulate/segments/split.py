"""Splits a weightless model into pieces, each of which can become a model of its own."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx
import xxhash
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from ...model.types import type_proto
from .layout import Layout


@dataclass
class SegmentParts:
    """The parts of one segment. They are not copies, but still belong to the whole model's proto."""

    nodes: list[NodeProto] = field(default_factory=list)
    initializers: list[TensorProto] = field(default_factory=list)
    inputs: list[ValueInfoProto] = field(default_factory=list)  # The model's inputs that it reads.
    outputs: list[ValueInfoProto] = field(default_factory=list)  # The model's outputs that it writes.
    value_info: list[ValueInfoProto] = field(default_factory=list)
    cut_inputs: dict[str, int] = field(default_factory=dict)  # Values from earlier pieces, with those pieces' numbers.
    cut_outputs: dict[str, None] = field(default_factory=dict)  # Values that later pieces read.

    def digest(self, types: Mapping[str, str]) -> bytes:
        """A hash that is equal for pieces that give the same model."""
        parts: tuple[Any, ...] = (*self.nodes, *self.initializers, *self.inputs, *self.outputs, *self.value_info)
        ends = ascii(([(name, types[name]) for name in self.cut_inputs], sorted(self.cut_outputs), len(self.inputs)))
        return xxhash.xxh3_128_digest(b"\0".join([ends.encode(), *(part.SerializeToString() for part in parts)]))

    def model(self, whole: onnx.ModelProto, types: Mapping[str, str]) -> onnx.ModelProto:
        """`types` are those of the `cut_inputs`."""
        received = [ValueInfoProto(name=name, type=type_proto(types[name])) for name in self.cut_inputs]
        passed = sorted(self.cut_outputs.keys() - {value.name for value in self.outputs})
        declared = {value.name: value for value in self.value_info}
        inputs = [*self.inputs, *received]
        outputs = [*self.outputs, *(declared.get(name, ValueInfoProto(name=name)) for name in passed)]
        graph = helper.make_graph(self.nodes, "segment", inputs, outputs, self.initializers, value_info=self.value_info)
        return onnx.ModelProto(
            graph=graph, ir_version=whole.ir_version, opset_import=whole.opset_import, functions=whole.functions
        )


def split(model: onnx.ModelProto, cuts: Collection[str]) -> list[SegmentParts]:
    """A new piece begins at each node that `cuts` names."""
    graph, layout = model.graph, Layout(model.graph)
    members: list[list[int]] = [[]]
    for at, node in enumerate(layout.nodes):
        if at not in layout.replicated:
            if members[-1] and node.name in cuts:
                members.append([])
            members[-1].append(at)
    piece_of = {at: number for number, some in enumerate(members) for at in some}
    pieces, outer = [SegmentParts() for _ in members], [dict[str, None]() for _ in members]
    declared = {value.name: value for value in graph.value_info}

    for number, (piece, queue) in enumerate(zip(pieces, members)):
        own = set(queue)
        for at in queue:
            for name in layout.reads[at]:
                producer = layout.producer.get(name)
                if producer is None:
                    outer[number][name] = None
                elif producer not in own and producer in layout.replicated:
                    own.add(producer)
                    queue.append(producer)
                elif producer not in own:
                    piece.cut_inputs[name] = piece_of[producer]
                    pieces[piece_of[producer]].cut_outputs[name] = None
        piece.nodes = [layout.nodes[at] for at in sorted(own)]
        if declared:
            piece.value_info = [declared[name] for at in sorted(own) for name in layout.writes[at] if name in declared]

    for name, value in {value.name: value for value in graph.output}.items():
        if name in layout.producer:
            pieces[piece_of[layout.producer[name]]].outputs.append(value)
        else:  # An input or a weight.
            pieces[-1].outputs.append(value)
            outer[-1][name] = None
    inputs = {value.name: value for value in graph.input}
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    used = set().union(*outer)
    outer[0] |= {name: None for name in inputs if name not in used}
    for piece, names in zip(pieces, outer):
        piece.inputs = [inputs[name] for name in names if name in inputs]
        piece.initializers = [initializers[name] for name in names if name in initializers]
    return pieces
