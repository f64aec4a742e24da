"""Models made for the workbench's tests."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8
HOSTILE = (
    "<img src=x onerror=\"document.title='owned'\">",
    "**x**",
    "=1+1",
    "[link](http://127.0.0.1:1/) :red[y] $z$",
    "op:Relu",
)


def _save(path: Path, nodes: list[onnx.NodeProto], source: str, outputs: list[str]) -> Path:
    weight = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype(np.float32) / WIDTH
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH]) for name in (source, *outputs)]
    graph = helper.make_graph(nodes, "graph", ports[:1], ports[1:], [numpy_helper.from_array(weight, "w")])
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def layered(path: Path, layers: int, *, named: bool = True) -> Path:
    """Five nodes a layer, one of them shape arithmetic."""
    nodes, value = [], "x"
    for layer in range(layers):
        product, active, shape, shaped, total = (f"{kind}{layer}" for kind in "pascy")
        steps = (
            ("dense/MatMul", [value, "w"], product),
            ("Tanh", [product], active),
            ("Shape", [product], shape),
            ("Reshape", [active, shape], shaped),
            ("Add", [shaped, value], total),
        )
        for name, inputs, output in steps:
            label = f"/net/layer.{layer}/{name}" if named else f"n{len(nodes)}"
            nodes.append(helper.make_node(name.rpartition("/")[2], inputs, [output], label))
        value = total
    return _save(path, nodes, "x", [value])


def hostile(path: Path) -> Path:
    """Markup, Markdown, a formula and a selector as the names of nodes, inputs and outputs."""
    values = [f"in {HOSTILE[0]}", *(f"{name} out" for name in HOSTILE)]
    nodes = [helper.make_node("MatMul", [values[at], "w"], [values[at + 1]], name) for at, name in enumerate(HOSTILE)]
    return _save(path, nodes, values[0], values[1:])
