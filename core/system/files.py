"""Atomic writes that never overwrite a file which the work reads."""

import contextlib
import errno
import filecmp
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from .paths import StrPath, as_path, real
from .scratch import Scratch, undisturbed

_PAUSES_SECONDS = (0.02, 0.05, 0.1, 0.3, 0.5, 1)


def check_target(path: Path, sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that cannot be written, or that is one of `sources` or a copy of one."""
    sources = list(sources)
    check_place(path, sources)
    for source in sources:
        with _writing(path):
            if path.is_file() and source.is_file() and filecmp.cmp(path, source, shallow=False):
                raise InputError(
                    f"Writing {path} would overwrite an original: it has the same content as {source.name}, "
                    "which this work reads. Choose another path."
                )


def check_place(path: Path, sources: Iterable[Path]) -> None:
    """Like `check_target`, but a copy of a source may be overwritten."""
    if as_path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another path.")
    exists, place = path.exists(), real(path)
    if exists and not path.is_file():
        raise InputError(f"{path} is a device or a pipe. Name a regular file to write.")
    for source in sources:
        if place == real(source) or (exists and os.path.exists(source) and path.samefile(source)):
            raise InputError(f"Writing {path} would overwrite {source}, which this work needs. Choose another path.")
    with _writing(path):
        tempfile.TemporaryFile(dir=path.parent).close()


def check_absent(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            cause, remedy = "{path} exists.", "Choose another name, or allow it with {replace}."
            raise InputError(Diagnostic("exists", cause, remedy, path=str(path), replace=Option("replace")))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or write to another disk." if full else "Check the path and its permissions."
        remedy = "Close any program that has it open, and check its permissions." if _is_in_use(error) else remedy
        raise InputError(f"Cannot write {path}: {error.strerror}. Nothing was written. {remedy}") from None


@contextlib.contextmanager
def atomic(*paths: Path, replace: bool = True) -> Iterator[list[BinaryIO]]:
    """Streams to temporary files, which replace `paths` together once all of them are complete.

    The first path is the main file, such as a model. The others depend on it, as its external data does.
    """
    with _writing(paths[0]), contextlib.ExitStack() as scratch:
        drafts = [scratch.enter_context(Scratch(path.parent)) / "new.part" for path in paths]
        with contextlib.ExitStack() as files:
            yield [files.enter_context(draft.open("xb")) for draft in drafts]
        with undisturbed(paths[0].parent):
            if not replace:
                check_absent(paths)
            _swap(paths, drafts)


def _swap(paths: Sequence[Path], drafts: Sequence[Path]) -> None:
    """Remove the old main file first and add the new one last, so that a kill never mixes old and new files."""
    moves = [(path, draft.with_name("old.part")) for path, draft in zip(paths, drafts) if os.path.lexists(path)]
    moves = [*(moves if len(paths) > 1 else ()), *reversed(list(zip(drafts, paths)))]
    started = 0
    try:
        for source, target in moves:
            started += 1
            move(source, target)
    except BaseException:
        for source, target in reversed(moves[:started] if len(paths) > 1 else ()):
            if not os.path.lexists(source):
                move(target, source)
        raise


def move(source: Path, target: Path) -> Path:
    """`os.replace`. Windows refuses that while a file is open, so a brief reader such as a scanner is waited for."""
    for pause in _PAUSES_SECONDS:
        try:
            return source.replace(target)
        except PermissionError as error:
            if not _is_in_use(error):
                raise
        time.sleep(pause)
    return source.replace(target)


def _is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) in (5, 32)  # Access denied, and sharing violation.


def encoded(text: str) -> bytes:
    """UTF-8. A file name in another encoding, which Python holds as surrogates, is written with escapes."""
    return text.encode(errors="backslashreplace")


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    """Write a file, creating its folders. A kill or a power cut leaves either the old file or the new one."""
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as (stream,):
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def write_text(path: StrPath, text: str, sources: Iterable[Path] = ()) -> None:
    """Write UTF-8 atomically, and never over one of `sources`."""
    target = as_path(path)
    check_target(target, sources)
    with atomic(target) as (stream,):
        stream.write(encoded(text))
