"""Finds the files that hold samples, in a folder as people lay one out."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..model.model import Model
from ..system.paths import real
from .fit import MAX_SAMPLE_BYTES, Sample
from .media.feeding import SUFFIXES, Media, having, nouns_for
from .readers import FORMS, read_json, read_numpy, read_tensors, reading, too_large
from .recording import require_whole_set

# Words that mark a file as holding expected outputs rather than inputs.
_RESULTS = re.compile(r"y|outs?|outputs?|expected|labels?|targets?|refs?|references?|golden|gt|preds?|predictions?")
_NOT_A_PROMPT = re.compile(r"(readme|license|vocab|merges|labels|requirements)\.(txt|csv)", re.IGNORECASE)
_MOST_FILES = 1_000_000
_MOST_NOTED = 10_000  # How many files are searched for media, for the note on what was left out.


@dataclass(frozen=True, eq=False)
class ArraySource:
    """Arrays by name, for one sample or for many together."""

    label: str
    files: tuple[Path, ...]
    read: Callable[[], Sample]


def _natural(path: Path) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _unnumbered(name: str) -> str:
    return name.strip("0123456789_-. ").lower()


def _media_among(noun: str, files: Sequence[Path]) -> list[Path]:
    return [file for file in having(noun, files) if not _NOT_A_PROMPT.fullmatch(file.name)]


class SampleFinder:
    """Reads no file outside `root`, skips the file `labels`, and adds to `notes` what it leaves out."""

    def __init__(self, model: Model, root: Path | None, notes: set[str], labels: Path | None = None) -> None:
        self.inputs, self.outputs = ([port.name for port in ports] for ports in (model.inputs, model.outputs))
        self.root, self.notes = root and real(root), notes
        self.nouns, self.labels = nouns_for(model), labels and real(labels)

    def find(self, path: Path) -> list[ArraySource] | Media:
        if not self._within_root(path).exists():
            raise InputError(f"The inputs {path} do not exist. Check the path.")
        with reading(path):
            if path.is_dir():
                require_whole_set(path)
                found = self._in_folder(path, strict=True) or self._media_in(path) or self._in_folder(path)
                if not isinstance(found, Media):
                    self._note_media_beside_tensors(path)
            else:
                nouns = [noun for noun in SUFFIXES if having(noun, [path])]
                found = Media(nouns[0], {path: path.name}) if nouns else self._in_file(path)
        if not found:
            raise InputError(f"There is no sample in {path}. {FORMS}")
        return found

    def _within_root(self, path: Path) -> Path:
        """Refuses a path outside `root`. Every file and folder is checked here just before it is opened."""
        if self.root and not real(path).is_relative_to(self.root):
            raise InputError(f"{path} leads outside {self.root}, and only files in there may be read. Copy it there.")
        return path

    def _listed(self, folder: Path) -> list[Path]:
        listed = (entry for entry in self._within_root(folder).iterdir() if real(entry) != self.labels)
        return sorted((entry for entry in listed if not entry.name.startswith((".", "__"))), key=_natural)

    def _files_under(self, folder: Path, seen: set[Path]) -> Iterator[Path]:
        """Its own files, and then those of its subfolders at any depth. A link back into `seen` is not followed."""
        if (place := real(folder)) not in seen:
            entries = self._listed(folder)
            yield from (entry for entry in entries if not entry.is_dir())
            for entry in filter(Path.is_dir, entries):
                yield from self._files_under(entry, {*seen, place})

    def _media_in(self, folder: Path) -> Media | None:
        """The folder's text, images or audio. Images and audio may be in subfolders, such as one for each class."""
        own = [entry for entry in self._listed(folder) if not entry.is_dir()]
        if any(self._holds_tensors(file) for file in own if file.suffix.lower() == ".json"):
            return None
        seen = list(itertools.islice(self._files_under(folder, set()), _MOST_FILES + 1))
        if len(seen) > _MOST_FILES:
            raise InputError(f"{folder} holds over {_MOST_FILES:,} files. Name the folder with the samples alone.")
        for noun in self.nouns:
            if files := _media_among(noun, own if noun == "text" else seen):
                self._note_left_out(f"as no {noun}", folder, set(seen).difference(files))
                return Media(noun, {self._within_root(file): file.relative_to(folder).as_posix() for file in files})
        return None

    def _note_left_out(self, why: str, folder: Path, files: Iterable[Path]) -> None:
        if names := sorted(file.relative_to(folder).as_posix() for file in files):
            more = f" and {len(names) - 3:,} more" * (len(names) > 3)
            self.notes.add(f"Left out, {why}: {', '.join(names[:3])}{more}.")

    def _note_media_beside_tensors(self, folder: Path) -> None:
        seen = list[Path]()
        with contextlib.suppress(InputError, OSError):  # A subfolder that may not be read holds no sample either.
            seen.extend(itertools.islice(self._files_under(folder, set()), _MOST_NOTED))
        media = {file for noun in self.nouns for file in _media_among(noun, seen)}
        self._note_left_out("as the folder's tensors are the samples", folder, media)

    def _holds_tensors(self, file: Path) -> bool:
        try:
            return any(name in self.inputs for name in self._in_file(file)[0].read())
        except (InputError, IndexError):
            return False

    def _in_folder(self, folder: Path, *, strict: bool = False) -> list[ArraySource]:
        """The folder's tensor files. With `strict`, only those that are almost certainly samples."""
        entries = self._listed(folder)

        def ending(suffix: str) -> list[Path]:
            return [entry for entry in entries if entry.suffix.lower() == suffix and not entry.is_dir()]

        if tensors := [entry for entry in ending(".pb") if entry.name.startswith("input_")]:
            return [self._entry(folder, tensors, read_tensors)]
        if sets := [entry for entry in entries if entry.is_dir() and entry.name.startswith("test_data_set")]:
            return [found for entry in sets for found in self._in_folder(entry)]
        archives, arrays = ending(".npz"), ending(".npy")
        if not archives and len(self.inputs) > 1 and {entry.stem for entry in arrays} & set(self.inputs):
            return [self._entry(folder, arrays, lambda *files: {file.stem: _only_array(file) for file in files})]
        samples = [*archives, *filter(self._is_sample, arrays)]
        if strict and not any(map(self._is_sample, samples)):
            return []
        samples = samples or arrays
        self.notes.update(
            f"{entry.name} was left out, because its name says that it holds results and not an input."
            for entry in set(arrays).difference(samples)
        )
        return [found for entry in samples or ending(".json") for found in self._in_file(entry)]

    def _is_sample(self, file: Path) -> bool:
        name = _unnumbered(file.stem)
        if name in map(_unnumbered, self.inputs):
            return True
        is_output = name and name in map(_unnumbered, self.outputs)
        return not is_output and not any(map(_RESULTS.fullmatch, re.findall("[a-z]+", name)))

    def _in_file(self, path: Path) -> list[ArraySource]:
        with reading(path):
            if self._within_root(path).stat().st_size > MAX_SAMPLE_BYTES:
                raise too_large(path)
        if path.suffix.lower() == ".json":
            samples = read_json(path, self.inputs)
            return [ArraySource(f"{path}, sample {at + 1}", (path,), read) for at, read in enumerate(samples)]
        return [self._entry(path, [path], read_tensors if path.suffix.lower() == ".pb" else read_numpy)]

    def _entry(self, label: Path, files: Sequence[Path], read: Callable[..., Sample]) -> ArraySource:
        return ArraySource(str(label), tuple(files), lambda: read(*map(self._within_root, files)))


def _only_array(file: Path) -> Any:
    arrays = read_numpy(file)
    if len(arrays) != 1:
        raise InputError(f"{file} holds {len(arrays)} arrays, and an .npy has one. Name it .npz, and give it alone.")
    return next(iter(arrays.values()))
