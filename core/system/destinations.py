"""The one check of the paths that a command is about to write. It is made before any work is done."""

import contextlib
import errno
import filecmp
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from .paths import as_path, real


class Destination(NamedTuple):
    path: Path
    may_equal_source: bool = False  # The file there now is an earlier output, even if it has a source's content.
    weights_of: str = ""  # The name of another model whose external data is there now.


def check_destinations(
    destinations: Iterable[Destination],
    sources: Sequence[Path],
    *,
    samples: Sequence[Path] = (),
    replace: bool = True,
) -> None:
    """Refuses a destination that cannot be written, or whose writing would destroy a file.

    None may be one of `sources`, a copy of one, or another destination. If `samples` has a folder besides its files,
    none may become one more sample there. Without `replace`, none may exist. That is checked last, so that `replace` is
    suggested only where it would help.
    """
    written: list[Path] = []
    for path, may_equal_source, weights_of in destinations:
        _check_regular_file(path)
        _check_distinct(path, [*sources, *written])
        with write_errors(path):
            tempfile.TemporaryFile(dir=path.parent).close()
            if not may_equal_source:
                _check_not_a_copy(path, sources)
        if weights_of:
            raise InputError(f"Writing {path} would overwrite the weights of {weights_of}. Choose another path.")
        written.append(path)
    for path in written:
        _check_not_a_sample(path, samples)
    if not replace:
        check_absent(written)


def _check_regular_file(path: Path) -> None:
    if as_path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another path.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a device or a pipe. Name a regular file to write.")


def _check_distinct(path: Path, others: Iterable[Path]) -> None:
    exists, place = path.exists(), real(path)
    for other in others:
        if place == real(other) or (exists and os.path.exists(other) and path.samefile(other)):
            raise InputError(f"Writing {path} would overwrite {other}, which this work needs. Choose another path.")


def _check_not_a_copy(path: Path, sources: Iterable[Path]) -> None:
    for source in sources if path.is_file() else ():
        if source.is_file() and filecmp.cmp(path, source, shallow=False):
            raise InputError(
                f"Writing {path} would overwrite an original: it has the same content as {source.name}, "
                "which this work reads. Choose another path."
            )


def _check_not_a_sample(path: Path, samples: Sequence[Path]) -> None:
    home, folders = real(path.parent), (real(sample) for sample in samples if sample.is_dir())
    alike = (sample for sample in samples if sample.suffix.lower() == path.suffix.lower())
    if any(map(home.is_relative_to, folders)) and any(real(file.parent) == home for file in alike):
        raise InputError(f"{path} would lie among the samples, and be read as one next time. Choose another path.")


def check_absent(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            cause, remedy = "{path} exists.", "Choose another name, or allow it with {replace}."
            raise InputError(Diagnostic("exists", cause, remedy, path=str(path), replace=Option("replace")))


@contextlib.contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into a cause and a remedy."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or write to another disk." if full else "Check the path and its permissions."
        remedy = "Close any program that has it open, and check its permissions." if is_in_use(error) else remedy
        raise InputError(f"Cannot write {path}: {error.strerror}. Nothing was written. {remedy}") from None


def is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in (5, 32)  # Access denied, and sharing violation.
