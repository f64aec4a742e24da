"""Shapes, for display and for cost estimates. No decision depends on them, so inference may give up."""

import contextlib
import functools
import logging

from onnx import ValueInfoProto

from . import walk
from .graph import Graph
from .hoist import weights_as_inputs

Shape = tuple[int | str | None, ...]
_DATA_DEPENDENT = 64  # Stands in for a length that only a run can tell.


def declared_shape(value: ValueInfoProto) -> Shape | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in value.type.tensor_type.shape.dim
    )


def typical_length(dim: int | str | None, axis: int, rank: int) -> int:
    """Of an input's axis. If it is dynamic: a batch of one, an empty cache, a short text or a usual image."""
    if isinstance(dim, int):
        return dim
    name = (dim or "").lower()
    if "past" in name and "+" not in name:
        return 0
    if "batch" in name or (axis == 0 and rank > 1 and "seq" not in name):
        return 1
    return (3 if axis == 1 else 224) if rank == 4 and "seq" not in name else 64


def symbolic_shapes(graph: Graph) -> dict[str, Shape]:
    import onnx_ir as ir  # With sympy, this takes longer to import than a conversion takes to run.
    from onnx_shape_inference import infer_symbolic_shapes

    proto = walk.copy_of(graph.proto)
    weights_as_inputs(proto)
    for inner in walk.graphs(proto.graph):
        del inner.value_info[:]
    model = ir.from_proto(proto)
    logging.getLogger("onnx_shape_inference").setLevel(logging.ERROR)
    with contextlib.suppress(Exception):  # What it inferred up to the node that it stumbled on still holds.
        infer_symbolic_shapes(model, warn_on_missing=False, adopt_declared_symbols=False)
    values = [value for inner in model.graphs() for value in (*inner.inputs, *inner.initializers.values())]
    values += [value for node in model.graph.all_nodes() for value in node.outputs]
    return {
        value.name: tuple(dim if isinstance(dim, int) else dim.value for dim in value.shape)
        for value in values
        if value.name and value.shape is not None
    }


def typical_shapes(graph: Graph) -> dict[str, tuple[int, ...]]:
    """`symbolic_shapes` with a typical length for each dynamic axis."""
    import onnx_ir as ir

    shapes = graph.derived(symbolic_shapes)
    lengths: dict[str, int] = {}
    for shape in (shapes.get(name, ()) for name in graph.inputs):
        for axis, dim in enumerate(shape):
            if isinstance(dim, str):
                lengths.setdefault(dim, typical_length(dim, axis, len(shape)))

    @functools.cache
    def length(dim: int | str | None) -> int | None:
        if isinstance(dim, int):
            return max(dim, 1)
        if dim in lengths:
            return lengths[dim]
        with contextlib.suppress(Exception):  # A model may call an axis anything.
            value = ir.SymbolicDim(dim).evaluate(lengths)
            if isinstance(value, int) and value > 0:
                return value
        return None

    def typical(shape: Shape) -> tuple[int, ...]:
        known = list(map(length, shape))
        guessed = [axis for axis, found in enumerate(known) if found is None and axis][-2:]
        return tuple(found or (_DATA_DEPENDENT if axis in guessed else 1) for axis, found in enumerate(known))

    return {name: typical(shape) for name, shape in shapes.items()}
