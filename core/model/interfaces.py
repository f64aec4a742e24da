"""Keeps the names of a subgraph's inputs and outputs, for ops that look them up by name.

If, Loop and Scan go by position. onnxruntime's BeamSearch, GreedySearch, Sampling and WhisperBeamSearch insist on names
such as `input_ids` and `logits`, which may also be in use outside. Halfwise needs every name to be unique, and its
Casts rename values too. So the names are noted on opening a model, and put back for the runtime and for a file.
"""

import json

import numpy as np
import onnx
from onnx import GraphProto, helper, numpy_helper

from . import walk

_KEY = "halfwise.interface"


def has_interface(body: GraphProto) -> bool:
    """Whether its owner reads the names and the shapes of its inputs and outputs."""
    return any(entry.key == _KEY for entry in body.metadata_props)


def note_interfaces(graph: GraphProto) -> None:
    """Of the subgraphs of this graph's own nodes."""
    for body in (body for node in graph.node if node.domain == "com.microsoft" for body in walk.bodies(node)):
        if not has_interface(body):
            body.metadata_props.add(key=_KEY, value=json.dumps([port.name for port in (*body.input, *body.output)]))


def with_interfaces(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the noted names. That is a copy, unless there are none."""
    if not any(map(has_interface, walk.graphs(model.graph))):
        return model
    model = walk.copy_of(model)
    names = walk.Names.of(model.graph)
    for body in filter(has_interface, walk.graphs(model.graph)):
        (wanted,) = (json.loads(entry.value) for entry in body.metadata_props if entry.key == _KEY)
        walk.replace(body.metadata_props, [entry for entry in body.metadata_props if entry.key != _KEY])
        ports = [port.name for port in (*body.input, *body.output)]
        # Another value may have such a name by now, as the low form of an output does.
        displaced = {name: names.fresh(f"{name}_inner") for name in _defined(body) if name in wanted}
        _rename(body, displaced | dict(zip(ports, wanted)))
    for node in (node for graph in walk.graphs(model.graph) for node in graph.node):
        if any(held.name == "init_decoder" for held in node.attribute):
            _capture_alike(walk.bodies(node), names)
    return model


def _capture_alike(bodies: list[GraphProto], names: walk.Names) -> None:
    """The runtime feeds a decoder and its `init_decoder` the same outer values, and fails unless each reads them all.

    They may differ once a shared weight is stored in two types. Each then expands those that it lacks to an empty
    tensor, by a shape that is not constant, so that no optimiser folds the read away.
    """
    captured = [
        {name for graph in walk.graphs(body) for node in graph.node for name in node.input} - {"", *_defined(body)}
        for body in bodies
    ]
    for body, own in zip(bodies, captured):
        if missing := sorted(set().union(*captured) - own):
            lengths, zeros, ones, shape = (
                names.fresh(f"unread_{part}") for part in ("lengths", "zeros", "ones", "shape")
            )
            body.node.extend(
                [
                    helper.make_node("Shape", [body.input[0].name], [lengths]),
                    helper.make_node("Sub", [lengths, lengths], [zeros]),
                    helper.make_node("Constant", [], [ones], value=numpy_helper.from_array(np.ones(6, np.int64))),
                    helper.make_node("Concat", [zeros, ones], [shape], axis=0),
                    *(helper.make_node("Expand", [name, shape], [names.fresh(f"{name}_unread")]) for name in missing),
                ]
            )


def _defined(body: GraphProto) -> list[str]:
    inner = list(walk.graphs(body))
    stored = [value.name for graph in inner for value in (*graph.input, *graph.initializer)]
    return stored + [name for graph in inner for node in graph.node for name in node.output]


def _rename(body: GraphProto, names: dict[str, str]) -> None:
    for graph in walk.graphs(body):
        for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
