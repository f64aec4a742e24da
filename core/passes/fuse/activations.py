"""GELU in both its forms, with the bias before it, and SiLU and QuickGELU."""

from collections.abc import Iterator
from dataclasses import dataclass

from ...model import walk
from ...model.graph import Node
from ...regions import gelu, silu
from ...regions.region import Region
from .fusion import RUNTIME, Fusion
from .linear import without_bias
from .source import Source
from .writer import Writer

_TOLERANCE = 2e-4  # It lets through a coefficient that is written with four digits.


@dataclass(frozen=True, eq=False)
class Gelu(Fusion):
    data: str
    by_tanh: bool

    def write(self, out: Writer) -> None:
        data, bias = without_bias(out, self.data, [out.source.graph.nodes[index] for index in self.members])
        if bias or self.anchor.op_type != "Gelu":
            op = "FastGelu" if self.by_tanh else "BiasGelu" if bias else "Gelu"
            out.replace(self.result, *out.fused(f"{RUNTIME}.{op}", data, bias))


@dataclass(frozen=True, eq=False)
class Swish(Fusion):
    """x · sigmoid(alpha · x)."""

    data: str
    alpha: float

    def write(self, out: Writer) -> None:
        out.replace(self.result, *out.fused(f"{RUNTIME}.QuickGelu", self.data, alpha=self.alpha))


def find(source: Source) -> Iterator[Gelu | Swish]:
    view = source.view

    def parts(region: Region, *curves: str) -> tuple[Node, str]:
        nodes = [source.graph.nodes[index] for index in region.members]
        return next(node for node in nodes if node.op in curves), view.name(nodes[-1].outputs[0])

    def is_elementwise(data: str, result: str) -> bool:
        """A constant of one element can still add axes."""
        return source.graph.is_fp32(data) and len(source.shape(data) or ()) == len(source.shape(result) or ())

    for region in gelu.find(view, _TOLERANCE):
        if region.input:
            curve, result = parts(region, "Erf", "Tanh")
            if is_elementwise(region.input, result):
                yield Gelu(region.kind, curve, region.members, result, region.input, curve.op == "Tanh")
    for node in view.nodes:
        if node.op in ("Gelu", f"{RUNTIME}.Gelu") and source.graph.is_fp32(node.outputs[0]):
            by_tanh = walk.attribute(node.proto, "approximate") == b"tanh"
            yield Gelu("GELU", node, view.indexes(node), node.outputs[0], view.inputs(node)[0], by_tanh)
    for region in silu.find(view):
        if region.input:
            sigmoid, result = parts(region, "Sigmoid")
            scaled = view.with_scalar(view.producer(view.inputs(sigmoid)[0], "Mul")) if region.kind != "SiLU" else None
            if is_elementwise(region.input, result):
                yield Swish(region.kind, sigmoid, region.members, result, region.input, scaled[1] if scaled else 1.0)
