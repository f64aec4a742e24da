"""Proves what a chain of Reshapes, Transposes, Slices and Expands does, by the strides of its result.

So a pattern need not know how an exporter spells "split into heads". Lengths and strides are polynomials in the
dynamic axes, and what holds for them holds for every input.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...model import walk
from ...model.graph import Node
from ...model.shapes.dims import Dim, Dims, product, quotient
from .source import Source

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
MOVES = (*RESHAPES, "Transpose", "Expand", "Slice", "Split", "Gather")


class Run(NamedTuple):
    """`length` elements that are `stride` apart. A stride of 0 repeats one element."""

    length: Dim
    stride: Dim


Axis = tuple[Run, ...]  # The outermost run first. An axis of length 1 has none.


def _joined(runs: Sequence[Run]) -> Axis:
    found: list[Run] = []
    for run in runs:
        if found and found[-1].stride == product(*run):
            found[-1] = Run(product(found[-1].length, run.length), run.stride)
        elif run.length != 1:
            found.append(run)
    return tuple(found)


@dataclass(frozen=True)
class Layout:
    """Where each element of a value is among the elements of another, its *base*."""

    axes: tuple[Axis, ...]
    offset: int = 0

    @classmethod
    def of(cls, dims: Dims) -> "Layout":
        return cls(tuple(_joined([Run(dim, product(*dims[at + 1 :]))]) for at, dim in enumerate(dims)))

    @property
    def dims(self) -> Dims:
        return tuple(product(*(run.length for run in axis)) for axis in self.axes)

    def transposed(self, order: Sequence[int]) -> "Layout":
        return Layout(tuple(self.axes[at] for at in order), self.offset)

    def reshaped(self, dims: Dims) -> "Layout | None":
        runs, axes = list(_joined([run for axis in self.axes for run in axis])), []
        for needed in dims:
            taken = []
            while needed != 1:
                if runs and (rest := quotient(needed, runs[0].length)):
                    taken.append(runs.pop(0))
                    needed = rest
                elif runs and (rest := quotient(runs[0].length, needed)):
                    taken.append(Run(needed, product(runs[0].stride, rest)))
                    runs[0], needed = Run(rest, runs[0].stride), 1
                else:
                    return None
            axes.append(tuple(taken))
        return None if runs else Layout(tuple(axes), self.offset)

    def expanded(self, dims: Dims) -> "Layout | None":
        own = (1,) * (len(dims) - len(self.axes)) + self.dims
        if any(old not in (1, new) for old, new in zip(own, dims)):
            return None
        axes = ((),) * (len(dims) - len(self.axes)) + self.axes
        return Layout(tuple(axis or _joined([Run(dim, 0)]) for axis, dim in zip(axes, dims)), self.offset)

    def sliced(self, axis: int, start: int, length: Dim) -> "Layout | None":
        if (start, length) == (0, self.dims[axis]):
            return self
        if len(runs := self.axes[axis]) != 1 or not isinstance(stride := runs[0].stride, int):
            return None
        axes = list(self.axes)
        axes[axis] = _joined([Run(length, stride)])
        return Layout(tuple(axes), self.offset + start * stride)


def after(source: Source, layout: Layout | None, node: Node, output: str) -> Layout | None:
    """The layout of an output of one of `MOVES`, from that of its first input. None if it cannot be proved."""
    dims = source.shape(output)
    if layout is None or dims is None:
        return None
    rank, axis = len(layout.axes), walk.attribute(node.proto, "axis", 0)
    if node.op in RESHAPES:
        return layout.reshaped(dims)
    if node.op == "Transpose":
        return layout.transposed(walk.attribute(node.proto, "perm") or range(rank)[::-1])
    if node.op == "Expand":
        return layout.expanded(dims)
    if node.op == "Split":
        before = [(source.shape(name) or dims)[axis] for name in node.outputs[: node.outputs.index(output)]]
        lengths = [length for length in before if isinstance(length, int)]
        return layout.sliced(axis, sum(lengths), dims[axis]) if lengths == before else None
    if node.op == "Gather":
        index, length = source.integers(node.inputs[1]) or [], layout.dims[axis]
        picked = layout.sliced(axis, index[0] % length, 1) if len(index) == 1 and isinstance(length, int) else None
        return picked and picked.reshaped(dims)
    return _sliced(source, layout, node, dims)


def _sliced(source: Source, layout: Layout, node: Node, dims: Dims) -> Layout | None:
    starts, _, axes, steps = (source.integers(name) if name else [] for name in (*node.inputs[1:], "", "", "", "")[:4])
    if not starts or axes is None or steps is None or set(steps) - {1}:
        return None
    found: Layout | None = layout
    for axis, start in zip(axes or range(len(starts)), starts):
        length = layout.dims[axis]
        if start < 0 and not isinstance(length, int):
            return None
        start = max(start + length, 0) if start < 0 and isinstance(length, int) else start
        found = found and found.sliced(axis, start, dims[axis])
    return found


class Chain(NamedTuple):
    """How a value comes from `base`: by `nodes`, which move its elements and multiply them all by `factor`."""

    base: str
    nodes: tuple[Node, ...]
    layout: Layout
    factor: float


def chains(source: Source, name: str, reader: Node, stops: Container[str] = ()) -> list[Chain]:
    """Each way to reach the value that can be proved, the longest first. None goes back past one of `stops`."""
    steps: list[tuple[Node, str]] = []
    factors, bases = [1.0], [name]
    while name not in stops and (node := source.producer(name, reader, *MOVES, "Mul", "Div")):
        step = (source.view.inputs(node)[0], 1.0) if node.op in MOVES else source.scaled(node)
        if step is None:
            break
        steps.append((node, name))
        bases.append(name := step[0])
        factors.append(factors[-1] * step[1])
    found = []
    for count in reversed(range(len(bases))):
        dims = source.shape(bases[count])
        layout = None if dims is None else Layout.of(dims)
        for node, output in reversed(steps[:count]):
            layout = after(source, layout, node, output) if node.op in MOVES else layout
        if layout:
            found.append(Chain(bases[count], tuple(node for node, _ in steps[:count]), layout, factors[count]))
    return found
