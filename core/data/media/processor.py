"""The files that come with a model: its config, its tokenizer, and its image or audio processor.

transformers reads them, without torch. Only JSON and vocabularies are fetched, and a repository's code is never run.
"""

import copy
import functools
import importlib
import logging
import os
import re
from pathlib import Path
from typing import Any

from ...diagnostics import Diagnostic, Option
from ...errors import HalfwiseError, InputError
from ...model.model import Model
from ...model.naming import homes
from ...system.hub import asking, snapshot_of
from ...system.paths import as_path, stamp
from ...text import decode_json

# Globs for the files that describe a model's inputs and outputs. None of them is code.
PROCESSOR_FILES = (
    "*.onnx.json",
    "*config.json",
    "tokenizer.json",
    "*tokens*.json",
    "vocab.*",
    "merges.txt",
    "*.model",
    "*.spm",
    "chat_template.*",
)
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt")
SIGNAL_FILES = ("preprocessor_config.json", "processor_config.json")


def require_package(package: str) -> Any:
    """Imports a package of the `data` extra, or says how to install it."""
    if package == "transformers":
        os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # Hides the warning that torch is missing.
    try:
        return importlib.import_module(package)
    except (ImportError, OSError):
        raise InputError(
            f"Text, images and audio need the package {package}. Install Halfwise with its data extra: "
            'pip install ".[data]" in the checkout.'
        ) from None


def download_processor(repository: str, folder: Path | None = None, revision: str | None = None) -> Path:
    """Fetch a repository's config, tokenizer and processor into `folder`, or into Hugging Face's cache.

    `revision` is a branch, a tag or a commit.
    """
    from huggingface_hub import snapshot_download

    with asking(repository, revision):
        found = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=list(PROCESSOR_FILES),
            ignore_patterns=["*/*"],
            local_dir=folder,
        )
    return Path(str(found))


def _named_processor(named: str) -> Path:
    """A folder, or else a repository as owner/name or owner/name@revision."""
    if (folder := as_path(named)).is_dir():
        return folder
    if folder.exists() or not (found := re.fullmatch(r"(\w[\w.-]*(?:/[\w.-]+)?)(?:@(.+))?", named)):
        raise InputError(f"The processor {named} is not a folder. Name one, or a repository as owner/name.")
    try:
        return download_processor(found[1], revision=found[2])
    except InputError as error:
        raise InputError(f"The processor '{named}' is no folder here, and {error}") from error


@functools.lru_cache(maxsize=4)
def _loaded(auto_class: str, folder: Path, stamps: object) -> Any:
    transformers = require_package("transformers")
    transformers.logging.set_verbosity(logging.ERROR)
    # Pillow resizes, so that the result is the same with or without torchvision.
    with_pillow = {"backend": "pil"} if hasattr(transformers, "PilBackend") else {"use_fast": False}
    options = with_pillow if auto_class == "AutoImageProcessor" else {}
    try:
        return getattr(transformers, auto_class).from_pretrained(
            folder, trust_remote_code=False, local_files_only=True, **options
        )
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        if "trust_remote_code" in str(error):
            cause = "it comes with code of its own, which Halfwise never runs"
        raise InputError(
            f"The processor in {folder} cannot be loaded: {cause}. Name another, or make the samples in a function "
            "of your own, as FILE.py:FUNCTION."
        ) from error


class Processor:
    """A model's companion files: from `named`, else from beside the model, else from its Hugging Face repository."""

    def __init__(self, model: Model, named: str | None = None) -> None:
        self._folders = [_named_processor(named)] if named else homes(model.path)
        self._snapshot = None if named else snapshot_of(model.path)
        self.named = named
        voices = sorted(self._folders[0].glob("*.onnx.json")) if named else []
        own = model.path.with_name(f"{model.path.name}.json")
        self.voice = _json(voices[0] if len(voices) == 1 else own)  # A Piper voice's config.

    def offline(self) -> "Processor":
        """A copy that uses only the files that are on this machine already."""
        local = copy.copy(self)
        local._snapshot = None
        return local

    def home(self, files: tuple[str, ...], *, fetch: bool = False) -> Path | None:
        """The folder that has one of `files`. With `fetch`, it is first downloaded from the model's own commit."""
        if fetch and self._snapshot:
            snapshot, self._snapshot = self._snapshot, None
            try:
                self._folders = [*self._folders, download_processor(snapshot.repository, revision=snapshot.commit)]
            except InputError:
                if not self.home(files):  # Offline, the cache's own files will do.
                    raise
        return next((folder for folder in self._folders if any((folder / name).is_file() for name in files)), None)

    def settings(self, name: str) -> dict[str, Any]:
        """The content of a JSON file such as config.json. Empty if there is none."""
        folder = self.home((name,))
        return _json(folder / name) if folder else {}

    def setting(self, key: str) -> Any:
        files = ("generation_config.json", "config.json", "preprocessor_config.json")
        return next((value for name in files if (value := self.settings(name).get(key)) is not None), None)

    def load(self, auto_class: str, *, fetch: bool = True) -> Any:
        """Loads the files with that Auto class of transformers. None if there are no such files."""
        files = TOKENIZER_FILES if auto_class == "AutoTokenizer" else SIGNAL_FILES
        folder = self.home(files, fetch=fetch)
        if folder is None and self.named and fetch:
            cause, remedy = "The processor {name} has no {file}.", "Give the model's own with {option}."
            words = {"name": self.named, "file": files[0], "option": Option("processor")}
            raise InputError(Diagnostic("no_processor", cause, remedy, **words))
        return folder and _loaded(auto_class, folder, tuple(stamp(folder / name) for name in files))

    @functools.cached_property
    def tokenizer_if_any(self) -> Any:
        """The tokenizer if it loads without a download, and else None. It is only for showing tokens as text."""
        try:
            return self.load("AutoTokenizer", fetch=False)
        except HalfwiseError:
            return None


def _json(path: Path) -> dict[str, Any]:
    """The JSON object in `path`. Empty if it cannot be read, since a file of that name may be another tool's."""
    try:
        found = decode_json(path.read_bytes(), str(path), "")
    except (OSError, InputError):
        return {}
    return found if isinstance(found, dict) else {}
