"""The cache: folders of data that Halfwise can recompute. Each has a size limit."""

import contextlib
import os
import shutil
from collections.abc import Collection
from pathlib import Path

_BLOCK_BYTES = 4096  # The least disk space that a file takes.


def cache_folder() -> Path:
    """`HALFWISE_CACHE_DIR`, or the user's cache folder. All that it holds is safe to delete."""
    import platformdirs

    named = os.environ.get("HALFWISE_CACHE_DIR")
    return Path(named).expanduser().absolute() if named else platformdirs.user_cache_path("halfwise")


def make_room(folder: Path, limit: int, keep: Collection[str] = ()) -> None:
    """Shrinks `folder` to `limit` bytes, removing the least recently used entries first, but none in `keep`."""
    found = []
    for entry in folder.iterdir():
        with contextlib.suppress(OSError):  # Another process may be making room too.
            files = entry.rglob("*") if entry.is_dir() else [entry]
            size = sum(max(file.stat().st_size, _BLOCK_BYTES) for file in files)
            found.append((entry.name not in keep, -entry.stat().st_mtime_ns, entry, size))
    for may_go, _, entry, size in sorted(found):
        limit -= size
        if limit < 0 and may_go:
            with contextlib.suppress(OSError):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
