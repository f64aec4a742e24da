"""Gives each call of a local function its own copy of the body, so that each can have its own precision."""

from collections.abc import Iterable

import onnx
from onnx import FunctionProto, GraphProto, NodeProto

from . import limits, walk

BODY = "halfwise.body"  # The attribute in which a call keeps its copy of the body until it is inlined.
FunctionKey = tuple[str, str, str]


def _callee(node: NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def attach_bodies(model: onnx.ModelProto) -> None:
    """Attach a body to each call, and drop the functions. The size limits are checked before anything is copied."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    limits.check_nodes(_count(model.graph.node, functions, {}, 0))
    if not functions:
        return
    for graph in walk.graphs(model.graph):
        for node in graph.node:
            if _callee(node) in functions:
                body = _instantiate(functions[_callee(node)], node)
                walk.replace(node.attribute, [onnx.helper.make_attribute(BODY, body)])
    imported = {opset.domain for opset in model.opset_import}
    for function in functions.values():
        for opset in function.opset_import:
            if opset.domain not in imported:
                imported.add(opset.domain)
                model.opset_import.append(opset)
    del model.functions[:]


def _count(
    nodes: Iterable[NodeProto], functions: dict[FunctionKey, FunctionProto], sizes: dict[FunctionKey, int], depth: int
) -> int:
    if depth > limits.MAX_NESTING:
        raise limits.too_deep()
    total = 0
    for node in nodes:
        total += 1 + sum(_count(body.node, functions, sizes, depth + 1) for body in walk.bodies(node))
        if functions and (key := _callee(node)) in functions:
            if key not in sizes:
                sizes[key] = _count(functions[key].node, functions, sizes, depth + 1)
            total += sizes[key]
    return total


def _instantiate(function: FunctionProto, call: NodeProto) -> GraphProto:
    body = GraphProto(name=function.name, node=function.node, value_info=function.value_info)
    given = {held.name: held for held in (*function.attribute_proto, *call.attribute)}
    for graph in walk.graphs(body):
        for node in graph.node:
            for held in [held for held in node.attribute if held.ref_attr_name]:
                name = held.name
                if held.ref_attr_name in given:
                    held.CopyFrom(given[held.ref_attr_name])
                    held.name = name
                else:
                    node.attribute.remove(held)
    for name in function.input:
        body.input.add(name=name)
    names, seen = walk.Names.of(body), set(function.input)
    for name in function.output:
        returned = name
        if name in seen:  # The function returns one of its inputs, or the same value twice.
            returned = names.fresh(name)
            body.node.add(op_type="Identity", input=[name], output=[returned])
        seen.add(name)
        body.output.add(name=returned)
    return body
