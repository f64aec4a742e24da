"""Samples to run a model on: read from files as users bring them, or made up."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from ...errors import InputError
from ...model.model import Model
from ...record import Record
from .fit import Sample, fit
from .readers import MAX_SAMPLES, find_samples
from .synthetic import Generator


class InputSpec(Record):
    """Where samples come from: the file or folder `path`, or without it a seeded generator.

    `shapes` is `a:1x3x224x224,b:1x128` or `a:[1,3,224,224]`; `ranges` is `a:[0,255]` or `a:0..255`.
    """

    path: str | None = None
    shapes: str = ""
    ranges: str = ""
    seed: int = 0
    samples: int = 1


class Inputs:
    """From `load_inputs`. A sample is read when it is asked for, so memory does not grow with their number."""

    def __init__(self, spec: InputSpec, loaders: Sequence[Callable[[], Sample]], notes: set[str]) -> None:
        self.spec, self.synthetic, self._loaders = spec, spec.path is None, loaders
        digest = xxhash.xxh3_128()
        for sample in self:
            for name, values in sample.items():
                digest.update(f"{name} {values.dtype} {values.shape}".encode())
                digest.update(repr(values.tolist()).encode() if values.dtype == object else values.tobytes())
        self.digest = digest.hexdigest()  # Of names, dtypes, shapes and values.
        self.notes = tuple(sorted(notes))

    def __len__(self) -> int:
        return len(self._loaders)

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return self._loaders[index]()

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return (load() for load in self._loaders)


def one_sample(inputs: Inputs, index: int) -> Inputs:
    return Inputs(inputs.spec, [inputs._loaders[index]], set()) if len(inputs) > 1 else inputs


Source = InputSpec | str | os.PathLike[str] | Sample | Sequence[Sample] | None


def load_inputs(model: Model, source: Source = None) -> Inputs:
    """Check every sample against `model`. `source` is a path, an `InputSpec`, a dict of arrays or a list of dicts;
    None gives synthetic inputs."""
    notes: set[str] = set()

    def fitted(label: str, read: Callable[[], Sample]) -> Callable[[], Sample]:
        return lambda: fit(model, read(), label, notes)

    if isinstance(source, dict | list | tuple):
        given = [source] if isinstance(source, dict) else source
        if not given:
            raise InputError("The list of samples is empty. Give at least one.")
        loaders = [fitted(f"sample {number}", sample.copy) for number, sample in enumerate(given)]
        return Inputs(InputSpec(path="", samples=len(given)), loaders, notes)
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
    names = [port.name for port in model.inputs]
    return Inputs(spec, [fitted(*found) for found in find_samples(Path(spec.path).expanduser(), names)], notes)
