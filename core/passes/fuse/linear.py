"""Linear layers: (x · W + bias) · scale, as a MatMul or a Gemm, and with constant weights.

The scale, such as a LayerScale, is folded into the weights. A Gemm between two Reshapes becomes a MatMul, so that the
norm or the activation after it can take in its bias. Attention packs three such layers into one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx import TensorProto

from ...model import recipes, walk
from ...model.graph import Node
from ...model.recipes import Recipe
from ...targets.lowtype import AMPLE_HEADROOM
from .fusion import Fusion, Unfusable
from .source import Source
from .writer import Writer


@dataclass(frozen=True, eq=False)
class Linear(Fusion):
    steps: tuple[Node, ...]
    data: str
    weight: str
    width: int  # Of its result.
    bias: str
    scale: str

    @property
    def is_plain(self) -> bool:
        """Whether there is nothing to gain from writing it anew."""
        return not self.scale and not (self.bias and self.anchor.op == "Gemm" and self.steps[1:])

    def misfit(self, out: Writer) -> str | None:
        """Why the scale cannot be folded in, as a clause."""
        extents, low = out.setting.facts.extents, out.setting.low
        for name in filter(None, (self.weight, self.bias)) if self.scale else ():
            peak = extents[name].peak * extents[self.scale].peak
            if peak * 2 > low.limit or (name == self.weight and peak < low.smallest * AMPLE_HEADROOM):
                return f"'{name}' times its scale does not fit {low.name}"
        return None

    def recipes(self, source: Source) -> tuple[Recipe, Recipe]:
        """Of the weight, as [inputs, outputs], and of the bias."""

        def stored(name: str) -> Recipe:
            return source.graph.weights.recipe(source.graph.constants[name])

        weight = stored(self.weight)
        weight = recipes.Transpose(weight) if walk.attribute(self.anchor.proto, "transB") else weight
        bias = (
            stored(self.bias) if self.bias else recipes.Inline((self.width,), TensorProto.FLOAT, "0" * 8 * self.width)
        )
        if self.scale:
            return recipes.ScaleColumns(weight, stored(self.scale)), recipes.ScaleColumns(bias, stored(self.scale))
        return weight, bias

    def write(self, out: Writer) -> None:
        if reason := self.misfit(out):
            raise Unfusable(reason)
        weight, bias = self.recipes(out.source)
        (value,) = out.fused("MatMul", self.data, out.weight(weight, self.weight))
        if self.bias:
            out.biased[self.result] = value, out.weight(bias, self.bias)
            value = out.op("Add", *out.biased[self.result])
        out.replace(self.result, value)


def find(source: Source) -> Iterator[Linear]:
    for node in source.view.nodes:
        if node.op in ("MatMul", "Gemm") and (found := _match(source, node)):
            yield found


def _match(source: Source, product: Node) -> Linear | None:
    view, settings = source.view, {one.name: walk.attribute(product.proto, one.name) for one in product.proto.attribute}
    data, weight, bias = (*view.inputs(product), "")[:3]
    tensor, dims = source.weight(weight), source.shape(data)
    is_usual = not settings.get("transA") and settings.get("alpha", 1) == settings.get("beta", 1) == 1
    if tensor is None or len(tensor.dims) != 2 or not all(tensor.dims) or not is_usual or len(dims or ()) < 2:
        return None
    terms, width = tensor.dims[::-1] if settings.get("transB") else tensor.dims
    if bias and not source.weight(bias, (width,)):
        return None
    steps, last = [product], product
    flatten, restore = source.producer(data, product, "Reshape", "Flatten"), source.next(product, "Reshape")
    if flatten and restore:
        before, restored = source.shape(view.inputs(flatten)[0]), source.shape(restore.outputs[0])
        if before and restored and (*restored[:-1], terms) == before and restored[-1] == width:
            data, last = view.inputs(flatten)[0], restore
            steps += [*source.only_for([flatten], steps), restore]

    def constant_after(op: str, *shapes: tuple[int, ...]) -> str:
        nonlocal last
        node = source.next(last, op)
        if node is None or not source.weight(name := view.other(node, last.outputs[0]), *shapes):
            return ""
        steps.append(last := node)
        return name

    bias = bias or constant_after("Add", (width,))
    scale = constant_after("Mul", (width,), (1,), ())
    members = view.indexes(*steps)
    return Linear("linear layer", product, members, last.outputs[0], tuple(steps), data, weight, width, bias, scale)


def without_bias(out: Writer, name: str, readers: Sequence[Node]) -> tuple[str, str]:
    """The value before a bias is added, and that bias, if the fusion can take it in. Else the value and no bias."""
    source, node = out.source, out.source.graph.producer.get(name)
    if node is None or node.body != readers[0].body or not source.is_private(name, readers):
        return name, ""
    if name in out.biased and out.setting.written(name) == out.made.precision:
        return out.biased[name]
    dims = source.shape(name)
    for value, bias in (source.view.inputs(node), source.view.inputs(node)[::-1]) if node.op == "Add" and dims else ():
        is_bias = dims and source.shape(value) == dims and source.weight(bias) and source.shape(bias) == dims[-1:]
        if is_bias and out.takes("the bias before it", [node]):
            return value, out.read(bias)
    return name, ""
