"""How each exporter records a node's module."""

import ast
import functools
import itertools
import re

from ..graph import Graph, Node

# The full names of the modules around a node, outermost first: ("encoder", "encoder.layer.3").
Scope = tuple[str, ...]

_DEEPEST = 32
_TORCH_METADATA = "pkg.torch.onnx.name_scopes"
_TENSORFLOW_CALL = re.compile(r"(Stateful)?PartitionedCall(_\d+)?")
# Keras's applications are flat, and name the block in front of each layer: conv2_block1_1_conv, block_3_expand.
_KERAS_BLOCK = re.compile(r"(\w*?(?:block|expanded_conv|mixed|stage)_?\d+[a-z]?)_\w+")
_PADDLE_WEIGHT, _PADDLE_RESULT = re.compile(r"(.+)\.[wb]_\d+"), re.compile(r"(.+)\.tmp_\d+")
_TORCH_WEIGHT = re.compile(r"([A-Za-z_0-9.]+)\.(weight|bias|gamma|beta|weight_[gv]|in_proj_weight|in_proj_bias)")


def from_metadata(node: Node) -> Scope | None:
    """The scope that torch's default exporter records: () in the root module, and None if there is no record."""
    text = next((entry.value for entry in node.proto.metadata_props if entry.key == _TORCH_METADATA), None)
    return None if text is None else _torch_modules(text)


@functools.lru_cache(64)
def _torch_modules(text: str) -> Scope | None:
    """`text` is a Python list: an empty name for the model, then the module names, then the op."""
    try:
        names = ast.literal_eval(text)
    except (ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
        return None
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return None
    return tuple(dict.fromkeys(filter(None, names[:-1])))[:_DEEPEST]


def from_name(node_id: str) -> Scope:
    """The scope in a node name: a path, as TorchScript, tf2onnx and Keras write, or a dotted name."""
    if "/" in node_id:
        # TensorFlow Lite joins the names of the ops that it has fused with semicolons.
        path = next(name for name in node_id.split(";") if "/" in name)
        return of_path(path.rpartition("/")[0])
    module, _, leaf = node_id.rpartition(".")
    if not module or not leaf[:1].isalpha() or module.startswith("p2o") or _PADDLE_RESULT.fullmatch(node_id):
        return ()
    return _of_module(module)


@functools.lru_cache(1024)
def of_path(path: str) -> Scope:
    """/encoder/layer.3 becomes encoder.layer.3.

    TorchScript repeats a container's name: /layer1/layer1.0 is layer1.0.
    """
    names: list[str] = []
    last = ""
    for part in path.split("/")[: _DEEPEST + 1]:
        if part and not _TENSORFLOW_CALL.fullmatch(part):
            own, last = part.removeprefix(f"{last}.") if last else part, part
            outer = f"{names[-1]}." if names else ""
            if block := _KERAS_BLOCK.fullmatch(own):
                names.append(outer + block[1])
            names.append(outer + own)
    return tuple(names)


def _of_module(name: str) -> Scope:
    """Split a dotted name. An index stays with its list, so the parent of encoder.layer.3 is encoder."""
    parts = re.split(r"\.(?!\d+(?:\.|$))", name)[:_DEEPEST]
    return tuple(itertools.accumulate(parts, "{}.{}".format))


def from_weights(graph: Graph, node: Node) -> Scope:
    """torch before 1.13 numbers its nodes, but names weights by their module."""
    found = (_TORCH_WEIGHT.fullmatch(name) for name in node.inputs if name in graph.constants or name in graph.defaults)
    return next((_of_module(match[1]) for match in found if match), ())


def from_paddle(node: Node) -> Scope:
    """Paddle names a layer in its weights, conv2d_96.w_0, and else in its results, relu_3.tmp_0."""
    found = itertools.chain(map(_PADDLE_WEIGHT.fullmatch, node.inputs), map(_PADDLE_RESULT.fullmatch, node.outputs))
    return next(((match[1],) for match in found if match), ())
