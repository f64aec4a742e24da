"""A helper that builds short sequences of ONNX nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ..model import walk


class Builder:
    """Each method appends to `nodes` and returns its result's name. The caller puts the nodes in `graph`."""

    def __init__(self, graph: GraphProto, names: walk.Names, opset: int, types: Mapping[str, str]) -> None:
        self.graph, self.names, self.opset, self.types = graph, names, opset, types
        self.nodes: list[NodeProto] = []

    def fresh(self) -> str:
        return self.names.fresh("inside")

    def op(self, op_type: str, *inputs: str, to_name: str = "", **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [to_name or self.fresh()], **attributes))
        return self.nodes[-1].output[0]

    def number(self, value: float) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def integers(self, values: int | Sequence[int]) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def declare(self, value: str) -> str:
        """Declares `value` as fp32, for an output whose type the op's schema leaves open."""
        self.graph.value_info.append(helper.make_tensor_value_info(value, TensorProto.FLOAT, None))
        return value

    def cast(self, value: str, code: int = TensorProto.FLOAT, *, to_name: str = "") -> str:
        return self.op("Cast", value, to_name=to_name or self.names.fresh(f"{value}~"), to=code)

    def rounded(self, value: str, low: int) -> str:
        return self.cast(self.cast(value, low))

    def reduce(self, op_type: str, value: str, axis: int, **attributes: Any) -> str:
        if self.opset >= 18:
            return self.op(op_type, value, self.integers([axis]), **attributes)
        return self.op(op_type, value, axes=[axis], **attributes)

    def length(self, value: str, axis: int) -> str:
        """The length of one axis of `value`, as a vector of one element."""
        return self.op("Gather", self.op("Shape", value), self.integers([axis]))

    def copy(self, node: NodeProto, inputs: Sequence[str], output: int, *, without: Sequence[str] = ()) -> str:
        """Adds a copy of `node` on other inputs and `without` these attributes. Returns its output number `output`."""
        outputs = [self.fresh() for _ in range(output + 1)]
        self.nodes.append(NodeProto(op_type=node.op_type, domain=node.domain, input=inputs, output=outputs))
        self.nodes[-1].attribute.extend(attribute for attribute in node.attribute if attribute.name not in without)
        return outputs[-1]


def given(names: Sequence[str], at: int) -> str:
    """An optional input or output, or "" where it is left out."""
    return names[at] if at < len(names) else ""
