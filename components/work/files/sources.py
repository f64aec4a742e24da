"""Where models and inputs come from: samples and uploads, and where downloads are kept."""

import contextlib
import fnmatch
import hashlib
import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import core
from core import internal

from ..saved.store import data_folder, recent

SAMPLES = Path(__file__).resolve().parents[3] / "sample_models"
Files = Mapping[str, bytes | memoryview]
_new_uploads: ContextVar[list[Path]] = ContextVar("new_uploads")


@dataclass(frozen=True)
class SampleModel:
    folder: Path
    title: str
    description: str
    order: int


def samples() -> list[SampleModel]:
    cards = {path.parent: json.loads(path.read_text(encoding="utf-8")) for path in SAMPLES.glob("*/sample.json")}
    found = [SampleModel(folder, card["title"], card["description"], card["order"]) for folder, card in cards.items()]
    return sorted(found, key=lambda sample: sample.order)


def data_locations(path: Path) -> set[str]:
    """The external data that a model names within its own folder."""
    home = path.parent.resolve()
    return {name for name in core.data_locations(path) if Path(os.path.realpath(home / name)).is_relative_to(home)}


def _safe_name(name: str) -> str:
    return PurePosixPath(name.replace("\\", "/")).name.lstrip(".") or "file"


def by_name(uploads: Iterable[tuple[str, bytes | memoryview]]) -> Files:
    """A browser drops folder names, so files may share a name. Later ones get a number, as in "1 (2).png"."""
    files, taken = {}, Counter[str]()
    for name, data in uploads:
        own = path = PurePosixPath(_safe_name(name))
        while taken[path.name.casefold()]:
            taken[own.name.casefold()] += 1
            path = own.with_stem(f"{own.stem} ({taken[own.name.casefold()]})")
        files[path.name], taken[path.name.casefold()] = data, 1
    return files


def _keep(files: Files) -> tuple[Path, list[Path]]:
    """Uploads live with the saved work, under their content's hash, so the same upload finds the same files."""
    digest = hashlib.sha256()
    for name in sorted(files):
        digest.update(name.encode(errors="replace"))
        digest.update(files[name])
    folder = uploads_folder() / digest.hexdigest()[:16]
    if not folder.exists():
        _new_uploads.get([]).append(folder)
    paths = [folder / _safe_name(name) for name in files]
    for path, data in zip(paths, files.values()):
        if not path.exists():
            core.write_bytes(path, data)
    return folder, paths


@contextlib.contextmanager
def removed_if_refused() -> Iterator[None]:
    """An error inside it removes what was newly uploaded there, unless some saved work has taken that up."""
    token = _new_uploads.set(folders := list[Path]())
    try:
        yield
    except Exception:
        for folder in folders:
            if not any(work.uses(folder) for _, work in recent()):
                shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        _new_uploads.reset(token)


def _place_data(model: Path) -> set[Path]:
    """A browser drops folder names, so data that the model expects in a subfolder is moved there."""
    places = {model.parent / location for location in data_locations(model)}
    for wanted in places:
        if not wanted.exists() and model.with_name(wanted.name).is_file():
            wanted.parent.mkdir(parents=True, exist_ok=True)
            model.with_name(wanted.name).replace(wanted)
    return places


def count_models(files: Files) -> int:
    return sum(name.lower().endswith(".onnx") for name in files)


def keep_model(files: Files) -> Path:
    """Store one uploaded model with its external data, and return its path."""
    if len(files) > 1 and count_models(files) != 1:
        raise core.InputError("Upload exactly one .onnx file, with its external data and inputs if it has any.")
    _, paths = _keep(files)
    if len(paths) == 1:
        return paths[0]
    model = next(path for path in paths if path.suffix.lower() == ".onnx")
    _place_data(model)
    return model


def keep_folder(files: Files) -> Path:
    """Store several uploaded models with their data and configs. Its export copies every file, so no other stays."""
    folder, paths = _keep(files)
    models = [path for path in paths if path.suffix.lower() == ".onnx"]
    own = set(models).union(*map(_place_data, models))
    for path in paths:
        if path not in own and not is_config(path.name):
            path.unlink(missing_ok=True)
    return folder


def is_config(name: str) -> bool:
    """Whether a file of this name belongs with a model: a config, or a part of a tokenizer or a processor."""
    globs = (*internal.PROCESSOR_FILES, "model_index.json", "modules.json", "normalizer.json")
    return any(fnmatch.fnmatch(name, glob) for glob in globs)


def uploaded_beside(
    model: core.Model, files: Files, folder: core.Folder | None = None
) -> tuple[Path | None, list[str]]:
    """Of the other files that came with `model`: its inputs, stored, and the names of those that are not used."""
    own = {file.name for file in (folder.files if folder else (model.path, *model.data_files))}
    own.update(name for glob in internal.PROCESSOR_FILES for name in fnmatch.filter(map(_safe_name, files), glob))
    others = [name for name in files if _safe_name(name) not in own]
    kinds = ((".npz", ".npy", ".pb"), core.input_needs(model).suffixes)
    found = ({name: files[name] for name in others if name.lower().endswith(suffixes)} for suffixes in kinds)
    inputs = next(filter(None, found), {})
    return keep_inputs(inputs) if inputs else None, [name for name in others if name not in inputs]


def keep_inputs(files: Files) -> Path:
    """Store uploaded inputs: one file, or the folder of several."""
    folder, paths = _keep(files)
    return paths[0] if len(paths) == 1 else folder


def is_upload(path: str) -> bool:
    return Path(path).is_relative_to(uploads_folder())


def uploads_folder() -> Path:
    return data_folder() / "uploads"


def hub_folder() -> Path:
    return data_folder() / "hub"


def repository_of(folder: Path | str | None) -> str | None:
    """For a folder that was fetched from Hugging Face, or one inside it: owner/name."""
    if folder and Path(folder).is_relative_to(hub_folder()):
        return "/".join(Path(folder).relative_to(hub_folder()).parts[:2])
    return None


def as_named(words: str) -> str:
    """A path or a message, with each upload and download under the name that the user knows it by."""
    if "uploads" not in words and "hub" not in words:  # The Nodes table asks for every node's reason.
        return words
    uploads = re.escape(f"{uploads_folder()}{os.sep}") + "[0-9a-f]{16}"
    words = re.sub(uploads + re.escape(os.sep), "", words)
    return re.sub(uploads, "the upload", words).replace(f"{hub_folder()}{os.sep}", "")
