"""An opened model."""

from dataclasses import dataclass
from pathlib import Path

from onnx import ValueInfoProto

from ..errors import InputError
from ..system.paths import StrPath, as_path, stamp
from . import walk
from .elements import numpy_type
from .facts import Facts, scan_weights
from .graph import Graph, fingerprint
from .naming import model_name
from .normalise import Sparse, normalise
from .read import link_weights, read_proto
from .shapes import Shape, declared_shape
from .types import element_type
from .validate import validate


@dataclass(frozen=True)
class Port:
    """A graph input or output. `dtype` is numpy's name, or the ONNX type string for anything but a tensor."""

    name: str
    dtype: str
    shape: Shape | None


def dtype_name(type_string: str | None) -> str | None:
    return numpy_type(element_type(type_string)).name if element_type(type_string) else type_string


def port_of(graph: Graph, value: ValueInfoProto) -> Port:
    return Port(value.name, dtype_name(graph.types.get(value.name)) or "unknown", declared_shape(value))


class Model:
    """A model file, from `open_model`. Large weights are read from disk on demand, so its files must not change."""

    def __init__(self, path: Path, graph: Graph, data_files: tuple[Path, ...], sparse: Sparse) -> None:
        self.path, self.data_files = path, data_files
        self.size_bytes = sum(file.stat().st_size for file in (path, *data_files))
        self.opset = graph.opsets.get("", 0)
        self._graph, self._sparse = graph, sparse
        self._stamps = self._current_stamps()
        self._beside: dict[Path, Model] = {path: self}  # Shared by all the models that were opened from one another.
        self._facts = {graph: scan_weights(graph)}
        self.weights_hash = self._facts[graph].weights_hash
        top = graph.proto.graph
        self.inputs = tuple(port_of(graph, value) for value in top.input if value.name not in graph.defaults)
        self.outputs = tuple(port_of(graph, value) for value in top.output)

    @property
    def fingerprint(self) -> str:
        return self._graph.derived(fingerprint)

    @property
    def name(self) -> str:
        """A display name: its repository, its file or its folder, whichever is the most informative."""
        return model_name(self.path)

    def _current_stamps(self) -> list[object]:
        return [stamp(file) for file in (self.path, *self.data_files)]

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"


def open_model(path: StrPath) -> Model:
    """Read the graph and check its external data. Raises `InputError` unless it is a complete ONNX model."""
    file = as_path(path).absolute()
    proto, weights = read_proto(file)
    try:
        sparse = normalise(proto)
        data_files = link_weights(proto, weights, file)
        graph = Graph(proto, weights)
        validate(graph)
        return Model(file, graph, data_files, sparse)
    except (ValueError, KeyError, IndexError, TypeError) as error:  # What onnx's helpers raise on a damaged proto.
        raise InputError(f"{file} is a damaged ONNX model ({error}). Download or export it again.") from error


def open_beside(model: Model, path: Path) -> Model:
    """Another model of the same folder. Each is opened once, so all that use it share its weights and its caches."""
    known = model._beside.get(path)
    if known is None or known._stamps != known._current_stamps():
        known = model._beside[path] = open_model(path)
        known._beside = model._beside
    return known


def graph_of(model: Model, opset: int | None = None, *, freeze: bool = False) -> Graph:
    """The graph, upgraded to `opset`. With `freeze`, initializers that are also graph inputs become constants."""
    graph = model._graph
    if opset is not None and opset != model.opset:
        from .opset import upgraded

        graph = graph.derived(upgraded, opset)
    return graph.derived(_frozen) if freeze and graph.defaults else graph


def _frozen(graph: Graph) -> Graph:
    proto = walk.copy_of(graph.proto)
    walk.replace(proto.graph.input, [value for value in proto.graph.input if value.name not in graph.defaults])
    return Graph(proto, graph.weights)


def sparse_of(model: Model) -> Sparse:
    return model._sparse


def facts_of(model: Model, graph: Graph) -> Facts:
    if graph not in model._facts:
        model._facts[graph] = scan_weights(graph, model._facts[model._graph])
    return model._facts[graph]
