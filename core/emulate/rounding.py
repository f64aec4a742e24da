"""Emulates low precision on the CPU, whose provider would compute an fp16 model in fp32 and hide its overflow.

The model is widened to fp32, and each tensor that it declares low is rounded by a pair of Casts. That covers a kernel
that accumulates in fp32, as tensor cores do. `kernels/` has those that sum in the low type, and
`intermediates/` the values that fused kernels store in it. It starts from the converted model, so what is measured is
what is exported, whichever tool exported it.
"""

from collections import ChainMap, Counter
from collections.abc import Mapping

import onnx
from onnx import GraphProto, NodeProto, TensorProto

from ..model import walk
from ..model.hoist import weights_as_inputs
from ..model.interfaces import has_interface
from ..model.schemas import find_schema
from ..model.types import FP32, LOW_CODES, TYPE_ATTRIBUTES, element_type, widen_tensor, widen_type
from ..runtime.runner import RunFailed
from ..targets.lowtype import LOW_NAMES, LOW_TYPES
from ..targets.op_table import RESHAPES, SELECTS
from ..targets.target import Target
from . import kernels
from .builder import Builder
from .intermediates import fused_ops
from .kernels.positions import spoil_far_elements

# Ops that add no rounding error if their inputs are already rounded.
_EXACT = RESHAPES | SELECTS | {"Constant", "Concat", "Split", "Expand", "Relu", "MaxPool", "If", "Loop", "Scan"}
_LOW_TYPES = {low.code: low for low in LOW_TYPES.values()}


def emulate(model: onnx.ModelProto, target: Target, types: dict[str, str]) -> dict[str, TensorProto]:
    """Widen `model` in place, keeping its values' names. Returns the weights to feed, still in their own types.

    `types` are from `infer_types`.
    """
    _forget_shapes(model.graph)
    weights = weights_as_inputs(model)
    for opset in model.opset_import:
        # Opset 22 only adds bf16 to 21, and the CPU provider lacks some of its ops.
        if (opset.domain, opset.version) == ("", 22):
            opset.version = 21
    if any(f"tensor({name})" in type_string for type_string in set(types.values()) for name in ("float16", "bfloat16")):
        _Widener(model, types, weights, target).widen(model.graph, ChainMap(), is_main=True)
    return weights


def not_emulated(top: GraphProto, target: Target, opset: int, types: Mapping[str, str]) -> Counter[str]:
    """Counts, by op, the low nodes with sums or other values inside that emulation cannot round."""
    return Counter(
        walk.op_of(node)
        for graph in walk.graphs(top)
        for node in graph.node
        if (target.summation(node) or fused_ops.is_opaque(node, opset)) and not kernels.handler_for(node, target)
        if any(types.get(name) in LOW_NAMES for name in (*node.input, *node.output))
    )


def _forget_shapes(top: GraphProto) -> None:
    """The runtime shares a buffer between values whose declared shapes match, and a declaration may be wrong."""
    for graph in walk.graphs(top):
        for value in (*graph.value_info, *(() if has_interface(graph) else graph.output)):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    for value in top.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.HasField("dim_param"):
                dim.ClearField("dim_param")


class _Widener:
    def __init__(
        self, model: onnx.ModelProto, types: dict[str, str], weights: dict[str, TensorProto], target: Target
    ) -> None:
        self.opsets = {opset.domain: opset.version for opset in model.opset_import}
        self.names = walk.Names.of(model.graph)
        self.low = {name: code for name in types if (code := element_type(types[name])) in LOW_CODES}
        self.weights, self.types, self.target = weights, types, target

    def widen(self, graph: GraphProto, outer: ChainMap[str, str], is_main: bool = False) -> None:
        wide = outer.new_child()  # For each low input or weight, the name of its fp32 copy in this scope.
        build = Builder(graph, self.names, self.opsets.get("", 0), self.types)

        def read(name: str) -> str:
            # A weight is widened just before its first use, so the copies are not all alive at once.
            if name in self.weights and name in self.low and name not in wide:
                wide[name] = build.cast(name)
            return wide.get(name, name)

        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.name not in self.weights:
                widen_type(value.type)
        for value in graph.input if is_main else ():
            if value.name in self.low and value.name not in self.weights:
                wide[value.name] = build.rounded(value.name, self.low[value.name])
        for tensor in graph.initializer:
            widen_tensor(tensor)
        for node in graph.node:
            before = list(node.input)
            if walk.op_of(node) == "Gather" and before[0] in self.weights and before[0] in self.low:
                name, node.output[0] = node.output[0], self.names.fresh("rows")  # Only these are widened.
                build.nodes.append(node)
                build.cast(node.output[0], to_name=name)
                continue
            node.input[:] = [read(name) for name in before]
            native = self._needs_low_types(node, before)
            if native:
                for at, name in enumerate(before):
                    if name in self.low:
                        node.input[at] = build.cast(node.input[at], self.low[name])
            else:
                self._widen_attributes(node, wide)
            low, unrounded = self.low.get(walk.first_output(node)), dict[str, str]()
            for at, name in enumerate(node.output):
                if name in self.low and (node.domain or node.op_type not in _EXACT):
                    unrounded[name] = node.output[at] = self.names.fresh(f"{name}~")
            self._compute(build, node, None if native else low)
            for name, result in unrounded.items():
                build.cast(result if native else build.cast(result, self.low[name]), to_name=name)
        for value in graph.output:  # Outputs are fetched by position.
            if read(value.name) != value.name:
                value.name = wide[value.name]
                widen_type(value.type)
        walk.replace(graph.node, build.nodes)

    def _compute(self, build: Builder, node: NodeProto, low: int | None) -> None:
        """Adds the widened node, or nodes that round inside it as the target's kernel for the type `low` does."""
        if low and (form := self.target.fails_low(node)):
            cause = f"{self.target.label}'s {_LOW_TYPES[low].name} kernel for {form} fails as it runs"
            raise RunFailed(f"{cause}. Keep '{node.name or walk.first_output(node)}' in fp32.")
        intermediates = self.target.intermediates.get(walk.op_of(node))
        if low and (handler := kernels.handler_for(node, self.target)):
            handler.compute(build, node, self.target.summation(node), _LOW_TYPES[low])
        elif low and intermediates and (handler := fused_ops.handler_for(node, build.opset)):
            handler.round_intermediates(build, node, intermediates, low)
        else:
            build.nodes.append(node)
        if low and walk.op_of(node) in self.target.low_positions:
            spoil_far_elements(build, _LOW_TYPES[low])

    def _needs_low_types(self, node: NodeProto, inputs: list[str]) -> bool:
        """True for the rare op that has no fp32 form, and so must run in the low type."""
        schema = find_schema(node.domain, node.op_type, self.opsets.get(node.domain, 1))
        return node.op_type == "BitCast" or (
            schema is not None
            and any(name in self.low and FP32 not in schema.input(at).allowed for at, name in enumerate(inputs))
        )

    def _widen_attributes(self, node: NodeProto, wide: ChainMap[str, str]) -> None:
        for attribute in node.attribute:
            if attribute.name in TYPE_ATTRIBUTES and attribute.i in LOW_CODES:
                attribute.i = TensorProto.FLOAT
            elif attribute.type == attribute.TENSOR:
                widen_tensor(attribute.t)
            elif attribute.type == attribute.TYPE_PROTO:
                widen_type(attribute.tp)
        for body in walk.bodies(node):
            self.widen(body, wide)
