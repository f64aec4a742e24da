"""One small transformer as different exporters name it, and edits that make another export of a model."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8


class Net:
    """Each node's `doc_string` says what it is, and survives every renaming."""

    def __init__(self, style="torch", seed=0):
        self.style, self.random = style, np.random.default_rng(seed)
        self.nodes, self.weights, self.seen = [], [], {}

    def weight(self, name, *shape, scale=0.3):
        name = name if self.style in ("weights", "torch", "path") else f"val_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.float32(self.random.normal(size=shape) * scale), name))
        return name

    def op(self, module, op, *inputs, **attributes):
        count = self.seen[module, op] = self.seen.get((module, op), -1) + 1
        leaf, number = f"{op}_{count}" if count else op, len(self.nodes)
        parts = module.replace("layer.", "layer:").split(".") if module else []
        name = "/".join(["", *parts, leaf]).replace(":", ".") if self.style == "path" else f"node_{op}_{number}"
        node = helper.make_node(op, inputs, [f"v{number}"], name, doc_string=f"{module}/{leaf}", **attributes)
        if self.style == "torch":
            modules = [".".join(parts[: at + 1]).replace(":", ".") for at in range(len(parts))]
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", *modules, op.lower()]))
        self.nodes.append(node)
        return node.output[0]

    def linear(self, module, value, rows=WIDTH, columns=WIDTH):
        product = self.op(module, "MatMul", value, self.weight(f"onnx::MatMul_{len(self.weights)}", rows, columns))
        return self.op(module, "Add", product, self.weight(f"{module}.bias", columns))

    def layer(self, name, value):
        normed = self.op(
            f"{name}.norm", "LayerNormalization", value, self.weight(f"{name}.norm.weight", WIDTH, scale=1)
        )
        inner = f"{name}.attention"
        query, key, values = (self.linear(f"{inner}.{role}", normed) for role in "qkv")
        scores = self.op(inner, "Softmax", self.op(inner, "MatMul", query, self.op(inner, "Transpose", key)))
        value = self.op(name, "Add", value, self.linear(f"{inner}.o", self.op(inner, "MatMul", scores, values)))
        hidden = self.op(f"{name}.mlp", "Relu", self.linear(f"{name}.mlp.up", value, WIDTH, 2 * WIDTH))
        return self.op(name, "Add", value, self.linear(f"{name}.mlp.down", hidden, 2 * WIDTH, WIDTH))

    def model(self, result, width=WIDTH):
        next(node for node in self.nodes if node.output[0] == result).output[0] = "y"
        x, y = (
            helper.make_tensor_value_info(*port, TensorProto.FLOAT, [4, size])
            for *port, size in (("x", WIDTH), ("y", width))
        )
        graph = helper.make_graph(self.nodes, "net", [x], [y], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def transformer(style="torch", layers=4, *, seed=0, in_front=(), classes=3):
    """`style` is torch (metadata), path (TorchScript), weights (torch before 1.13) or bare."""
    net, value = Net(style, seed), "x"
    for op in in_front:
        value = net.op("", op, value)
    for number in range(layers):
        value = net.layer(f"encoder.layer.{number}", value)
    return net.model(net.linear("head", value, WIDTH, classes), classes)


def roles(plan):
    """By id, what each node is."""
    return {node.id: node.proto.doc_string for node in plan.graph_nodes}


def ids(plan):
    return {role: node for node, role in roles(plan).items()}


def renumbered(model, chance, *, among_themselves=False):
    """With meaningless names, or with its own names shuffled, and its nodes in any order."""
    graph = model.graph

    def dealt(names, stem):
        pool = list(names) if among_themselves else [f"{stem}{number}" for number in range(len(names))]
        return dict(zip(names, chance.sample(pool, len(pool))))

    ports = {value.name for value in (*graph.input, *graph.output)}
    values = dealt([name for node in graph.node for name in node.output if name and name not in ports], "t")
    values |= dealt([tensor.name for tensor in graph.initializer], "c")
    names = dealt([node.name for node in graph.node], "n")
    for node in graph.node:
        node.name = names[node.name]
        node.input[:], node.output[:] = (
            [values.get(name, name) for name in some] for some in (node.input, node.output)
        )
        node.ClearField("metadata_props")
    for tensor in graph.initializer:
        tensor.name = values[tensor.name]
    graph.ClearField("value_info")
    shuffled = [
        onnx.NodeProto.FromString(node.SerializeToString()) for node in chance.sample(list(graph.node), len(names))
    ]
    graph.ClearField("node")
    graph.node.extend(shuffled)
    return model
