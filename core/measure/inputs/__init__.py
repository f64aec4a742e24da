"""Samples to run a model on: read from files as users bring them, or made up."""

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from ...errors import InputError
from ...model.model import Model
from ...paths import as_path, stamp
from ...record import Record
from .finder import Entry, Finder
from .fit import Sample, by_name, fit
from .split import Split, find_split
from .synthetic import Generator

MAX_SAMPLES = 100_000
Loader = Callable[[], Sample]


class InputSpec(Record):
    """Where samples come from: the file or folder `path`, or without it a seeded generator.

    `shapes` is `a:1x3x224x224,b:1x128` or `a:[1,3,224,224]`; `ranges` is `a:[0,255]` or `a:0..255`.
    With `root`, each file must lie in that folder when it is opened, after links are followed.
    """

    path: str | None = None
    shapes: str = ""
    ranges: str = ""
    seed: int = 0
    samples: int = 1
    root: str | None = None


class Inputs:
    """From `load_inputs`. A sample is read when it is asked for, so memory does not grow with their number.

    The samples never change: arrays are copied, and reading a file that has changed since raises `InputError`.
    """

    def __init__(self, spec: InputSpec, loaders: Iterable[Loader], notes: set[str], files: Iterable[Path] = ()) -> None:
        self.spec, self.synthetic, self.files = spec, spec.path is None, tuple(files)
        self._loaders: list[Loader] = []
        self._digests: list[bytes] = []
        empty = []
        for number, load in enumerate(loaders):
            if number == MAX_SAMPLES:
                raise InputError(f"There are more than {MAX_SAMPLES:,} samples, which is the limit. Use fewer.")
            sample = load()
            self._loaders.append(load)
            self._digests.append(_digest(sample))
            sizes = [values.size for values in sample.values() if values.ndim]
            if sizes and not any(sizes):
                empty.append(number)
        self.empty = frozenset(empty)  # The indexes of the samples that are an empty batch.
        self.first = next((number for number in range(len(self)) if number not in self.empty), 0)  # That is not.
        self.distinct = len({digest for at, digest in enumerate(self._digests) if at not in self.empty})
        if empty:
            notes.add(f"Samples left out for being an empty batch: {len(empty):,} of {len(self):,}.")
        self.digest = xxhash.xxh3_128_hexdigest(b"".join(self._digests))  # Of names, dtypes, shapes and values.
        self.notes = tuple(sorted(notes))

    def __len__(self) -> int:
        return len(self._loaders)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        sample = self._loaders[index]()
        if _digest(sample) != self._digests[index]:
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
    return Inputs(inputs.spec, [lambda: inputs[index]], set()) if len(inputs) > 1 else inputs


def _loaders(model: Model, entries: Iterable[Entry], notes: set[str]) -> Iterator[Loader]:
    """One for each sample. The entry that was read last stays in memory, because it may hold many."""

    @functools.lru_cache(maxsize=1)
    def arrays(entry: Entry, stamps: object) -> Sample:
        return by_name(model, entry.read())

    def read(entry: Entry) -> Sample:
        return arrays(entry, tuple(map(stamp, entry.files)))

    def load(entry: Entry, split: Split, number: int) -> Sample:
        label = f"{entry.label}, part {number + 1}" if split.count > 1 else entry.label
        fitted = fit(model, split.part(read(entry), number), label, notes)
        return {name: values.copy() for name, values in fitted.items()}

    for entry in entries:
        split = find_split(model, read(entry))
        if split.count > 1:
            notes.add(f"Arrays that hold many samples, {split.how}, were split.")
        for number in range(split.count):
            yield functools.partial(load, entry, split, number)


Source = InputSpec | str | os.PathLike[str] | Sample | Sequence[Sample] | None


def load_inputs(model: Model, source: Source = None) -> Inputs:
    """Check every sample against `model`. `source` is a path, an `InputSpec`, a dict of arrays or a list of dicts;
    None gives synthetic inputs."""
    notes: set[str] = set()
    if isinstance(source, dict | list | tuple):
        given = [source] if isinstance(source, dict) else source
        if not given:
            raise InputError("The list of samples is empty. Give at least one.")
        entries = [Entry(f"sample {number}", (), copy.deepcopy(sample).copy) for number, sample in enumerate(given)]
        return Inputs(InputSpec(path="", samples=len(given)), _loaders(model, entries, notes), notes)
    spec = InputSpec(path=os.fspath(source)) if isinstance(source, str | os.PathLike) else source or InputSpec()
    assert isinstance(spec, InputSpec)
    if spec.path is None:
        if not 1 <= spec.samples <= MAX_SAMPLES or spec.seed < 0:
            raise InputError(f"Synthetic inputs need 1 to {MAX_SAMPLES:,} samples, and a seed of 0 or more.")
        generator = Generator(model, spec.shapes, spec.ranges)
        return Inputs(spec, [generator.loader(spec.seed, number) for number in range(spec.samples)], notes)
    if not spec.path:
        raise InputError("These inputs have no path. Name a file; arrays in memory must be saved as an .npz first.")
    if spec.shapes or spec.ranges:
        raise InputError("Shapes and ranges describe synthetic inputs. Leave them out, or leave out the inputs file.")
    entries = Finder(model, Path(spec.root) if spec.root else None, notes).find(as_path(spec.path).absolute())
    files = dict.fromkeys(file for entry in entries for file in entry.files)
    return Inputs(spec, _loaders(model, entries, notes), notes, files)
