"""Paths as users give them."""

import os
import platform
import re
import sys
from pathlib import Path

from ..diagnostics import Diagnostic
from ..errors import InputError

StrPath = str | os.PathLike[str]


def as_path(given: StrPath) -> Path:
    """The path with `~` expanded. Refuses one that the system cannot look up, such as a loop of links."""
    path = Path(os.path.expanduser(given))
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        _refuse_windows_path(path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"The path {path} cannot be used: {cause}. Check its name, links and rights.") from None
    return path


def _refuse_windows_path(path: Path) -> None:
    """To other systems, C:\\Users\\me\\model.onnx is one name, and writing there would make a junk file."""
    if os.name != "nt" and (found := re.search(r"(?<![^/])([A-Za-z]:/|[^/]*\\).*", str(path))):
        if os.path.exists(path.parent) and "\\" not in path.name:  # A folder here really has such a name.
            return
        cause = "{path} is a Windows path, and the machine that runs Halfwise has {system}."
        remedy = "Give a path on that machine, with / between its folders."
        system = "macOS" if sys.platform == "darwin" else platform.system()
        raise InputError(Diagnostic("windows_path", cause, remedy, path=found[0], system=system))


def real(path: Path) -> Path:
    """Like `Path.resolve`, but does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def stamp(path: Path) -> tuple[int, ...] | None:
    """A value that changes whenever the file is written or replaced. None if the file is missing.

    A tool such as `cp -p` restores the mtime, but not the ctime. That also changes with the file's rights and links.
    """
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
