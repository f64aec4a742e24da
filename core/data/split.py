"""Finds the samples in arrays that hold many."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..model.model import Model
from ..model.shapes import Shape
from .fit import Sample, fits


@dataclass(frozen=True)
class Split:
    """How to cut arrays into `count` samples.

    `cuts` gives, for each array, the axis to cut and a sample's length along it. A length of None means that the
    samples are stacked on that axis, which is dropped. An array with no cut is the same for every sample.
    """

    count: int = 1
    cuts: Mapping[str, tuple[int, int | None]] = field(default_factory=dict)

    @property
    def how(self) -> str:
        joined = any(length for _, length in self.cuts.values())
        return "joined along the model's fixed batch axis" if joined else "stacked on a new first axis"

    def part(self, arrays: Sample, number: int) -> Sample:
        def cut(name: str) -> tuple[Any, ...]:
            axis, length = self.cuts[name]
            return (*[slice(None)] * axis, slice(number * length, (number + 1) * length) if length else number, ...)

        return {name: values[cut(name)] if name in self.cuts else values for name, values in arrays.items()}


def find_split(model: Model, arrays: Sample) -> Split:
    """Only arrays that do not fit as they are get split, and only if every input then fits."""
    shapes = {
        port.name: (port.shape, arrays[port.name].shape)
        for port in model.inputs
        if port.name in arrays and port.shape is not None
    }
    misfits = {name: pair for name, pair in shapes.items() if not fits(*pair)}
    count = next(filter(None, (_count(*pair) for pair in misfits.values())), 0)
    cuts = {name: cut for name, pair in misfits.items() if count and (cut := _cut(*pair, count))}
    if not cuts or len(cuts) < len(misfits):
        return Split()
    # If one input has a fixed batch axis, another's dynamic first axis of the same length is the batch too.
    batches = {length for axis, length in cuts.values() if length and not axis}
    for name, (wanted, shape) in shapes.items():
        if name not in cuts and shape and not isinstance(wanted[0], int) and shape[0] / count in batches:
            cuts[name] = 0, shape[0] // count
    return Split(count, cuts)


def _count(wanted: Shape, shape: tuple[int, ...]) -> int:
    """How many samples the first axis holds, or 0."""
    if len(shape) == len(wanted) + 1:
        return shape[0]
    if len(shape) == len(wanted) and isinstance(batch := wanted[0], int) and batch > 0 and fits(wanted[1:], shape[1:]):
        return shape[0] // batch
    return 0


def _cut(wanted: Shape, shape: tuple[int, ...], count: int) -> tuple[int, int | None] | None:
    """The axis and length that cut `shape` into `count` samples. It may be any axis, as in an LSTM's state."""
    if shape[:1] == (count,) and fits(wanted, shape[1:]):
        return 0, None
    for axis, length in enumerate(shape):
        if length and length % count == 0 and fits(wanted, (*shape[:axis], length // count, *shape[axis + 1 :])):
            return axis, length // count
    return None
