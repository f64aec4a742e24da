"""Samples to run a model on. `load.py` makes them from what users bring."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from ...errors import InputError
from ...model.model import Model
from .fit import Sample
from .labels import Labels
from .media.processor import Processor
from .roles import batch_size, takes_images
from .spec import InputSpec

MAX_SAMPLES = 100_000


@dataclass(frozen=True)
class Origin:
    """How to read one sample, and what it was made from."""

    load: Callable[[], Sample]
    name: str = ""  # The text, or the file's name. Empty for tensors.
    noun: str = ""  # text, image or clip.
    is_step: bool = False  # A decode step of the preceding prompt, which does not count as an example.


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
        self.spec, self.synthetic, self.files, self.processor = spec, spec.path is None, tuple(files), processor
        self.origins: list[Origin] = []
        self.rows: list[int] = []  # By sample, how many examples it holds.
        self.labels: Labels | None = None
        self.digests: list[bytes] = []
        empty = []
        for number, origin in enumerate(origins):
            if number == MAX_SAMPLES:
                raise InputError(f"There are more than {MAX_SAMPLES:,} samples, which is the limit. Use fewer.")
            sample = origin.load()
            self.origins.append(origin)
            self.digests.append(_digest(sample))
            sizes = [values.size for values in sample.values() if values.ndim]
            if is_empty := bool(sizes) and not any(sizes):
                empty.append(number)
            self.rows.append(0 if is_empty or origin.is_step else 1 if origin.name else batch_size(model, sample))
        self.empty = frozenset(empty)  # The indexes of the samples that are an empty batch.
        self.noun = self.origins[0].noun or ("image" if takes_images(model) and spec.path is not None else "example")
        if empty:
            notes.add(f"Samples left out for being an empty batch: {len(empty):,} of {len(self):,}.")
        self.notes = tuple(sorted(notes))
        self._count()

    def _count(self) -> None:
        # The first non-empty one.
        self.first = next((number for number in range(len(self)) if number not in self.empty), 0)
        self.distinct = len({digest for at, digest in enumerate(self.digests) if at not in self.empty})
        self.examples = sum(self.rows)
        self.digest = xxhash.xxh3_128_hexdigest(b"".join(self.digests))  # Of names, dtypes, shapes and values.

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        sample = self.origins[index].load()
        if _digest(sample) != self.digests[index]:
            raise InputError(f"The inputs {self.spec.path} have changed since they were loaded. Load them again.")
        return sample

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return (self[index] for index in range(len(self)))


def _digest(sample: Sample) -> bytes:
    digest = xxhash.xxh3_128()
    for name, values in sample.items():
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(ascii(values.tolist()).encode() if values.dtype == object else values.tobytes())
    return digest.digest()


def one_sample(inputs: Inputs, index: int) -> Inputs:
    if len(inputs) == 1:
        return inputs
    one, start = copy.copy(inputs), sum(inputs.rows[:index])
    one.origins, one.rows, one.digests = [inputs.origins[index]], [inputs.rows[index]], [inputs.digests[index]]
    one.empty, one.notes = frozenset({0} if index in inputs.empty else ()), ()
    one.labels = inputs.labels and inputs.labels[start : start + inputs.rows[index]]
    one._count()
    return one
