"""Saved work on disk. Every file is replaced whole, so a kill in mid-write leaves the one before."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock

import core
from core import internal

from .records import ALONE, FORMAT, HASH_LENGTH, Saved, SavedRun, SavedWork

S = TypeVar("S", bound=Saved)
WORK, ORIGIN = "work.json", "origin.json"
_KEY = re.compile(r"[0-9a-f]{16}")
TOUR_KEY = "0" * 16  # The guided tour has work of its own, and so never touches the user's work on its sample.


def data_folder() -> Path:
    chosen = os.environ.get("HALFWISE_DATA_DIR")
    return Path(chosen or platformdirs.user_data_dir("halfwise", appauthor=False)).resolve()


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:HASH_LENGTH]


def _stamps(path: str | None) -> list[tuple[str, int, int]]:
    """Saved runs hold hashes of these, so `internal.stamp` cannot replace them."""
    files = [] if not path else sorted(entries_under(Path(path))) if os.path.isdir(path) else [Path(path)]
    statuses = {file: file.stat() for file in files if os.path.isfile(file)}
    return [(str(file), status.st_size, status.st_mtime_ns) for file, status in statuses.items()]


def _chosen(spec: core.InputSpec, *fields: str) -> list[tuple[str, object]]:
    """Only the fields that are set. Saved runs hold hashes of these, which a new unset field must not change."""
    return sorted(spec.model_dump(include=set(fields), exclude_defaults=True).items())


def file_key(path: str) -> str:
    """Changes when the file does."""
    return short_hash(repr(_stamps(path)))


def samples_key(spec: core.InputSpec) -> str:
    """Changes when what the model is fed does, files included."""
    source = spec.path, spec.shapes, spec.ranges, spec.seed, spec.samples, _stamps(spec.file)
    return short_hash(repr((*source, *_chosen(spec, "processor", "preprocessing", "columns"))))


def judging_key(spec: core.InputSpec) -> str:
    """Changes when the way that outputs are judged does. It is empty for the default way."""
    chosen = _chosen(spec, "labels", "label_column", "generate", "kinds")
    return short_hash(repr((chosen, _stamps(spec.labels)))) if chosen else ""


def configs_key(folder: core.Folder) -> str:
    """Changes when a folder's configs or its tokenizer do, but not when it moves."""
    files = sorted(file for file in folder.files if file.suffix == ".json" and file.is_file())
    return short_hash(repr([(file.name, hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]))


def file_of(component: str, name: str) -> str:
    """Where a store keeps a file that each component has one of."""
    return name if component == ALONE else f"components/{short_hash(component)}/{name}"


def entries_under(folder: Path) -> Iterator[Path]:
    """Files and folders, through linked folders too. Each comes before its contents, and is entered once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if os.path.realpath(parent) in seen:
            folders.clear()
        else:
            seen.add(os.path.realpath(parent))
            yield from (Path(parent, name) for name in (*folders, *files))


class Store:
    """The folder of one model's work. Hold `lock` from reading a file to writing it back."""

    def __init__(self, key: str) -> None:
        if not _KEY.fullmatch(key):
            raise core.InputError("This link names no saved work. Choose a model on the Open page.")
        self.key = key
        self.folder = data_folder() / "work" / key
        self.lock = FileLock(self.folder / ".lock")
        self.is_tour = key == TOUR_KEY

    @classmethod
    def of(cls, source: core.Model | core.Folder) -> "Store":
        """Work belongs to a model's content, so it follows a file or a folder that moves."""
        if isinstance(source, core.Model):
            return cls(short_hash(f"{source.fingerprint} {source.weights_hash}"))
        return cls(short_hash(repr(sorted((name, cls.of(model).key) for name, model in source.components.items()))))

    def read(self, name: str, kind: type[S]) -> S | None:
        """None for a file that is missing or damaged. A newer format is refused, so that it is not overwritten."""
        path = self.folder / name
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] <= FORMAT:
                return kind.model_validate(fields)
        except (OSError, ValueError, KeyError, TypeError, core.InputError):
            return None
        raise core.InputError(
            f"{path} was saved by a newer Halfwise (format {fields['format']}; this one reads {FORMAT}). "
            "Upgrade Halfwise to open it. The file is untouched."
        )

    def write(self, name: str, record: Saved) -> None:
        core.write_bytes(self.folder / name, record.model_dump_json().encode())

    def stamp(self, name: str) -> object:
        """Changes whenever the file is replaced. None if it is missing."""
        return internal.stamp(self.folder / name)

    def set_aside(self, name: str) -> Path:
        return (self.folder / name).replace(self.folder / f"{name}.{uuid.uuid4().hex[:6]}.damaged")

    def keep_plan(self, text: str) -> str:
        name = short_hash(text)
        core.write_bytes(self.folder / "plans" / f"{name}.json", text.encode())
        return name

    def plan_text(self, name: str) -> bytes:
        path = self.folder / "plans" / f"{name}.json"
        try:
            return path.read_bytes()
        except OSError as error:
            raise core.InputError(f"The saved plan {path} cannot be read. Choose another run.") from error

    def run_numbers(self) -> list[int]:
        return sorted(int(path.stem) for path in self.folder.glob("runs/*.json") if path.stem.isdecimal())

    def read_run(self, number: int) -> SavedRun | None:
        return self.read(f"runs/{number}.json", SavedRun)

    def delete_run(self, number: int, with_plan: str | None) -> None:
        (self.folder / "runs" / f"{number}.json").unlink(missing_ok=True)
        if with_plan and _KEY.fullmatch(with_plan):
            (self.folder / "plans" / f"{with_plan}.json").unlink(missing_ok=True)


def recent() -> list[tuple[Store, SavedWork]]:
    """All saved work that this version can read, the latest first."""
    found = []
    for path in data_folder().glob(f"work/*/{WORK}"):
        try:
            store = Store(path.parent.name)
            work = store.read(path.name, SavedWork)
        except core.InputError:
            continue
        if work and not store.is_tour:
            found.append((store, work))
    return sorted(found, key=lambda pair: pair[1].time, reverse=True)
