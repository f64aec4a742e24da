"""Models from Hugging Face, the only outside host that the app contacts."""

import contextlib
import io
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import core
from core import internal

from .sources import data_locations, hub_folder, is_config, repository_of

_REPO = r"(?!(?:datasets|spaces|(?:huggingface|hf)\.co)/)(\w[\w.-]*/\w[\w.-]*)"
_REVISION, _PATH = r"(refs/(?:pr|convert)/[\w.-]+|[^/?#]+)", r"(/[^?#]*)?"
_COMMIT = re.compile(r"[0-9a-f]{40}")


class HubPath(NamedTuple):
    """A repository, or a folder or a file in one."""

    repo: str
    path: str = ""
    revision: str | None = None

    @property
    def is_model(self) -> bool:
        return self.path.lower().endswith(".onnx")

    @property
    def looks_converted(self) -> bool:
        return internal.looks_converted(self.path)


class HubFolder(NamedTuple):
    """A repository or a folder in one, as one model: its fp32 ONNX files, their data, and its configs."""

    place: HubPath
    files: dict[str, int]  # Their sizes, by their paths in the repository.
    has_config: bool  # Without one, its ONNX files may well be unrelated.

    @property
    def models(self) -> list[str]:
        return [path for path in self.files if path.lower().endswith(".onnx")]


def is_name(typed: str) -> bool:
    return bool(re.fullmatch(rf"{_REPO}(?:@{_REVISION})?", typed))


def is_link(typed: str) -> bool:
    return bool(re.match(r"[a-z]+://|(huggingface|hf)\.co/", typed.strip(), re.IGNORECASE))


def parse(typed: str) -> HubPath:
    """From owner/name, with or without @revision and a path, or from a link to a repository's page, folder or file."""
    from huggingface_hub import constants

    typed = typed.strip().strip("\"'<>/")
    site = rf"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co|{re.escape(constants.ENDPOINT)})"
    link = re.fullmatch(rf"{site}/{_REPO}(?:/(?:tree|blob|resolve|raw)/{_REVISION}{_PATH})?/?(?:[?#].*)?", typed, re.I)
    if found := link or re.fullmatch(rf"(?:hf://(?:models/)?)?{_REPO}(?:@{_REVISION})?{_PATH}", typed):
        repo, revision, path = (unquote(part or "") for part in found.groups())
        if ".." not in re.split(r"[/\\]", f"{repo}/{path}"):
            return HubPath(repo, path.strip("/"), revision or None)
    raise core.InputError(
        f"'{typed}' is not a model on Hugging Face. Write owner/name, such as Xenova/all-MiniLM-L6-v2, "
        "or paste the link to its page or to one of its files."
    )


def pinned(place: HubPath) -> HubPath:
    """At the commit that its revision names now. A branch may move between two requests."""
    from huggingface_hub import model_info

    if _COMMIT.fullmatch(place.revision or ""):
        return place
    with internal.asking(place.repo, place.revision):
        commit = model_info(place.repo, revision=place.revision).sha
        if not _COMMIT.fullmatch(commit or ""):  # It becomes a folder's name.
            raise ValueError("it names no commit")
    return place._replace(revision=commit)


def folder_of(place: HubPath) -> Path:
    """For a pinned place. It gets real files, where the cache has links, so that it can be deleted by itself."""
    return hub_folder() / place.repo / str(place.revision)


def name_of(folder: str | None) -> str | None:
    """What `parse` takes to fetch a downloaded folder again. None for any other folder."""
    if not folder or not (repo := repository_of(folder)):
        return None
    return f"{repo}@{Path(folder).name}" if _COMMIT.fullmatch(Path(folder).name) else repo


def look_up(place: HubPath) -> tuple[dict[HubPath, int], HubFolder | None]:
    """The ONNX files there, and all of them as one folder, if they may be one."""
    from huggingface_hub.hf_api import RepoFile, list_repo_tree

    place = pinned(place)
    with internal.asking(place.repo, place.revision):
        tree = list_repo_tree(place.repo, revision=place.revision, recursive=True)
        sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
    return _models_in(place, sizes), _folder_at(place, sizes)


def _folder_at(place: HubPath, sizes: dict[str, int]) -> HubFolder | None:
    """A folder that holds all of a repository's models stands for the repository, whose configs lie above it."""
    wanted = [path for path in sizes if not internal.looks_converted(path) and "/." not in f"/{path}"]
    models = [path for path in wanted if path.lower().endswith(".onnx")]
    inside = tuple(path for path in models if PurePosixPath(path).is_relative_to(place.path))
    home = PurePosixPath("" if len(inside) == len(models) else place.path)
    configs = (
        path for path in wanted if is_config(PurePosixPath(path).name) and PurePosixPath(path).is_relative_to(home)
    )
    files = {path: sizes[path] for path in (*configs, *(path for path in wanted if path.startswith(inside)))}
    has_config = any(str(home / name) in files for name in ("config.json", "model_index.json"))
    if not inside or len(inside) > internal.MOST_COMPONENTS or (len(inside) == 1 and not has_config):
        return None
    return HubFolder(place._replace(path="/".join(home.parts)), files, has_config)


def _models_in(place: HubPath, sizes: dict[str, int]) -> dict[HubPath, int]:
    """Each ONNX file there, with its size and that of any data file named after it. Those in fp32 come first."""
    files = (place._replace(path=path) for path in sizes if PurePosixPath(path).is_relative_to(place.path))
    if not (models := sorted((file for file in files if file.is_model), key=lambda file: file.looks_converted)):
        raise core.InputError(
            f"{place.repo}/{place.path} has no ONNX file. Look for an ONNX export of it, such as one by "
            "onnx-community, or export it yourself."
        )
    return {
        model: sum(size for path, size in sizes.items() if path.startswith(model.path) and not path.endswith(".json"))
        for model in models
    }


def download_processor(place: HubPath) -> Path:
    place = pinned(place)
    return core.download_processor(place.repo, folder_of(place), place.revision)


class Fetch:
    """Downloads a model and its external data and processor from one commit, in a thread.

    `path` gets the model's file, or its folder.
    """

    def __init__(self, wanted: HubPath | HubFolder) -> None:
        self._folder = wanted if isinstance(wanted, HubFolder) else None
        self.place, self.path = wanted.place if isinstance(wanted, HubFolder) else wanted, Future[Path]()
        self.name = self.place.path or self.place.repo
        self.fraction, self.message = 0.0, self.name
        self._progress = core.Progress(lambda fraction, message: vars(self).update(fraction=fraction, message=message))
        threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        """It stops at the next chunk, and leaves no part of a file."""
        self._progress.cancel()

    def _run(self) -> None:
        try:
            self.place = pinned(self.place)
            self.path.set_result(self._whole(self._folder) if self._folder else self._model())
        except Exception as error:
            self.path.set_exception(error)

    def _model(self) -> Path:
        model = self._file(self.place.path, self._progress)
        self._data_of(self.place.path, self._progress)
        # The model opens without these, and the Inputs page says when one is missing.
        self._progress.step(1, "its tokenizer or processor")
        with contextlib.suppress(core.InputError):
            download_processor(self.place)
        with contextlib.suppress(core.InputError):
            self._file(f"{self.place.path}.json", self._progress)  # A Piper voice's config.
        return model

    def _whole(self, folder: HubFolder) -> Path:
        total, done = sum(folder.files.values()) or 1, 0
        for name, size in folder.files.items():
            self._file(name, self._progress.part(done / total, (done + size) / total))
            done += size
        for name in folder.models:  # Data that is not named after its model.
            self._data_of(name, self._progress)
        if self.place.path and not folder.has_config:  # Its processor may lie at the repository's top.
            with contextlib.suppress(core.InputError):
                download_processor(self.place)
        return folder_of(self.place) / self.place.path

    def _data_of(self, model: str, progress: core.Progress) -> None:
        for location in sorted(data_locations(folder_of(self.place) / model)):
            self._file((PurePosixPath(model).parent / location).as_posix(), progress)

    def _file(self, name: str, progress: core.Progress) -> Path:
        """By plain HTTP, since `hf_hub_download` may hand over to Xet's native code, which cannot be cancelled."""
        from huggingface_hub import file_download, get_hf_file_metadata, hf_hub_url, utils

        (repo, _, commit), target = self.place, folder_of(self.place) / name
        if target.is_file():
            return target

        def report(done: int) -> None:
            whole = f" of {core.format_size(size)}" if size else ""
            progress.step(done / (size or float("inf")), f"{name}: {core.format_size(done)}{whole}")

        progress.step(0, name)
        url, headers = hf_hub_url(repo, name, revision=commit), utils.build_hf_headers()
        with internal.asking(repo, commit, name):
            size = get_hf_file_metadata(url, headers=headers).size
        target.parent.mkdir(parents=True, exist_ok=True)
        with core.Scratch(target.parent) as drafts, internal.asking(repo, commit, name):
            with _ProgressWriter(drafts / "download", report) as stream:
                file_download.http_get(url, stream, headers=headers, expected_size=size)
            return (drafts / "download").replace(target)


class _ProgressWriter(io.BufferedWriter):
    """A file that tells `report` its size after each write."""

    def __init__(self, path: Path, report: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path, "w"))
        self._report = report

    def write(self, data: Any) -> int:
        written = super().write(data)
        self._report(self.tell())
        return written
