"""Finds the files that hold samples, in a folder as people lay one out."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...model.model import Model
from ...paths import real
from .fit import MAX_SAMPLE_BYTES, Sample
from .readers import FORMS, read_json, read_numpy, read_tensors, reading, too_large

# Words in the name of a file that holds what a model should give, and not what it takes.
_RESULTS = re.compile(r"y|outs?|outputs?|expected|labels?|targets?|refs?|references?|golden|gt|preds?|predictions?")


@dataclass(frozen=True, eq=False)
class Entry:
    """Arrays by name, for one sample or for many together."""

    label: str
    files: tuple[Path, ...]
    read: Callable[[], Sample]


def _natural(path: Path) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _unnumbered(name: str) -> str:
    return name.strip("0123456789_-. ").lower()


class Finder:
    def __init__(self, model: Model, root: Path | None, notes: set[str]) -> None:
        self.inputs, self.outputs = ([port.name for port in ports] for ports in (model.inputs, model.outputs))
        self.root, self.notes = root and real(root), notes

    def find(self, path: Path) -> list[Entry]:
        if not self._admitted(path).exists():
            raise InputError(f"The inputs {path} do not exist. Check the path.")
        with reading(path):
            found = self._in_folder(path) if path.is_dir() else self._in_file(path)
        if not found:
            raise InputError(f"There is no sample in {path}. {FORMS}")
        return found

    def _admitted(self, path: Path) -> Path:
        """Every file and folder passes through here just before it is opened."""
        if self.root and not real(path).is_relative_to(self.root):
            raise InputError(f"{path} leads outside {self.root}, and only files in there may be read. Copy it there.")
        return path

    def _in_folder(self, folder: Path) -> list[Entry]:
        listed = self._admitted(folder).iterdir()
        entries = sorted((entry for entry in listed if not entry.name.startswith((".", "__"))), key=_natural)

        def having(suffix: str) -> list[Path]:
            return [entry for entry in entries if entry.suffix.lower() == suffix and not entry.is_dir()]

        if tensors := [entry for entry in having(".pb") if entry.name.startswith("input_")]:
            return [self._entry(folder, tensors, read_tensors)]
        if sets := [entry for entry in entries if entry.is_dir() and entry.name.startswith("test_data_set")]:
            return [found for entry in sets for found in self._in_folder(entry)]
        archives, arrays = having(".npz"), having(".npy")
        if not archives and len(self.inputs) > 1 and {entry.stem for entry in arrays} & set(self.inputs):
            return [self._entry(folder, arrays, lambda *files: {file.stem: _only_array(file) for file in files})]
        samples = [*archives, *filter(self._is_sample, arrays)] or arrays
        self.notes.update(
            f"{entry.name} was left out, because its name says that it holds results and not an input."
            for entry in set(arrays).difference(samples)
        )
        return [found for entry in samples or having(".json") for found in self._in_file(entry)]

    def _is_sample(self, file: Path) -> bool:
        name = _unnumbered(file.stem)
        if name in map(_unnumbered, self.inputs):
            return True
        is_output = name and name in map(_unnumbered, self.outputs)
        return not is_output and not any(map(_RESULTS.fullmatch, re.findall("[a-z]+", name)))

    def _in_file(self, path: Path) -> list[Entry]:
        with reading(path):
            if self._admitted(path).stat().st_size > MAX_SAMPLE_BYTES:
                raise too_large(path)
        if path.suffix.lower() == ".json":
            samples = read_json(path, self.inputs)
            return [Entry(f"{path}, sample {at + 1}", (path,), read) for at, read in enumerate(samples)]
        return [self._entry(path, [path], read_tensors if path.suffix.lower() == ".pb" else read_numpy)]

    def _entry(self, label: Path, files: Iterable[Path], read: Callable[..., Sample]) -> Entry:
        files = tuple(files)
        return Entry(str(label), files, lambda: read(*map(self._admitted, files)))


def _only_array(file: Path) -> Any:
    arrays = read_numpy(file)
    if len(arrays) != 1:
        raise InputError(f"{file} holds {len(arrays)} arrays, and an .npy has one. Name it .npz, and give it alone.")
    return next(iter(arrays.values()))
