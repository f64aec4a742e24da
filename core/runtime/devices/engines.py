"""The cache of TensorRT's engines. TensorRT's key ignores weights and types, so each model gets its own folder."""

import contextlib
from pathlib import Path

from ...system.cache import cache_folder, make_room

CACHE_BYTES = 8 << 30


def engine_folder(key: str) -> Path | None:
    """The cache folder for the model `key`, after evicting old ones. None if it cannot be created."""
    folder = cache_folder() / "tensorrt" / key
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
        make_room(folder.parent, CACHE_BYTES, keep=[key])
    return folder if folder.is_dir() else None
