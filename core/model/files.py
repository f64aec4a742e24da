"""Writes files whole or not at all."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError


def check_target(path: Path, sources: Iterable[Path]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that is one of `sources`."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another path.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a device or a pipe. Name a regular file to write.")
    for source in sources:
        if path.resolve() == source.resolve() or (path.exists() and source.exists() and path.samefile(source)):
            raise InputError(f"Writing {path} would overwrite {source}, which this work needs. Choose another path.")


@contextlib.contextmanager
def atomic(*paths: Path) -> Iterator[list[BinaryIO]]:
    """Streams to temporary files, which take the places of `paths` only once all of them are complete."""
    drafts = [path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.part") for path in paths]
    try:
        with contextlib.ExitStack() as stack:
            streams: list[BinaryIO] = [stack.enter_context(draft.open("xb")) for draft in drafts]
            yield streams
        for draft, path in zip(drafts, paths):
            os.replace(draft, path)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or write to another disk." if full else "Check the path and its rights."
        raise InputError(f"Cannot write {paths[-1]}: {error.strerror}. Nothing was written. {remedy}") from None
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()


def write_text(path: str | os.PathLike[str], text: str, sources: Iterable[Path] = ()) -> None:
    """Write UTF-8, whole or not at all, and never over one of `sources`."""
    target = Path(path).expanduser()
    check_target(target, sources)
    with atomic(target) as (stream,):
        stream.write(text.encode())
