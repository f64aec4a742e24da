"""Samples to run a model on. `inputs/load.py` makes them from what users bring."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from ..errors import InputError
from ..model.model import Model
from ..system.paths import as_path
from .fit import Sample
from .labels import Labels
from .media.processor import Processor
from .roles import batch_size, takes_images
from .spec import InputSpec, Provenance, check_sample_count


@dataclass(frozen=True)
class Origin:
    """How to read one sample, and what it was made from."""

    load: Callable[[], Sample]
    name: str = ""  # The text, or the file's name. Empty for tensors.
    noun: str = ""  # text, image or clip; or input, for built-in tensors.
    is_step: bool = False  # A decode step of the preceding prompt, which does not count as an example.
    provenance: Provenance = "real"


class Inputs:
    """From `load_inputs`. A sample is one run of the model, and holds as many examples as its batch has rows.

    A sample is read when it is asked for, so memory does not grow with their number. The samples never change:
    arrays are copied, and reading a file that has changed since raises `InputError`.
    """

    def __init__(
        self,
        model: Model,
        spec: InputSpec,
        origins: Iterable[Origin],
        notes: set[str],
        processor: Processor,
        files: Iterable[Path] = (),
    ) -> None:
        self.spec, self.files, self.processor = spec, tuple(files), processor
        self.origins: list[Origin] = []
        self.rows: list[int] = []  # By sample, how many examples it holds.
        self.labels: Labels | None = None
        self.digests: list[bytes] = []
        empty = []
        for number, origin in enumerate(origins):
            check_sample_count(number + 1)
            sample = origin.load()
            self.origins.append(origin)
            self.digests.append(digest_of(sample))
            sizes = [values.size for values in sample.values() if values.ndim]
            if is_empty := bool(sizes) and not any(sizes):
                empty.append(number)
            self.rows.append(0 if is_empty or origin.is_step else 1 if origin.name else batch_size(model, sample))
        self.empty = frozenset(empty)  # The indexes of the samples that are an empty batch.
        self.provenance = self.origins[0].provenance
        self.synthetic = self.provenance != "real"  # Whether Halfwise made them up, now or before they were saved.
        nouns = {origin.noun for origin in self.origins}
        self.noun = nouns.pop() if len(nouns) == 1 else "input"
        self.noun = self.noun or ("image" if takes_images(model) and not self.synthetic else "example")
        if empty:
            notes.add(f"Samples left out for being an empty batch: {len(empty):,} of {len(self):,}.")
        self.notes = tuple(sorted(notes))
        self._count()

    def _count(self) -> None:
        self.first = next((at for at in range(len(self)) if at not in self.empty), 0)  # The first non-empty sample.
        self.distinct = len({digest for at, digest in enumerate(self.digests) if at not in self.empty})
        self.examples = sum(self.rows)
        self.digest = samples_digest(self.digests)

    @property
    def paths(self) -> tuple[Path, ...]:
        """Its files, and the folder that they were found in, if any. For the `reads` of `check_outputs`."""
        source = self.spec.file and as_path(self.spec.file).absolute()
        return (*self.files, source) if source and source.is_dir() else self.files

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        sample = self.origins[index].load()
        if digest_of(sample) != self.digests[index]:
            raise InputError(f"The inputs {self.spec.path} have changed since they were loaded. Load them again.")
        return sample

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return (self[index] for index in range(len(self)))


def samples_digest(digests: Iterable[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(digests))


def digest_of(sample: Sample) -> bytes:
    """A hash of its names, dtypes, shapes and values."""
    digest = xxhash.xxh3_128()
    for name, values in sample.items():
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(ascii(values.tolist()).encode() if values.dtype == object else values.tobytes())
    return digest.digest()


def some_samples(inputs: Inputs, numbers: Sequence[int]) -> Inputs:
    if len(numbers) == len(inputs):
        return inputs
    part, starts = copy.copy(inputs), list(itertools.accumulate(inputs.rows, initial=0))
    part.origins, part.rows = [inputs.origins[at] for at in numbers], [inputs.rows[at] for at in numbers]
    part.digests, part.notes = [inputs.digests[at] for at in numbers], ()
    part.empty = frozenset(place for place, at in enumerate(numbers) if at in inputs.empty)
    if inputs.labels:
        part.labels = [label for at in numbers for label in inputs.labels[starts[at] : starts[at + 1]]]
    part._count()
    return part


def one_sample(inputs: Inputs, index: int) -> Inputs:
    return some_samples(inputs, [index])
