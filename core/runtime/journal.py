"""A disk cache of finished measurements, keyed by all that they depend on. It lets a search resume."""

import contextlib
import functools
import itertools
import os
import secrets
from pathlib import Path
from typing import TypeVar

import onnx
import xxhash

from ..record import Record
from ..system import sessions
from ..system.cache import cache_folder, make_room
from ..version import __version__
from .limits import limits

R = TypeVar("R", bound=Record)
CACHE_BYTES = 200_000_000
_WRITES_BETWEEN_CHECKS = 500
_writes = itertools.count()


@functools.cache
def software() -> dict[str, str]:
    """The versions that two processes must share to get equal results, with a hash of Halfwise's own source."""
    digest, root = xxhash.xxh3_64(), Path(__file__).parents[1]
    for file in sorted((*root.rglob("*.py"), *root.rglob("*.json")), key=Path.as_posix):
        digest.update(file.read_text(encoding="utf-8").encode())
    halfwise = f"{__version__} (code {digest.hexdigest()[:10]})"
    return {"Halfwise": halfwise, "onnx": onnx.__version__, "onnxruntime": sessions.ort().__version__}


def key_of(*parts: object) -> str:
    """Hashes `parts` with the software's versions. Each part is bytes, or has a `repr` that fully describes it."""
    digest = xxhash.xxh3_128()
    for part in (software(), limits().threads, *parts):
        digest.update(xxhash.xxh3_128_digest(part if isinstance(part, bytes) else ascii(part).encode()))
    return digest.hexdigest()


def _file(key: str) -> Path:
    return cache_folder() / "evaluations" / f"{key}.json"


def recall(key: str, kind: type[R]) -> R | None:
    """The result that is stored under `key`. None if it is missing or damaged."""
    with contextlib.suppress(OSError, ValueError):
        found = kind.model_validate_json(_file(key).read_bytes())
        with contextlib.suppress(OSError):
            os.utime(_file(key))
        return found
    return None


def keep(key: str, result: Record) -> None:
    """Stores `result`. If the cache cannot be written, the work goes on but cannot be resumed.

    It does not use `files.atomic`, which scans the folder for stale scratch on every write. With tens of thousands of
    entries, that takes as long as a small evaluation.
    """
    file = _file(key)
    with contextlib.suppress(OSError):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        temporary = file.with_suffix(f".{secrets.token_hex(4)}")
        temporary.write_text(result.model_dump_json(), encoding="utf-8")
        temporary.replace(file)
        if next(_writes) % _WRITES_BETWEEN_CHECKS == 0:
            make_room(file.parent, CACHE_BYTES, keep=[file.name])
