"""Walks a graph and infers its shapes: by `rules.py` where that has a rule, and else by ONNX's own inference."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, TensorProto, numpy_helper

from .. import walk, wire
from ..graph import Graph, Node
from ..types import element_type, type_proto
from .dims import Dim, Dims, Size, Symbols
from .rules import LONGEST_TRACKED, RULES, TYPED, Tensor, Unknown

_WHOLE = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)
_DEEPEST_GUESS = 3  # A loop body is inferred up to three times, so loops nested this deep get only one pass.
_NOTHING = Tensor(None)


class Assumptions(NamedTuple):
    """What a caller takes for granted about a model's inputs, beyond what the graph enforces."""

    # Input axes of one name are equal also if they meet only in a subgraph, in a Reshape, or as a Slice's end.
    trusts_names: bool = False
    not_enlarged: tuple[tuple[str, str], ...] = ()  # A broadcast's result, and the operand whose dynamic axes it has.


NO_ASSUMPTIONS = Assumptions()


class Inference:
    def __init__(
        self, graph: Graph, symbols: Symbols, inputs: Mapping[str, Dims], assumed: Assumptions = NO_ASSUMPTIONS
    ) -> None:
        self.graph, self.symbols = graph, symbols
        self._trusts_names, self._not_enlarged = assumed.trusts_names, dict(assumed.not_enlarged)
        self.known = {name: Tensor(dims) for name, dims in inputs.items()}
        self.known |= {name: _constant(tensor) for name, tensor in graph.constants.items()}
        self._answers: dict[Hashable, list[Sequence[Dim | None] | None]] = {}
        self._imports = list(graph.proto.opset_import)

    def run(self) -> "Inference":
        self._visit(self.graph.proto.graph, 0)
        return self

    def dims(self) -> dict[str, Dims]:
        return {name: tensor.dims for name, tensor in self.known.items() if tensor.dims is not None}

    def integers(self) -> dict[str, tuple[int, ...]]:
        tracked = {name: tensor.values for name, tensor in self.known.items() if tensor.values}
        numbers = {name: tuple(one for one in values if isinstance(one, int)) for name, values in tracked.items()}
        return {name: values for name, values in numbers.items() if len(values) == len(tracked[name])}

    def _visit(self, body: GraphProto, depth: int) -> list[Dims | None]:
        """Returns the shapes of the body's outputs."""
        for proto in body.node:
            node = self.graph.nodes[self.graph.index_of[proto.name]]
            if node.op == "Constant" and node.outputs[0] in self.graph.constants:
                continue
            self.symbols.certain = not depth or self._trusts_names
            inputs = [self.known.get(name, _NOTHING) if name else None for name in node.inputs]
            results = self._control_flow(node, inputs, depth) if walk.bodies(proto) else self._plain(node, inputs)
            if self._trusts_names and inputs and inputs[0] and inputs[0].dims:
                self._note_lengths(node, inputs[0].dims, inputs)
            for at, name in enumerate(node.outputs):
                if name:
                    result = results[at] if at < len(results) else _NOTHING
                    whole = result.values is None or element_type(self.graph.types.get(name)) in _WHOLE
                    self.known[name] = result if whole else Tensor(result.dims)
                    if name in self._not_enlarged:
                        self._keep_axes(name, self.known.get(self._not_enlarged[name], _NOTHING).dims)
        return [self.known.get(value.name, _NOTHING).dims for value in body.output]

    def _note_lengths(self, node: Node, dims: Dims, inputs: list[Tensor | None]) -> None:
        if node.op == "Reshape" and inputs[-1]:
            self.symbols.note_match(dims, inputs[-1].values or ())
        elif node.op == "Slice" and inputs[3:] and inputs[2] and inputs[3]:
            for axis, end in zip(inputs[3].values or (), inputs[2].values or ()):
                self.symbols.note_match(dims[axis:][:1] if isinstance(axis, int) else (), [end])

    def _keep_axes(self, name: str, operand: Dims | None) -> None:
        dims = self.known[name].dims or operand
        if operand and dims and len(operand) == len(dims):
            self.known[name] = Tensor(tuple(dim if own == 1 else own for own, dim in zip(operand, dims)))

    def _plain(self, node: Node, inputs: list[Tensor | None]) -> list[Tensor]:
        if node.op in TYPED:
            types = (element_type(self.graph.types.get(name)) or None for name in node.inputs)
            inputs = [tensor and replace(tensor, element=code) for tensor, code in zip(inputs, types)]
        if (rule := RULES.get(node.op)) and self.graph.opsets.get("", 7) >= 7:  # Older opsets broadcast differently.
            try:
                found = rule(self.symbols, node.proto, *inputs)
                return found if isinstance(found, list) else [found]
            except (Unknown, IndexError, TypeError, ValueError):  # The built-in errors come from malformed nodes.
                pass
        return [Tensor(self._completed(dims)) for dims in self._ask_onnx(node, inputs)]

    def _completed(self, dims: Sequence[Dim | None] | None) -> Dims | None:
        return None if dims is None else tuple(self.symbols.unknown() if dim is None else dim for dim in dims)

    def _ask_onnx(self, node: Node, inputs: list[Tensor | None]) -> list[Sequence[Dim | None] | None]:
        """ONNX's inference for one node. onnxruntime runs the same on loading, so the result is safe to annotate."""
        schema = self.graph.schema(node)
        given = {name: tensor for name, tensor in zip(node.inputs, inputs) if tensor}
        if not schema or not schema.native or not self.graph.types.keys() >= given.keys():
            return []
        data = {name: held for name, tensor in given.items() if (held := self._data(name, tensor))}
        question = (
            node.op,
            tuple(map(bool, node.outputs)),
            tuple(held.SerializeToString() for held in node.proto.attribute),
            tuple((self.graph.types.get(name), tensor and tensor.dims) for name, tensor in zip(node.inputs, inputs)),
            tuple(numpy_helper.to_array(data[name]).tobytes() if name in data else None for name in node.inputs),
        )
        if question not in self._answers:
            sizes = {dim.text: dim for tensor in given.values() for dim in tensor.dims or () if isinstance(dim, Size)}
            types = {name: self._type(name, tensor.dims) for name, tensor in given.items()}
            try:
                found = onnx.shape_inference.infer_node_outputs(
                    schema.native, node.proto, types, data, None, self._imports
                )
            except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
                found = {}
            self._answers[question] = [_read(found.get(name), sizes) for name in node.outputs]
        return self._answers[question]

    def _type(self, name: str, dims: Dims | None) -> onnx.TypeProto:
        code = element_type(self.graph.types[name])
        if not code or dims is None:
            return type_proto(self.graph.types[name])
        return onnx.helper.make_tensor_type_proto(code, [dim if isinstance(dim, int) else dim.text for dim in dims])

    def _data(self, name: str, tensor: Tensor) -> TensorProto | None:
        """The data of a small constant input that ONNX's inference may need, such as Resize's scales."""
        if (stored := self.graph.constants.get(name)) is not None:
            small = wire.key_of(stored) is None and math.prod(stored.dims) <= LONGEST_TRACKED
            return stored if small and stored.data_type != stored.STRING else None
        if tensor.values is None or not all(isinstance(value, int) for value in tensor.values):
            return None
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type(self.graph.types[name]))
        values = np.array(tensor.values, np.int64).astype(dtype)
        return numpy_helper.from_array(values if tensor.dims else values[0])

    def _control_flow(self, node: Node, inputs: list[Tensor | None], depth: int) -> list[Tensor]:
        bodies = walk.bodies(node.proto)
        if node.op not in ("Loop", "Scan") or self.graph.opsets.get("", 0) < 9:
            returned = [self._visit(body, depth + 1) for body in bodies]
            return [Tensor(self._completed(_agreed(*pair))) for pair in zip(*returned)] if node.op == "If" else []
        (body,), shapes = bodies, [tensor.dims if tensor else None for tensor in inputs]
        first = 2 if node.op == "Loop" else 0  # The state comes after the trip count and the condition.
        last = len(shapes) - walk.attribute(node.proto, "num_scan_inputs", 0)
        axes = walk.attribute(node.proto, "scan_input_axes") or [0] * len(shapes)
        for value, dims, axis in zip(body.input[last:], shapes[last:], axes):
            self.known[value.name] = Tensor(dims[: axis % len(dims)] + dims[axis % len(dims) + 1 :] if dims else None)
        # Assume that the loop-carried state keeps its shape, then drop each axis that an iteration may change.
        state = shapes[first:last]
        for attempt in range(0 if depth < _DEEPEST_GUESS else 2, 3):
            state = state if attempt < 2 else [None] * len(state)
            self.known |= {value.name: Tensor(dims) for value, dims in zip(body.input[first:], state)}
            after = self._visit(body, depth + 1)[first // 2 :]
            kept = [_agreed(dims, result) for dims, result in zip(state, after)]
            assumed = [_agreed(dims, initial) for dims, initial in zip(state, shapes[first:last])]
            proved = [_agreed(ours, theirs) for ours, theirs in zip(assumed, kept)]
            if proved == assumed:
                return [Tensor(self._completed(dims)) for dims in proved]
            state = [self._completed(dims) for dims in proved]
        return []


def _agreed(first: Sequence[Dim | None] | None, second: Sequence[Dim | None] | None) -> list[Dim | None] | None:
    """The axes on which two shapes agree, with None for the others. None if their ranks differ."""
    if first is None or second is None or len(first) != len(second):
        return None
    return [ours if ours == theirs else None for ours, theirs in zip(first, second)]


def _constant(tensor: TensorProto) -> Tensor:
    dims = tuple(tensor.dims)
    if tensor.data_type in _WHOLE and len(dims) <= 1 and math.prod(dims) <= LONGEST_TRACKED:
        return Tensor(dims, tuple(map(int, numpy_helper.to_array(tensor).ravel())))
    return Tensor(dims)


def _read(found: onnx.TypeProto | None, sizes: Mapping[str, Size]) -> list[Dim | None] | None:
    if found is None or not found.tensor_type.HasField("shape"):
        return None
    least = 1 if sizes else 0  # Some of ONNX's rules read a dynamic axis as 0.
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= least else sizes.get(dim.dim_param)
        for dim in found.tensor_type.shape.dim
    ]
