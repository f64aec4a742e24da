"""Small models with weight matrices, and a reading of quantised tensors that shares no code with Halfwise."""

from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

from tests.helpers import all_nodes, normal

TIED = """g (int64[B,T] ids) => (float[B,T,V] logits) {{
    [embed] e = Gather(table, ids)  [layer] h = MatMul(e, w)  t = Tanh(h)  {head} }}"""
IDS = {"ids": np.int64([[0, 5, 99, -1, 17]])}


def tied(build, *, twice, width=64):
    """A language model whose output layer is its table, transposed by a node or stored again."""
    table = normal(100, width, scale=0.3)
    head = (
        "[head] logits = MatMul(t, copy)" if twice else "turned = Transpose(table)  [head] logits = MatMul(t, turned)"
    )
    more = {"copy": table.T.copy()} if twice else {}
    return build(TIED.format(head=head).replace("V", "100"), table=table, w=normal(width, width, scale=0.2), **more)


def branches(build, gains, width=64):
    """The sum of one layer for each gain. Rounding a layer harms the result in proportion to its gain, and a large
    term that no weight touches keeps the result's size the same."""
    lines = [f"[layer{at}] b{at} = MatMul(x, w{at})" for at in range(len(gains))]
    terms = ", ".join(f"b{at}" for at in range(len(gains)))
    weights = {f"w{at}": normal(width, width, scale=gain / width**0.5, seed=at) for at, gain in enumerate(gains)}
    text = f"g (float[B,{width}] x) => (float[B,{width}] y) {{ {' '.join(lines)} y = Sum(x, {terms}) }}"
    return build(text, **weights)


def rows(count, width=64, seed=0):
    return [{"x": normal(16, width, seed=seed + at)} for at in range(count)]


def relative(found, expected):
    return float(np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected))


def bits_by_node(proto):
    nodes = (node for node in all_nodes(proto.graph) if node.op_type in ("MatMulNBits", "GatherBlockQuantized"))
    return {node.name: next(one.i for one in node.attribute if one.name == "bits") for node in nodes}


def ops(path):
    return Counter(node.op_type for node in all_nodes(onnx.load(path).graph))


def _unpacked(packed, bits):
    return packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)


def widened(codes, scales, zero_points, bits):
    """As [outputs, terms]."""
    zero = 2 ** (bits - 1) if zero_points is None else _unpacked(zero_points, bits)[:, : scales.shape[1], None]
    return ((_unpacked(codes, bits).astype(float) - zero) * scales[..., None].astype(float)).reshape(len(codes), -1)


def weight_of(proto, name):
    """What the MatMulNBits of that name multiplies by, as [terms, outputs]."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    (node,) = (node for node in all_nodes(proto.graph) if node.name == name)
    codes, scales, zero_points = (*map(stored.get, node.input[1:]), None)[:3]
    return widened(codes, scales, zero_points, bits_by_node(proto)[name]).T
