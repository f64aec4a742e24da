"""Records samples from the user's own pipeline, and saves any samples as files."""

import contextlib
import re
import weakref
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..system.files import move
from ..system.paths import StrPath, as_path, real
from ..system.scratch import Scratch, undisturbed
from .inputs import Inputs, digest_of
from .spec import Provenance

_SAVED_NAME = re.compile(r"sample_\d+\.npz")
_SHARED_BYTES = 1 << 16
_UNFINISHED = ".unfinished-samples"
# A made-up sample's .npz has one of these as its zip comment, which numpy ignores. So it is never taken for real.
_MARKS: dict[Provenance, bytes] = {"built-in": b"halfwise: built-in", "synthetic": b"halfwise: synthetic"}


class Recorder:
    """Stands in for an onnxruntime session, and keeps a copy of what `run` is fed, up to `limit` samples.

    `samples` is a source for `load_inputs`. Large arrays that are equal, such as an encoder's cache at each decode
    step, are shared between samples. Runs through IO binding are not recorded.
    """

    def __init__(self, session: Any, limit: int = 100) -> None:
        self.session, self.limit = session, limit
        self.samples: list[dict[str, np.ndarray]] = []
        self._large: weakref.WeakValueDictionary[bytes, np.ndarray] = weakref.WeakValueDictionary()  # By content.

    def _kept(self, value: Any) -> np.ndarray:
        values = np.array(value.numpy() if hasattr(value, "numpy") else value)
        if values.nbytes < _SHARED_BYTES:
            return values
        return self._large.setdefault(digest_of({"": values}), values)

    def run(self, output_names: list[str] | None, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        if len(self.samples) < self.limit:
            self.samples.append({name: self._kept(value) for name, value in input_feed.items()})
        return self.session.run(output_names, input_feed, run_options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "session"), name)


def save_inputs(inputs: Inputs, folder: StrPath) -> list[Path]:
    """Write one .npz a sample, with names that sort in the samples' order. They replace an earlier set."""
    home = as_path(folder)
    try:
        present = [file for file in home.iterdir() if file.suffix.lower() in (".npz", ".npy")] if home.exists() else []
        if others := sorted(file.name for file in present if not _SAVED_NAME.fullmatch(file.name)):
            raise InputError(f"{home} holds {others[0]}, which would be read as a sample too. Choose another folder.")
        if {real(file) for file in present} & {real(file) for file in inputs.files}:
            raise InputError(f"{home} holds the inputs that are being read. Choose another folder.")
        home.mkdir(parents=True, exist_ok=True)
        names = [f"sample_{number:05}.npz" for number in range(len(inputs))]
        with Scratch(home) as drafts:
            for name, sample in zip(names, inputs):
                _write(drafts / name, sample, inputs.provenance)
            with undisturbed(home):
                (home / _UNFINISHED).touch()  # Many files cannot be replaced at once, and a kill may come between two.
                for file in present:
                    file.unlink()
                written = [move(drafts / name, home / name) for name in names]
                (home / _UNFINISHED).unlink()
        return written
    except OSError as error:
        raise InputError(f"Cannot write the samples to {home}: {error.strerror}. Choose another folder.") from None


def require_whole_set(folder: Path) -> None:
    if (folder / _UNFINISHED).exists():
        raise InputError(
            f"{folder} holds only part of its samples: `halfwise inputs` was stopped while it replaced them. "
            "Run that command again."
        )


def _write(path: Path, sample: dict[str, Any], provenance: Provenance) -> None:
    """Text is saved as fixed-width strings, which need no pickle."""
    arrays = {name: values.astype(str) if values.dtype == object else values for name, values in sample.items()}
    np.savez(path, allow_pickle=False, **arrays)
    if provenance in _MARKS:
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = _MARKS[provenance]


def saved_provenance(path: Path) -> Provenance:
    """What `save_inputs` marked the file as. Any other file is real."""
    with contextlib.suppress(Exception), zipfile.ZipFile(path) as archive:  # Reading it reports any damage.
        return next((kind for kind, mark in _MARKS.items() if archive.comment == mark), "real")
    return "real"
