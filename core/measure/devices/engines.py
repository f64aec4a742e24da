"""The cache of TensorRT's engines. Its own key for an engine ignores weights and types, so each model gets a folder."""

import contextlib
from pathlib import Path

from ...cache import cache_folder, make_room

CACHE_BYTES = 8 << 30


def engine_folder(key: str) -> Path | None:
    """None where nothing can be written. Makes room first."""
    folder = cache_folder() / "tensorrt" / key
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        make_room(folder.parent, CACHE_BYTES, keep=[key])
    return folder if folder.is_dir() else None
