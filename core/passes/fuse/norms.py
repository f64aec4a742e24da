"""LayerNorm and RMSNorm over the last axis, with the residual Add before them and that Add's bias."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...model import walk
from ...model.graph import Node
from ...regions import norm
from ...regions.view import reduces_last_axis
from ...targets.intermediates import SKIP_NORMS
from ...targets.lowtype import is_low
from ..epsilons import LEAST
from .fusion import Fusion, Miss, Unfusable
from .linear import without_bias
from .source import Source
from .writer import Writer

_STANDARD = {"LayerNorm": ("LayerNormalization", 17), "RMSNorm": ("RMSNormalization", 23)}
_WITH_SKIP = dict(zip(_STANDARD, SKIP_NORMS))
_KINDS = {norm.LAYER_NORM: "LayerNorm", norm.RMS_NORM: "RMSNorm", "RMSNormalization": "RMSNorm"}


@dataclass(frozen=True, eq=False)
class Norm(Fusion):
    data: str
    width: int
    scale: str
    bias: str
    epsilon: float
    residual: Node | None  # An Add. Only Reshapes stand between it and `data`.
    statistics: tuple[int, ...] = ()  # A plan keeps them in fp32, as they are inside the fused op.
    mean_square: str = ""  # The value that has it, in a decomposed norm.
    on_loading: str | None = None  # The kernel that a runtime may make of a decomposed norm by itself.

    @property
    def nodes(self) -> tuple[int, ...]:
        return self.statistics + self.members

    @property
    def skip_op(self) -> str:
        return _WITH_SKIP[self.kind]

    def write(self, out: Writer) -> None:
        setting, precision = out.setting, out.made.precision
        if is_low(precision) and self.statistics and setting.written(self.data) != precision:
            raise Unfusable(f"its input comes in {setting.written(self.data)}, and its scale is {precision}")
        scale = out.read(self.scale) if self.scale else out.constant(np.ones(self.width, np.float32))
        affine = [scale, self.bias and out.read(self.bias)][: 1 + (self.kind == "LayerNorm")]
        may_overflow = is_low(precision) and self.skip_op in setting.target.low_norms
        epsilon = max(self.epsilon, LEAST) if may_overflow else self.epsilon
        if self.residual and out.takes("the Add before it", [self.residual]):
            data, skip, bias = self._summands(out, self.residual)
            result, _, _, total = out.fused(self.skip_op, data, skip, *affine, bias, outputs=4, epsilon=epsilon)
            result = out.reshape(result, *map(out.source.dims, (self.residual.outputs[0], self.data)))
            out.replace(self.residual.outputs[0], total)
        else:
            op, since = _STANDARD[self.kind]
            is_fused_anyway = precision in setting.target.fusions.get(self.on_loading or "", ())
            if self.anchor.op in _KINDS or (is_fused_anyway and out.opset < since):
                return
            (result,) = out.fused(op, self.data, *affine, since=since, axis=-1, epsilon=epsilon)
        out.replace(self.result, result)

    def _summands(self, out: Writer, add: Node) -> tuple[str, str, str]:
        """The one that has the shape of the sum comes first."""
        dims = out.source.dims
        data, skip = sorted(out.source.view.inputs(add), key=lambda name: dims(name) != dims(add.outputs[0]))
        data, bias = without_bias(out, data, [add]) if data != skip else (data, "")
        skip, bias = (skip, bias) if bias or data == skip else without_bias(out, skip, [add])
        return data, skip, bias


def find(source: Source) -> Iterator[Norm | Miss]:
    taken: set[Node] = set()  # Two norms of one sum cannot both compute it.
    for found in norm.matches(source.view):
        kind, anchor = "LayerNorm" if found.centre else "RMSNorm", found.scale or found.apply[-1]
        try:
            if source.graph.is_fp32(found.data) and not found.cast:
                yield _decomposed(source, kind, found, taken)
        except Unfusable as why:
            yield Miss(kind, anchor, str(why))
    for node in source.view.nodes:
        data, scale, bias = (*source.view.inputs(node), "", "", "")[:3]
        dims = source.shape(data) if node.op in _KINDS and source.graph.is_fp32(data) else None
        if not dims or any(node.outputs[1:]) or walk.attribute(node.proto, "axis", -1) not in (-1, len(dims) - 1):
            continue
        if isinstance(width := dims[-1], int) and all(
            _is_affine(source, name, width) for name in (scale, bias) if name
        ):
            epsilon, residual = walk.attribute(node.proto, "epsilon", 1e-5), _residual(source, data, node, taken)
            members = source.view.indexes(node)
            yield Norm(_KINDS[node.op], node, members, node.outputs[0], data, width, scale, bias, epsilon, residual)


def _is_affine(source: Source, name: str, width: int) -> bool:
    return name in source.view.constant and source.graph.is_fp32(name) and source.shape(name) == (width,)


def _decomposed(source: Source, kind: str, found: norm.Norm, taken: set[Node]) -> Norm:
    view, (mean, *rest), width = source.view, found.spread, source.dims(found.data)[-1]
    means = (mean, *found.centre[:1])
    if not all(reduces_last_axis(view, one) and walk.attribute(one.proto, "keepdims", 1) for one in means):
        raise Unfusable("it does not normalise the last axis alone")
    epsilon = view.with_scalar(rest[0]) if rest[0].op == "Add" else None
    if epsilon is None or len(found.apply) > 1:
        raise Unfusable("it does not divide by the root of the variance plus a constant")
    if not isinstance(width, int):
        raise Unfusable("the length of its last axis is not fixed")
    last, affine, names = found.apply[0], list[Node](), ["", ""]
    for at, node in enumerate((found.scale, found.bias)):
        if node is None or not _is_affine(source, name := view.other(node, last.outputs[0]), width):
            break
        names[at] = name
        affine.append(last := node)
    inner = [node for node in (*found.statistics, *affine) if node is not last]
    if len(source.only_for(inner, [last])) < len(inner):
        raise Unfusable("another node reads its statistics")
    statistics, residual = view.indexes(*found.statistics), _residual(source, found.data, last, taken)
    members, scale, bias = view.indexes(*affine), *names
    apart = tuple(index for index in view.indexes(*inner, last) if index not in members) if members else ()
    return Norm(
        kind,
        anchor=affine[0] if affine else last,
        members=members or statistics,
        result=last.outputs[0],
        data=found.data,
        width=width,
        scale=scale,
        bias=bias,
        epsilon=epsilon[1],
        residual=residual,
        statistics=apart,
        mean_square=mean.outputs[0],
        on_loading=norm.kernel_of(view, found),
    )


def _residual(source: Source, data: str, reader: Node, taken: set[Node]) -> Node | None:
    """The Add of two tensors of [batch, tokens, width] or [rows, width]. One may be the same for the whole batch."""
    width = source.dims(data)[-1]
    while reshape := source.producer(data, reader, "Reshape"):
        data = source.view.inputs(reshape)[0]
    add, dims = source.producer(data, reader, "Add"), source.shape(data) or ()
    shapes = [source.shape(name) or () for name in source.view.inputs(add)] if add and add not in taken else []
    if add is None or len(dims) not in (2, 3) or dims not in shapes or dims[-1] != width:
        return None
    other = shapes[shapes[0] == dims]
    padded = (1,) * (3 - len(other)) + other
    is_shared = len(dims) == 3 and len(other) in (2, 3) and padded[0] in (1, dims[0]) and padded[2] == width
    if other != dims and not (is_shared and source.symbols.is_capped(padded[1], dims[1])):
        return None
    taken.add(add)
    return add
