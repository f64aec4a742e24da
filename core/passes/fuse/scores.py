"""What happens to attention's scores before the Softmax, and the one scale and the one bias that do the same.

The fused ops add a bias of [batch or 1, heads or 1, queries, keys]. Every mask becomes part of it, so nothing is
assumed about where the padding is.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...model.facts import extent_of
from ...model.graph import Graph, Node
from ...model.shapes.dims import Dim, Dims
from ...targets.op_table import PRODUCTS, SHAPE_READERS
from ...text import format_number
from .fusion import Unfusable
from .source import Source
from .writer import Writer

_MASKS = -1e4  # A fill value from here down gives a weight of exactly 0 beside any ordinary score.
# In fp32 and bf16, a value from here down absorbs any score, so that a row with nothing else is uniform.
_ABSORBS = -1e15
# Kernels overflow on the lowest floats, or take them to mean a row of zeros. So larger magnitudes than `_ABSORBS` are
# multiplied by `_SHRINK`, which keeps their order, and -Inf becomes `_LOWEST`.
_SHRINK, _LOWEST, _LOWEST_FP16 = 2.0**-40, -1e29, -6e4


class Added(NamedTuple):
    name: str
    leading: Dims  # The axes that the scores have there, before the queries and the keys.
    is_subtracted: bool


class Filled(NamedTuple):
    """The scores are replaced by `fill` wherever the boolean value `name` equals `where`.

    With no `name`, wherever they are lower.
    """

    name: str
    leading: Dims
    where: bool
    fill: float
    constant: str = ""  # That holds `fill`.


Step = Added | Filled | float  # A number multiplies the scores.


def steps_of(source: Source, path: Sequence[tuple[Node, str]]) -> list[Step]:
    """`path` is one of `Source.score_paths`, after its product."""
    steps: list[Step] = []
    for node, scores in path:
        dims, inputs = source.dims(scores), source.view.inputs(node)
        others = [own for own, name in zip(node.inputs, inputs) if name != scores]
        result, number = source.dims(node.outputs[0]), source.number(source.view.name(others[-1])) if others else None
        if result[-2:] != dims[-2:] or (node.op != "Reshape" and result != dims):
            raise Unfusable(f"the {node.op} '{node.id}' changes the shape of its scores")
        if scaled := source.scaled(node):
            steps.append(scaled[1])
        elif node.op in ("Add", "Sub") and others:
            if not _is_zero(source, others[0]):
                steps.append(Added(others[0], dims[:-2], node.op == "Sub"))
        elif node.op == "Where" and len(others) == 2 and number is not None and number <= _MASKS:
            steps.append(Filled(others[0], dims[:-2], inputs[2] == scores, number, source.view.name(others[1])))
        elif node.op == "Max" and len(others) == 1 and number is not None and number <= _MASKS:
            steps.append(Filled("", dims[:-2], False, number))
        elif node.op != "Reshape":
            raise Unfusable(f"the {node.op} '{node.id}' is neither a scale, a bias nor a mask")
    return steps


def _is_zero(source: Source, name: str) -> bool:
    tensor = source.weight(source.view.name(name))
    return tensor is not None and not any(block.any() for block in source.graph.weights.blocks(tensor))


def scale_of(steps: Sequence[Step]) -> float:
    return math.prod(step for step in steps if isinstance(step, float))


def magnitude(source: Source, steps: Sequence[Step]) -> float:
    """The largest constant that the bias is made from. Infinite for -Inf, and for a mask that the caller gives."""
    masks = (step for step in steps if not isinstance(step, float))
    sizes = (-one.fill if isinstance(one, Filled) else source.graph.derived(_largest, one.name) for one in masks)
    return max(sizes, default=0.0)


def _largest(graph: Graph, start: str) -> float:
    found, queue, seen = 0.0, [start], {start}
    for name in queue:
        node = graph.producer.get(name)
        held = [graph.constants[name]] if name in graph.constants else []
        held += [one.t for one in node.proto.attribute] if node and node.op == "ConstantOfShape" else []
        for tensor in held:
            extent = extent_of(graph, tensor)
            found = max(found, -extent.lowest, extent.highest)
        if name in graph.inputs or (node and node.op == "Log"):
            return math.inf
        if node and node.op not in PRODUCTS and not held:
            shape_only = node.inputs[SHAPE_READERS[node.op]] if node.op in SHAPE_READERS else ""
            new = {one for one in graph.sources(name) if graph.is_fp32(one) and one != shape_only} - seen
            seen |= new
            queue += new
    return found


class Bias(NamedTuple):
    value: str  # For the fused op. Empty if there is none.
    exact: str = ""  # With -Inf where the source has it, and perhaps one row for all queries.


def write_bias(out: Writer, steps: Sequence[Step], dims: Dims) -> Bias:
    """`dims` are the scores': batch, heads, queries and keys."""
    bias, has_queries, has_keys = "", dims[2] == 1, dims[3] == 1
    is_fp16, largest = out.made.precision == "fp16", magnitude(out.source, steps)
    for at, step in enumerate(steps):
        if isinstance(step, float):
            bias = bias and out.op("Mul", bias, out.number(step))
            continue
        if isinstance(step, Filled) and not step.name:
            bias = bias and out.op("Max", bias, out.number(step.fill))
            continue
        own = (1,) * (len(step.leading) + 2 - len(out.source.dims(step.name))) + out.source.dims(step.name)
        has_queries, has_keys = has_queries or own[-2] == dims[2], has_keys or own[-1] != 1
        value = _with_four_axes(out, step, own, dims[1])
        if isinstance(step, Added):
            value = out.op("Neg", value) if step.is_subtracted else value
            bias = out.op("Add", bias, value) if bias else value
        else:
            # A Where leaves nothing of the scores in a wholly masked row. Only a huge bias does the same.
            is_last = all(isinstance(later, float) for later in steps[at + 1 :])
            if not is_last and step.fill > _ABSORBS and step.constant not in out.setting.saturated:
                raise Unfusable(
                    f"it replaces scores by {format_number(step.fill)} and then adds to them, as no bias does"
                )
            fill = min(step.fill, _ABSORBS) if is_last and not is_fp16 else step.fill
            choices = out.number(fill), bias or out.number(0)
            bias = out.op("Where", value, *(choices if step.where else choices[::-1]))
    if not (exact := bias):
        return Bias("")
    if is_fp16 and largest > -_LOWEST_FP16:
        bias = out.op("Max", bias, out.number(_LOWEST_FP16))
    elif not is_fp16 and largest > -_ABSORBS:
        shrunk = out.op("Add", out.op("Mul", bias, out.number(_SHRINK)), out.number(_ABSORBS))
        bias = out.op("Max", bias, shrunk, out.number(_LOWEST))
    if not (has_queries and has_keys):
        bias = out.op("Expand", bias, out.shape([1 if has_queries else dims[2], 1 if has_keys else dims[3]]))
    return Bias(bias, exact)


def _with_four_axes(out: Writer, step: Added | Filled, own: Dims, heads: Dim) -> str:
    """`own` is the value's shape, with axes of length 1 in front up to the rank that the scores have there."""
    value, leading = out.read(step.name), step.leading
    if missing := len(own) - len(out.source.dims(step.name)):
        value = out.op("Reshape", value, out.shape([*[1] * missing, out.op("Shape", value)]))
    ends_with_heads = len(leading) > 1 and leading[-1] == heads
    if ends_with_heads and len(own) == 4:
        return value
    batch = own[: len(leading) - ends_with_heads]
    is_shared = all(dim == 1 for dim in batch)
    if not is_shared and batch != leading[: len(batch)]:
        value = out.op("Expand", value, out.shape([*leading[: len(batch)], *[1] * (len(own) - len(batch))]))
    has_heads = own[-3] != 1 if ends_with_heads else not is_shared
    return out.op("Reshape", value, out.shape([-1, heads if has_heads else 1, out.axes(value, -2, -1)]))


def write_live_rows(out: Writer, bias: Bias) -> str:
    """[batch or 1, queries or 1, heads or 1, 1]: 0 for a row that is all -Inf, and 1 for any other."""
    axes = {"axes": [-1]} if out.opset < 18 else {}
    largest = out.op("ReduceMax", bias.exact, *[out.integers([-1])] * (not axes), **axes)
    is_live = out.op("Greater", largest, out.number(-math.inf))
    return out.transpose(out.op("Where", is_live, out.number(1), out.number(0)), [0, 2, 1, 3])
