"""Unrolls LSTM, GRU and RNN into a Loop that runs the op one step at a time, which exposes its state."""

from collections.abc import Collection
from typing import NamedTuple

from onnx import NodeProto, TensorProto, helper

from ...model.walk import attribute, set_attribute
from ...targets.intermediates import Intermediate
from ..builder import Builder, given

_FIRST_STATE = 5  # The input with the initial hidden state. An LSTM's cell state follows.
_BY_DIRECTION = (1, 2, 3, 5, 6, 7)  # Inputs whose first axis is the direction.


class _Direction(NamedTuple):
    """The results of one pass over the sequence, in one direction."""

    outputs: list[str]  # As the op's own: all hidden states, the last one, and an LSTM's last cell state.
    states: str  # Of every step: an LSTM's cell state, and else the hidden one.


def is_supported(node: NodeProto, opset: int) -> bool:
    # With two directions, all alphas and betas share one list, which is not split by direction here.
    has_parameters = attribute(node, "activation_alpha") or attribute(node, "activation_beta")
    return opset >= 9 and not attribute(node, "layout") and not (has_parameters and len(_directions(node)) > 1)


def values(build: Builder, node: NodeProto) -> dict[Intermediate, str]:
    return {"state": build.op("Concat", *(one.states for one in _unrolled(build, node, TensorProto.FLOAT)), axis=0)}


def round_intermediates(build: Builder, node: NodeProto, rounded: Collection[Intermediate], low: int) -> None:
    directions = _unrolled(build, node, low)
    for at, name in enumerate(node.output):
        if name:
            build.op("Concat", *(one.outputs[at] for one in directions), axis=0 if at else 1, to_name=name)


def _directions(node: NodeProto) -> list[bytes]:
    direction = attribute(node, "direction", b"forward")
    return [b"forward", b"reverse"] if direction == b"bidirectional" else [direction]


def _unrolled(build: Builder, node: NodeProto, low: int) -> list[_Direction]:
    return [_unroll(build, node, side, low) for side in range(len(_directions(node)))]


def _unroll(build: Builder, node: NodeProto, side: int, low: int) -> _Direction:
    inputs = [
        build.op("Gather", name, build.integers([side])) if name and at in _BY_DIRECTION else name
        for at, name in enumerate(node.input)
    ]
    shape = build.op("Concat", build.integers([1]), build.length(inputs[0], 1), build.length(inputs[2], 2), axis=0)
    slots = range(_FIRST_STATE, _FIRST_STATE + 1 + (node.op_type == "LSTM"))
    initial = [given(inputs, at) or build.op("ConstantOfShape", shape) for at in slots]
    steps = build.op("Gather", build.op("Shape", inputs[0]), build.integers(0))

    body = build.inner()
    turn, going, *before = (body.fresh() for _ in range(2 + len(initial)))
    is_reversed = _directions(node)[side] == b"reverse"
    time = body.op("Sub", body.op("Sub", steps, body.integers(1)), turn) if is_reversed else body.op("Identity", turn)
    frame = body.op("Gather", inputs[0], body.op("Reshape", time, body.integers([1])))
    padded = [*inputs, ""]
    body.copy(node, [frame, *padded[1:4], "", *before, *inputs[7:]], len(before), without=["direction"])
    step = body.nodes[-1]
    if activations := attribute(node, "activations"):
        each = {"LSTM": 3, "GRU": 2, "RNN": 1}[node.op_type]
        set_attribute(step, "activations", activations[side * each : (side + 1) * each])
    after = [body.rounded(name, low) for name in step.output[1:]]
    shown = after[0]
    if lengths := given(inputs, 4):  # Past its length, a sequence keeps its state and gives zeros.
        column = body.op("Reshape", body.cast(lengths, TensorProto.INT64), body.integers([1, -1, 1]))
        is_active = body.op("Less", time, column)
        shown = body.op("Where", is_active, shown, body.number(0))
        after = [body.op("Where", is_active, new, old) for new, old in zip(after, before)]
    returned = [body.op("Identity", name) for name in (going, *after, shown, after[-1], time)]

    graph = body.subgraph(returned, (turn, going), before)
    *last, hidden, states, times = results = [build.fresh() for _ in returned[1:]]
    build.nodes.append(helper.make_node("Loop", [steps, "", *initial], results, body=graph))
    return _Direction([build.op("Gather", hidden, times), *last], states)
