"""Turns a converted file into an fp32 model plus a plan that computes the same, so that blame can run on it.

Every node stays, including the converter's Casts: a down-Cast becomes a low node, which rounds its value as before. A
weight that was only rounded gets its fp32 values back from the original, so that its rounding is blamed on its node.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ...model import walk, wire
from ...model.elements import narrow, numpy_type
from ...model.facts import finite_peak
from ...model.graph import Graph
from ...model.model import Model, graph_of
from ...model.types import LOW_CODES, TYPE_ATTRIBUTES, widen_tensor, widen_type
from ...model.weights import Weights
from ...plan.colours.guards.constants import unfit
from ...plan.options import IO
from ...plan.plan import Plan, resolve
from ...targets.lowtype import LOW_TYPES, LowType
from .mixed_file import MixedFile, computing, with_precisions

_SMALLEST = 2.0**-24  # fp16's smallest subnormal. Converters raise smaller values to it, to keep them above zero.


class Clamped(NamedTuple):
    """A constant that is out of the low type's range, and that the converter has clamped."""

    name: str  # In the original.
    low: LowType
    peak: float
    stored_peak: float
    values: np.ndarray  # As stored.


def widen(file: MixedFile, target: str) -> tuple[Plan, list[Clamped]]:
    graph, original = graph_of(file._converted), graph_of(file.model)
    proto, weights = walk.copy_of(graph.proto), Weights()
    for source in graph.weights.sources:
        weights.add(source)
    clamped: dict[str, Clamped] = {}
    for name, tensor in walk.tensors(proto.graph):
        if tensor.data_type not in LOW_CODES:
            continue
        low = next(low for low in LOW_TYPES.values() if low.code == tensor.data_type)
        origin = file._matching.origins.get(name, "")
        before = original.constants.get(origin)
        if before and before.data_type == TensorProto.FLOAT and before.dims == tensor.dims:
            exact = original.weights.raw(before).view(np.float32)
            stored = weights.raw(tensor).view(numpy_type(low.code)).astype(np.float32)
            if _is_rounded(exact, stored, low):
                _share(tensor, weights, before, original.weights)
            elif unfit(peak := finite_peak(exact), low) and (peak > low.limit or finite_peak(stored) <= low.smallest):
                clamped[origin] = Clamped(origin, low, peak, finite_peak(stored), stored.reshape(tuple(tensor.dims)))
        if wire.key_of(tensor) is None:
            widen_tensor(tensor)
        tensor.data_type = TensorProto.FLOAT
    for inner in walk.graphs(proto.graph):
        for value in (*inner.input, *inner.output, *inner.value_info):
            widen_type(value.type)
        for held in (held for node in inner.node for held in node.attribute):
            if held.name in TYPE_ATTRIBUTES and held.i in LOW_CODES:
                held.i = TensorProto.FLOAT
    # Use the original's path, since its tokenizer and labels are looked up beside it.
    model = Model(file.model.path, Graph(proto, weights), (), {})
    wanted = dict(file._declared)
    for node in graph.nodes:  # A weight that is stored low and cast up is still rounded.
        if node.op == "Cast" and node.inputs[0] in graph.constants and node.id in wanted:
            wanted[node.id] = file.dtype if graph.constants[node.inputs[0]].data_type in LOW_CODES else wanted[node.id]
    ports = (*file._converted.inputs, *file._converted.outputs)
    low_ports: dict[str, IO] = {port.name: "low" for port in ports if port.dtype in ("float16", "bfloat16")}
    plan = resolve(model, dtype=file.dtype, target=computing(target), repair="off", io_by_port=low_ports)
    return with_precisions(plan, wanted), list(clamped.values())


def _is_rounded(exact: np.ndarray, stored: np.ndarray, low: LowType) -> bool:
    """Whether `stored` is just `exact` rounded. Tiny elements may be clamped if the tensor as a whole is in range."""
    rounded = narrow(exact, low.code).astype(np.float32)
    slack = 2 * _SMALLEST * (finite_peak(exact) >= low.smallest)
    return bool(np.allclose(stored, rounded, rtol=2 / low.whole, atol=slack, equal_nan=True))


def _share(tensor: TensorProto, weights: Weights, other: TensorProto, others: Weights) -> None:
    """Give `tensor` the data of `other`, which belongs to another model."""
    name = tensor.name
    tensor.CopyFrom(other)
    tensor.name = name
    if (key := wire.key_of(other)) is not None:
        wire.refer(tensor, weights.add(others.sources[key]))
