"""Small helpers over ONNX protos."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto


def bodies(node: NodeProto) -> list[GraphProto]:
    """The subgraphs that `node` holds."""
    found: list[GraphProto] = []
    for held in node.attribute:
        if held.type == AttributeProto.GRAPH:
            found.append(held.g)
        elif held.type == AttributeProto.GRAPHS:
            found.extend(held.graphs)
    return found


def graphs(top: GraphProto) -> Iterator[GraphProto]:
    """`top` and every graph inside it, outer ones first. The caller may edit each before the walk enters it."""
    stack = [top]
    while stack:
        graph = stack.pop()
        yield graph
        stack.extend(reversed([body for node in graph.node for body in bodies(node)]))


def tensors(top: GraphProto) -> Iterator[tuple[str, TensorProto]]:
    """Every initializer and tensor attribute, with the name of the value that it defines or belongs to."""
    for graph in graphs(top):
        for tensor in graph.initializer:
            yield tensor.name, tensor
        for node in graph.node:
            for held in node.attribute:
                if held.type == AttributeProto.TENSOR:
                    yield first_output(node), held.t
                elif held.type == AttributeProto.TENSORS:
                    yield from ((first_output(node), tensor) for tensor in held.tensors)


def op_of(node: NodeProto) -> str:
    """The op type, after its domain if it has one."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def first_output(node: NodeProto) -> str:
    return next((name for name in node.output if name), node.op_type)


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(held) for held in node.attribute if held.name == name), default)


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    existing = next((held for held in node.attribute if held.name == name), None)
    (node.attribute.add() if existing is None else existing).CopyFrom(onnx.helper.make_attribute(name, value))


def replace(field: Any, items: Iterable[Any]) -> None:
    """Replace the contents of a repeated field. `items` may be the field's own elements."""
    kept = list(items)
    del field[:]
    field.extend(kept)


def copy_of(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


class Names:
    """Generates unique names."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    @classmethod
    def of(cls, top: GraphProto) -> "Names":
        """Avoids every node name and value name in `top`."""
        names = cls()
        for graph in graphs(top):
            names._taken.update(value.name for value in (*graph.input, *graph.initializer))
            for node in graph.node:
                names._taken.update((node.name, *node.output))
        return names

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._counts[wanted] = self._counts.get(wanted, 1) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name
