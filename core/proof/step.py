"""One node as a rule sees it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from onnx import TensorProto

from ..model import walk
from ..model.graph import Graph, Node
from ..model.shapes import ProvedShapes
from .interval import UNKNOWN, Interval, Unproved


class Known(Protocol):
    """What has been found before the node."""

    graph: Graph
    shapes: ProvedShapes
    only_reachable: bool  # A rule must give no range whose ends are merely bounds, which no input comes near.
    scores: dict[str, float]  # By the first output of a fused attention: the most that its scores can be.

    def interval(self, name: str) -> Interval: ...

    def may_read(self, tensor: TensorProto) -> bool: ...


@dataclass(frozen=True, slots=True)
class Step:
    """Inputs are given by position, and the axes that it returns count from the end. What is missing is `Unproved`."""

    node: Node
    known: Known

    def __getitem__(self, at: int) -> Interval:
        return self.known.interval(self.node.inputs[at])

    @property
    def inputs(self) -> list[Interval]:
        return [self.known.interval(name) for name in self.node.inputs if name]

    @property
    def opset(self) -> int:
        return self.known.graph.opsets.get("", 1)

    @property
    def is_padded(self) -> bool:
        """Of a convolution or a pool."""
        return any(self.attribute("pads", ())) or self.attribute("auto_pad", b"").startswith(b"SAME")

    def has(self, at: int) -> bool:
        return any(self.node.inputs[at : at + 1])

    def optional(self, at: int, default: Interval) -> Interval:
        return self[at] if self.has(at) else default

    def limited(self, at: int) -> Interval:
        """The input, for a rule that can do nothing with an unlimited one."""
        if (found := self[at]) is UNKNOWN or not math.isfinite(found.peak):
            raise Unproved
        return found

    def attribute(self, name: str, default: Any = None) -> Any:
        return walk.attribute(self.node.proto, name, default)

    def shape_of(self, name: str) -> tuple[int | str, ...]:
        if (shape := self.known.shapes.shapes.get(name)) is None:
            raise Unproved
        return shape

    def shape(self, at: int) -> tuple[int | str, ...]:
        return self.shape_of(self.node.inputs[at])

    def rank(self, at: int) -> int | None:
        shape = self.known.shapes.shapes.get(self.node.inputs[at])
        return None if shape is None else len(shape)

    def axis(self, axis: int, at: int = 0) -> int:
        return axis if axis < 0 else axis - len(self.shape(at))

    def length(self, axes: Sequence[int], at: int = 0) -> int | None:
        """The number of elements along these axes together. None unless it is fixed."""
        shape = self.known.shapes.shapes.get(self.node.inputs[at])
        fixed = [length for axis in axes if shape and isinstance(length := shape[axis], int)]
        return math.prod(fixed) if len(fixed) == len(axes) else None

    def fixed_length(self, axes: Sequence[int], at: int = 0) -> int:
        if (length := self.length(axes, at)) is None:
            raise Unproved
        return length

    def integers(self, at: int, attribute: str = "") -> Sequence[int] | None:
        """A list that is an input in later opsets, and an attribute in earlier ones. None if it is left out."""
        if not self.has(at):
            return self.attribute(attribute)
        if self.node.inputs[at] not in self.known.shapes.integers:
            raise Unproved
        return self.known.shapes.integers[self.node.inputs[at]]

    def refuse_estimate(self) -> None:
        """Says that the range to come is only a bound, far above what any input gives."""
        if self.known.only_reachable:
            raise Unproved


# Gives the range of the first output, or of each. It reasons in real numbers, and allows for every rounding but the
# last: the prover rounds the result outwards to its type.
Rule = Callable[[Step], Interval | Sequence[Interval]]
