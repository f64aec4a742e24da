"""Models made for the workbench's tests."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.helpers import parse

WIDTH = 8
HOSTILE = (
    "<img src=x onerror=\"document.title='owned'\">",
    "**x**",
    "=1+1",
    "[link](http://127.0.0.1:1/) :red[y] $z$",
    "op:Relu",
)


def _save(
    path: Path, nodes: list[onnx.NodeProto], source: str, outputs: list[str], axes: tuple[str, ...] = ("batch",)
) -> Path:
    weight = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)).astype(np.float32) / WIDTH
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [*axes, WIDTH]) for name in (source, *outputs)]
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


def unsafe_to_fuse(path: Path) -> Path:
    """Two norms of sums. The second's sum cancels huge terms, so the fused kernel's other order changes it."""
    constants = {"huge": np.full(WIDTH, 1e6), "bias": np.linspace(-0.03, 0.03, WIDTH), "gain": np.ones(WIDTH)}
    nodes = [
        helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(values.astype(np.float32)))
        for name, values in constants.items()
    ]
    nodes += [
        helper.make_node("MatMul", ["x", "w"], ["p"], "dense"),
        helper.make_node("Add", ["p", "x"], ["s"], "near/Add"),
        helper.make_node("LayerNormalization", ["s", "gain"], ["n"], "near/Norm"),
        helper.make_node("Sub", ["x", "huge"], ["below"], "far/Sub"),
        helper.make_node("Max", ["x", "huge"], ["above"], "far/Max"),
        helper.make_node("Add", ["above", "bias"], ["biased"], "far/Bias"),
        helper.make_node("Add", ["biased", "below"], ["t"], "far/Add"),
        helper.make_node("LayerNormalization", ["t", "gain"], ["f"], "far/Norm"),
        helper.make_node("Mul", ["n", "f"], ["y"], "Mul"),
    ]
    return _save(path, nodes, "x", ["y"], ("batch", "tokens"))


def hostile(path: Path) -> Path:
    """Markup, Markdown, a formula and a selector as the names of nodes, inputs and outputs."""
    values = [f"in {HOSTILE[0]}", *(f"{name} out" for name in HOSTILE)]
    nodes = [helper.make_node("MatMul", [values[at], "w"], [values[at + 1]], name) for at, name in enumerate(HOSTILE)]
    return _save(path, nodes, values[0], values[1:])


def uneven(path: Path) -> Path:
    """Three layers side by side that are wide enough to quantise, with real inputs. `loud` gives most of the result."""
    rng, width, gains = np.random.default_rng(0), 64, {"loud": 1.0, "soft": 0.02, "faint": 0.01}
    weights = {name: (rng.normal(size=(width, width)) * gain / 8).astype(np.float32) for name, gain in gains.items()}
    nodes = [helper.make_node("MatMul", ["x", f"{name}.w"], [f"{name}.y"], name) for name in gains]
    nodes.append(helper.make_node("Sum", [f"{name}.y" for name in gains], ["y"], "total"))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width]) for name in "xy")
    stored = [numpy_helper.from_array(values, f"{name}.w") for name, values in weights.items()]
    graph = helper.make_graph(nodes, "graph", [x], [y], stored)
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    np.savez(path.with_name("inputs.npz"), x=rng.normal(size=(16, width)).astype(np.float32))
    return path


def with_inputs(folder: Path, text: str, inputs: dict[str, np.ndarray], **weights: object) -> tuple[Path, Path]:
    """The files of a model that is given in ONNX's text form, and of its inputs."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(parse(text, **weights), folder / "model.onnx")
    np.savez(folder / "data.npz", **inputs)
    return folder / "model.onnx", folder / "data.npz"
