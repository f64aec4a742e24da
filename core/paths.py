"""Paths as users give them."""

import os
from pathlib import Path

from .errors import InputError

StrPath = str | os.PathLike[str]


def as_path(given: StrPath) -> Path:
    """The path with `~` expanded. Refuses one that the system cannot look up, such as a loop of links."""
    path = Path(os.path.expanduser(given))
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"The path {path} cannot be used: {cause}. Check its name, links and rights.") from None
    return path


def real(path: Path) -> Path:
    """Like `Path.resolve`, but does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def stamp(path: Path) -> tuple[int, int, int] | None:
    """A value that changes whenever the file is written or replaced. None if the file is missing."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
