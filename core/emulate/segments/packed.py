"""Lets MatMulNBits run on the CPU provider's real kernel, which packs its weights as the session is made.

With weights that are fed, as all others are, it would widen the whole matrix in every run: 60 times slower for a decode
step. It would also leave out the rounding of its input that accuracy level 4 allows.
"""

from typing import NamedTuple

import onnx
from onnx import TensorProto

from ...model import blockwise, walk, wire
from ...targets.target import Target

_WEIGHTS = 1, blockwise.SCALES, blockwise.ZERO_POINTS  # Positions among its inputs. The first is that of the codes.


class Held(NamedTuple):
    """A weight that a session gets as it is made."""

    tensor: TensorProto  # A reference.
    is_widened: bool  # To fp32, from a low type.


def hold_quantised(model: onnx.ModelProto, target: Target) -> dict[str, Held]:
    """Makes each such node read external initializers, in place. Returns what those are, by name."""
    graphs = list(walk.graphs(model.graph))
    nodes = [node for graph in graphs for node in graph.node if node.op_type == "MatMulNBits"]
    if not nodes:
        return {}
    fed, names, held = {value.name for value in model.graph.input}, walk.Names.of(model.graph), dict[str, Held]()
    stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer if tensor.name not in fed}
    copies = dict[str, str]()
    for node in nodes:
        if target.accuracy_level != 4:
            walk.set_attribute(node, "accuracy_level", 0)
        places = [at for at in _WEIGHTS if any(node.input[at : at + 1])]
        # With constant codes and computed scales, the kernel gives zeros.
        for at in places if all(node.input[at] in stored for at in places) else ():
            if wire.key_of(tensor := stored[name := node.input[at]]) is not None:
                if name not in copies:
                    copies[name] = names.fresh(f"{name}_held")
                    held[copies[name]] = Held(TensorProto.FromString(tensor.SerializeToString()), _is_low(tensor))
                node.input[at] = copies[name]
    read = {name for graph in graphs for node in graph.node for name in node.input}
    unread = copies.keys() - read - {value.name for graph in graphs for value in graph.output}
    for graph in graphs:
        for at in reversed([at for at, tensor in enumerate(graph.initializer) if tensor.name in unread]):
            del graph.initializer[at]
    for name, (tensor, is_widened) in held.items():
        code = TensorProto.FLOAT if is_widened else tensor.data_type
        added = model.graph.initializer.add(name=name, dims=tensor.dims, data_type=code, data_location=tensor.EXTERNAL)
        added.external_data.add(key="location", value="held")
    return held


def _is_low(tensor: TensorProto) -> bool:
    return tensor.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
