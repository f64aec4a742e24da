"""Atomic writes that never overwrite a file which the work reads."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from .destinations import Destination, check_absent, check_destinations, is_in_use, write_errors
from .paths import StrPath, as_path
from .scratch import Scratch, undisturbed

_PAUSES_SECONDS = (0.02, 0.05, 0.1, 0.3, 0.5, 1)


def check_target(path: Path, sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that cannot be written, or that is one of `sources` or a copy of one."""
    check_destinations([Destination(as_path(path))], list(sources))


@contextlib.contextmanager
def atomic(*paths: Path, replace: bool = True) -> Iterator[list[BinaryIO]]:
    """Streams to temporary files, which replace `paths` together once all of them are complete.

    The first path is the main file, such as a model. The others depend on it, as its external data does.
    """
    with write_errors(paths[0]), contextlib.ExitStack() as scratch:
        temps = [scratch.enter_context(Scratch(path.parent)) / "new.part" for path in paths]
        with contextlib.ExitStack() as files:
            yield [files.enter_context(temp.open("xb")) for temp in temps]
        with undisturbed(paths[0].parent):
            if not replace:
                check_absent(paths)
            _swap(paths, temps)


def _swap(paths: Sequence[Path], temps: Sequence[Path]) -> None:
    """Remove the old main file first and add the new one last, so that a kill never mixes old and new files."""
    moves = [(path, temp.with_name("old.part")) for path, temp in zip(paths, temps) if os.path.lexists(path)]
    moves = [*(moves if len(paths) > 1 else ()), *reversed(list(zip(temps, paths)))]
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


def replace_folder(new: Path, path: Path) -> None:
    """Renames the folder `new`, which is in a `Scratch`, to `path`. A folder that was there goes into that scratch."""
    with undisturbed(path.parent):
        moves = [(path, new.with_name("old.part"))] * path.exists() + [(new, path)]
        try:
            for source, target in moves:
                move(source, target)
        except BaseException:
            if moves[1:] and not path.exists():
                move(moves[0][1], path)
            raise


def move(source: Path, target: Path) -> Path:
    """`os.replace`. Windows refuses that while a file is open, so a brief reader such as a scanner is waited for."""
    for pause in _PAUSES_SECONDS:
        try:
            return source.replace(target)
        except PermissionError as error:
            if not is_in_use(error):
                raise
        time.sleep(pause)
    return source.replace(target)


def encoded(text: str) -> bytes:
    """UTF-8. A file name in another encoding, which Python holds as surrogates, is written with escapes."""
    return text.encode(errors="backslashreplace")


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    """Write a file, creating its folders. A kill or a power cut leaves either the old file or the new one."""
    with write_errors(path):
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
