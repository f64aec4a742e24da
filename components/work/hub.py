"""Models from Hugging Face, the only outside host that the app asks."""

import contextlib
import io
import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import core

from .sources import data_locations, hub_folder

# How repositories name the files that are already converted or quantised.
_NOT_FP32 = re.compile(r"(?<![a-z])(b?fp?16|q?u?int[48]|q[48]|bnb4|quanti[sz]ed)", re.IGNORECASE)


class Place(NamedTuple):
    """A repository, or a folder or a file in one."""

    repo: str
    path: str = ""
    revision: str | None = None

    @property
    def is_model(self) -> bool:
        return self.path.lower().endswith(".onnx")

    @property
    def looks_converted(self) -> bool:
        return bool(_NOT_FP32.search(self.path))


def is_name(typed: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", typed))


def is_link(typed: str) -> bool:
    return bool(re.match(r"[a-z]+://|(huggingface|hf)\.co/", typed.strip(), re.IGNORECASE))


def parse(typed: str) -> Place:
    """From owner/name, with or without a path after it, or from any link to a repository's page, folder or file."""
    from huggingface_hub import constants, errors, parse_hf_uri

    typed = typed.strip().strip("\"'<>/")
    with contextlib.suppress(errors.HfUriError):
        found = parse_hf_uri(typed if is_link(typed) else f"hf://{typed}", endpoint=constants.ENDPOINT)
        if found.type == "model" and ".." not in re.split(r"[/\\]", found.path_in_repo):
            return Place(found.id, found.path_in_repo, found.revision)
    raise core.InputError(
        f"'{typed}' is not a model on Hugging Face. Write owner/name, such as Xenova/all-MiniLM-L6-v2, "
        "or paste the link to its page or to one of its files."
    )


@contextlib.contextmanager
def _asking(place: Place) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except core.HalfwiseError:
        raise
    except errors.RemoteEntryNotFoundError as error:
        raise core.InputError(f"{place.repo} has no {place.path}. Give just {place.repo} to see its files.") from error
    except errors.RepositoryNotFoundError as error:
        raise core.InputError(
            f"{place.repo} does not exist, or is private or gated. "
            "Check the name, or set HF_TOKEN and start Halfwise again."
        ) from error
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise core.InputError(
            f"{place.repo} could not be fetched ({cause}). Check the name and the connection, "
            "or download the file yourself and open it by its path."
        ) from error


def models_in(place: Place) -> dict[Place, int]:
    """Each ONNX file there, with its size and that of any data file named after it. Those in fp32 come first."""
    from huggingface_hub import RepoFile, list_repo_tree

    with _asking(place):
        tree = list_repo_tree(place.repo, revision=place.revision, recursive=True)
        sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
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


def download_processor(repo: str) -> Path:
    return core.download_processor(repo, hub_folder() / repo)


class Fetch:
    """Downloads a model with its external data and its processor, in a thread. `path` gets the model's file."""

    def __init__(self, place: Place) -> None:
        self.place, self.path = place, Future[Path]()
        self.fraction, self.message = 0.0, place.path
        self._progress = core.Progress(lambda fraction, message: vars(self).update(fraction=fraction, message=message))
        threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        """It stops at the next chunk, and leaves no part of a file."""
        self._progress.cancel()

    def _run(self) -> None:
        try:
            model = self._file(self.place.path)
            for location in sorted(data_locations(model)):
                self._file((PurePosixPath(self.place.path).parent / location).as_posix())
            # The model opens without these, and the Inputs page says when one is missing.
            self._progress.step(1, "its tokenizer or processor")
            with contextlib.suppress(core.InputError):
                download_processor(self.place.repo)
            with contextlib.suppress(core.InputError):
                self._file(f"{self.place.path}.json")  # A Piper voice's config.
            self.path.set_result(model)
        except Exception as error:
            self.path.set_exception(error)

    def _file(self, name: str) -> Path:
        import huggingface_hub
        from tqdm import tqdm

        # Xet transfers run in native code, which a cancel cannot interrupt. Plain HTTP can be.
        huggingface_hub.constants.HF_HUB_DISABLE_XET = True
        progress, (repo, _, revision) = self._progress, self.place

        class Bar(tqdm):
            def __init__(self, **options: object) -> None:
                super().__init__(**options | {"file": io.StringIO(), "disable": False})

            def update(self, n: float | None = 1) -> None:
                super().update(n)
                whole = f" of {core.format_size(self.total)}" if self.total else ""
                progress.step(self.n / (self.total or float("inf")), f"{name}: {core.format_size(self.n)}{whole}")

        progress.step(0, name)
        with _asking(self.place._replace(path=name)):
            # Real files, not the cache's links: external data must lie in the model's own folder.
            folder = hub_folder() / repo
            return Path(
                huggingface_hub.hf_hub_download(repo, name, revision=revision, local_dir=folder, tqdm_class=Bar)
            )
