"""A helper that builds short sequences of ONNX nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ..model import walk


class Builder:
    """Each method appends to `nodes` and returns its result's name. The caller puts the nodes in `graph`."""

    def __init__(self, graph: GraphProto, names: walk.Names, opset: int, types: Mapping[str, str]) -> None:
        self.graph, self.names, self.opset, self.types = graph, names, opset, types
        self.nodes: list[NodeProto] = []
        self._constants: dict[str, str] = {}

    def fresh(self) -> str:
        return self.names.fresh("inside")

    def op(self, op_type: str, *inputs: str, to_name: str = "", **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [to_name or self.fresh()], **attributes))
        return self.nodes[-1].output[0]

    def number(self, value: float) -> str:
        return self._constant(np.array(value, np.float32))

    def integers(self, values: int | Sequence[int]) -> str:
        return self._constant(np.array(values, np.int64))

    def _constant(self, values: np.ndarray) -> str:
        if (key := f"{values.dtype} {values.tolist()}") not in self._constants:
            self._constants[key] = self.op("Constant", value=numpy_helper.from_array(values))
        return self._constants[key]

    def inner(self) -> "Builder":
        """A builder of a subgraph, which may read all that this one has built so far."""
        inner = Builder(self.graph, self.names, self.opset, self.types)
        inner._constants = dict(self._constants)
        return inner

    def subgraph(self, outputs: Sequence[str], step: Sequence[str] = (), carried: Sequence[str] = ()) -> GraphProto:
        """The nodes as a branch, or as a Loop's body: `step` names its counter and condition, `carried` its state."""
        scalars = zip(step, (TensorProto.INT64, TensorProto.BOOL))
        inputs = [helper.make_tensor_value_info(name, code, []) for name, code in scalars]
        inputs += [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in carried]
        return helper.make_graph(self.nodes, self.fresh(), inputs, [ValueInfoProto(name=name) for name in outputs])

    def declare(self, value: str) -> str:
        """Declares `value` as fp32, for an output whose type the op's schema leaves open."""
        self.graph.value_info.append(helper.make_tensor_value_info(value, TensorProto.FLOAT, None))
        return value

    def cast(self, value: str, code: int = TensorProto.FLOAT, *, to_name: str = "") -> str:
        return self.op("Cast", value, to_name=to_name or self.names.fresh(f"{value}~"), to=code)

    def rounded(self, value: str, low: int) -> str:
        return self.cast(self.cast(value, low))

    def reduce(self, op_type: str, value: str, *axes: int, **attributes: Any) -> str:
        """Along `axes`, or without any, along all."""
        if axes and self.opset >= 18:
            return self.op(op_type, value, self.integers(axes), **attributes)
        return self.op(op_type, value, axes=axes or None, **attributes)

    def length(self, value: str, axis: int) -> str:
        """The length of one axis of `value`, as a vector of one element."""
        return self.op("Gather", self.op("Shape", value), self.integers([axis]))

    def total(self, value: str) -> str:
        """The sum of all elements, as a scalar."""
        return self.op("ReduceSum", value, keepdims=0)

    def size(self, value: str) -> str:
        """The number of elements, as a float."""
        return self.cast(self.op("Size", value))

    def random_signs(self, value: str, low: int) -> str:
        """1 or -1 for each element, by the bits that the low type lacks, and 0 where it lacks none.

        Like rounding errors, they are the same on every run and for equal values, and unrelated for all others.
        """
        return self.op("Sign", self.op("Sub", value, self.rounded(value, low)))

    def copy(self, node: NodeProto, inputs: Sequence[str], output: int, *, without: Sequence[str] = ()) -> str:
        """Adds a copy of `node` on other inputs and `without` these attributes. Returns its output number `output`."""
        outputs = [self.fresh() for _ in range(output + 1)]
        self.nodes.append(NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs))
        self.nodes[-1].attribute.extend(attribute for attribute in node.attribute if attribute.name not in without)
        return outputs[-1]


def given(names: Sequence[str], at: int) -> str:
    """An optional input or output, or "" where it is left out."""
    return names[at] if at < len(names) else ""
