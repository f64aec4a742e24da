"""Two kinds of shapes: *proved* ones, which hold in every run, and *typical* ones, which are estimates.

Proved shapes go into the export's `value_info`, and regions and some guards depend on them. Typical shapes drive the
cost model, and so the placement of Casts, and the guard on long sums.

onnxruntime trusts `value_info` when it fuses nodes and shares buffers, so proving never guesses. Two axes get the same
symbol only where the graph makes them equal, and any other axis gets a symbol of its own.
onnx-shape-inference is not used: it assumes that two names that broadcast are equal, and that a Slice is in range.
"""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import onnx
from onnx import GraphProto, ValueInfoProto

from .. import walk
from ..graph import Graph
from ..hoist import weights_as_inputs
from .dims import Dims, Size, Symbols
from .infer import NO_ASSUMPTIONS, Assumptions, Inference

Shape = tuple[int | str | None, ...]
Shapes = Mapping[str, tuple[int | str, ...]]
Sizes = Mapping[str, tuple[int, ...]]
_DATA_DEPENDENT = 64  # The length assumed for a data-dependent axis.


def declared_shape(value: ValueInfoProto) -> Shape | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in value.type.tensor_type.shape.dim
    )


def _declared(top: GraphProto) -> dict[str, Shape]:
    values = (value for inner in walk.graphs(top) for value in (*inner.value_info, *inner.output, *inner.input))
    return {value.name: shape for value in values if (shape := declared_shape(value)) is not None}


def typical_length(dim: int | str | None, axis: int, rank: int) -> int:
    """The length of an input's axis. A dynamic one is guessed: batch 1, an empty KV cache, 64 tokens, 3x224x224."""
    if isinstance(dim, int):
        return dim
    name = (dim or "").lower()
    if "past" in name and "+" not in name:
        return 0
    if "batch" in name or (axis == 0 and rank > 1 and "seq" not in name):
        return 1
    return (3 if axis == 1 else 224) if rank == 4 and "seq" not in name else 64


@dataclass(frozen=True)
class ProvedShapes:
    """The shape of each value whose rank is known. Axes with the same name have the same length in every run."""

    shapes: dict[str, tuple[int | str, ...]]
    made_up: frozenset[str]  # Symbols that inference generated, and that mean nothing to a reader.
    integers: dict[str, tuple[int, ...]]  # The contents of short integer tensors that never vary.

    def for_display(self, name: str) -> Shape | None:
        shape = self.shapes.get(name)
        return shape and tuple(None if dim in self.made_up else dim for dim in shape)


def symbolic_shapes(graph: Graph, assumed: Assumptions) -> Inference:
    """Input axes that share a name count as equal only if the main graph broadcasts one against the other.

    Exporters are often given one name for axes that differ, such as an encoder's and a decoder's `sequence`.
    """
    declared = _declared(graph.proto.graph)
    taken = {dim for shape in declared.values() for dim in shape if isinstance(dim, str)}
    equal = graph.derived(symbolic_shapes, NO_ASSUMPTIONS).symbols.equal if assumed != NO_ASSUMPTIONS else {}
    for _ in range(2):  # The first pass finds the input axes that are equal, and the second starts from that.
        symbols = Symbols(taken, equal)
        inputs = {
            name: tuple(dim if isinstance(dim, int) and dim > 0 else symbols.input_axis(dim) for dim in declared[name])
            for name in graph.inputs
            if name in declared
        }
        inference = Inference(graph, symbols, inputs, assumed).run()
        if not symbols.met:
            break
        equal = {**equal, **symbols.met}
    return inference


def proved_shapes(graph: Graph) -> ProvedShapes:
    inference, declared = graph.derived(symbolic_shapes, NO_ASSUMPTIONS), _declared(graph.proto.graph)
    found, symbols = inference.dims(), inference.symbols
    names = _source_names(found, declared, symbols)
    shapes = {
        name: tuple(dim if isinstance(dim, int) else names.get(dim, dim.text) for dim in dims)
        for name, dims in found.items()
    }
    sizes = {dim for dims in found.values() for dim in dims if isinstance(dim, Size) and dim not in names}
    made_up = frozenset(size.text for size in sizes if symbols.is_made_up(size))
    return ProvedShapes(shapes, made_up, inference.integers())


def _source_names(found: Mapping[str, Dims], declared: Mapping[str, Shape], symbols: Symbols) -> dict[Size, str]:
    """The source model's name for each length, unless it uses that name for another length too."""
    meanings: dict[str, set[int | Size]] = defaultdict(set)
    for name, shape in declared.items():
        if len(found.get(name, ())) == len(shape):
            for theirs, ours in zip(shape, found.get(name, ())):
                if isinstance(theirs, str):
                    meanings[theirs].add(ours)
    texts = {dim.text for dims in found.values() for dim in dims if isinstance(dim, Size)}
    return {
        size: name
        for name, (size, *others) in meanings.items()
        if isinstance(size, Size) and not others and name not in texts and not symbols.is_input_axis(size)
    }


def stated_shapes(graph: Graph) -> Shapes:
    """The shapes that the model declares. In an export, those are the proved shapes."""
    return _stated(graph, graph.proto.graph)


def runtime_shapes(graph: Graph) -> Shapes:
    """The shapes that onnxruntime knows without help: the model's `value_info` plus ONNX's shape inference."""
    model = walk.copy_of(graph.proto)
    weights_as_inputs(model)
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model)
    return _stated(graph, model.graph)


def _stated(graph: Graph, top: GraphProto) -> Shapes:
    found: dict[str, tuple[int | str, ...]] = {name: tuple(tensor.dims) for name, tensor in graph.constants.items()}
    for name, shape in _declared(top).items():
        # ONNX generates `unk__` names for unknown axes. onnxruntime does not, so it treats them all as different.
        vague = [dim is None or str(dim).startswith("unk__") for dim in shape]
        found[name] = tuple(f"{name}:{at}" if vague[at] else dim or 0 for at, dim in enumerate(shape))
    return found


def typical_sizes(graph: Graph, given: tuple[tuple[str, tuple[int, ...]], ...] = ()) -> Sizes:
    """Each value's estimated shape, for inputs of the `given` shapes and typical ones for the other inputs."""
    lengths: dict[str, int] = {}
    inputs: dict[str, Dims] = {}
    for value in graph.proto.graph.input:
        if (shape := declared_shape(value)) is not None:
            guesses = [typical_length(dim, axis, len(shape)) for axis, dim in enumerate(shape)]
            inputs[value.name] = tuple(
                lengths.setdefault(dim, guess) if isinstance(dim, str) else guess for dim, guess in zip(shape, guesses)
            )
    found = Inference(graph, Symbols(), inputs | dict(given)).run().dims()

    def typical(dims: Dims) -> tuple[int, ...]:
        guessed = [axis for axis, dim in enumerate(dims) if axis and not isinstance(dim, int)][-2:]
        return tuple(
            dim if isinstance(dim, int) else _DATA_DEPENDENT if axis in guessed else 1 for axis, dim in enumerate(dims)
        )

    return {name: typical(dims) for name, dims in found.items()}
