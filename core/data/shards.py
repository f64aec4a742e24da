"""The samples that one call runs, in this process or on a worker."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..progress import Progress
from .fit import Sample
from .inputs import Inputs
from .spec import OutputKind, Provenance


@dataclass(frozen=True)
class SampleLoader:
    """Reads one sample. On its way to a worker it is replaced by one that reads the worker's copy."""

    inputs: Inputs
    number: int

    def __call__(self) -> Sample:
        return self.inputs[self.number]


class ShardSample(NamedTuple):
    """One sample of a `Shard`. `rows` is how many examples it holds."""

    number: int
    digest: bytes
    rows: int
    load: Callable[[], Sample]


@dataclass(frozen=True)
class Shard:
    """Some of the samples of one `Inputs`, none of them an empty batch."""

    samples: tuple[ShardSample, ...]
    digest: str  # This and the rest describe all the inputs.
    total: int
    provenance: Provenance
    kinds: Mapping[str, OutputKind]

    @classmethod
    def of(cls, inputs: Inputs) -> "Shard":
        numbers = (number for number in range(len(inputs)) if number not in inputs.empty)
        samples = (ShardSample(at, inputs.digests[at], inputs.rows[at], SampleLoader(inputs, at)) for at in numbers)
        return cls(tuple(samples), inputs.digest, len(inputs), inputs.provenance, inputs.spec.kinds)

    @property
    def first(self) -> int:
        return self.samples[0].number if self.samples else 0

    def only(self, start: int, end: int) -> "Shard":
        return replace(self, samples=self.samples[start:end])

    def parts(self, count: int) -> list["Shard"]:
        """Splits the samples into at most `count` consecutive shards."""
        size = -(-len(self.samples) // count) or 1
        return [self.only(at, at + size) for at in range(0, len(self.samples) or 1, size)]

    def part_of(self, progress: Progress) -> Progress:
        """The part of `progress` that these samples take."""
        return progress.part(self.first / self.total, (self.first + len(self.samples)) / self.total)

    def read(self, progress: Progress, doing: str) -> Iterator[tuple[Sample, bytes]]:
        for at, one in enumerate(self.samples):
            progress.step(at / len(self.samples), f"{doing} on sample {one.number + 1} of {self.total}")
            yield one.load(), one.digest
