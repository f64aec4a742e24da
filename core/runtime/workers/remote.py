"""What runs in a Dask worker's process. Arguments and results are plain data, so a scheduler needs no Halfwise."""

import itertools
import threading
from collections.abc import Iterable
from typing import Any

from ...errors import DeviceError, HalfwiseError
from ...progress import Progress
from ...system.cache import make_room
from ..journal import software
from ..limits import LIMITS
from .payloads import pack, received, unpack

CACHE_BYTES = 64_000_000_000
_CHECK_EVERY = 50
_deliveries = itertools.count()
_one_at_a_time = threading.Lock()  # Two calls would share the device, and distort each other's timings.
_running: dict[str, Progress] = {}


def versions() -> dict[str, str]:
    return software()


def lacking(keys: list[str]) -> list[str]:
    """Of `keys`, those that must be sent. Makes room for a model, and now and then for samples."""
    absent = [key for key in keys if not received(key).is_file()]
    if absent and (any(key.endswith("-weights") for key in absent) or next(_deliveries) % _CHECK_EVERY == 0):
        received().mkdir(0o700, parents=True, exist_ok=True)
        make_room(received(), CACHE_BYTES, keep=set(keys))
    return absent


def receive(sender: str, blocks: Iterable[tuple[str, bytes | None]]) -> None:
    """Appends each block to a temporary file for its key. A block of None completes that file."""
    for key, block in blocks:
        partial = received(key).with_name(sender)
        partial.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("ab") as stream:
            stream.write(block or b"")
        if block is None and received(key).is_file():  # Another sender finished first, and its copy may be open.
            partial.unlink()
        elif block is None:
            partial.replace(received(key))


def _caught(error: Exception) -> HalfwiseError:
    return error if isinstance(error, HalfwiseError) else DeviceError.unforeseen(error)


def answer(data: bytes) -> bytes:
    try:
        function, arguments = unpack(data)
        return pack(function(*arguments)).data
    except Exception as error:
        return pack(_caught(error)).data


def run(name: str, limits: bytes, data: bytes) -> bytes:
    """Runs one call. Returns all that it yielded, and the error that ended it, if any."""
    values: list[Any] = []
    progress = _running[name] = Progress()
    try:
        with _one_at_a_time:
            progress.step(0, "")
            LIMITS.set(unpack(limits))
            work, arguments = unpack(data)
            values.extend(work(*arguments, progress))
        return pack((values, None)).data
    except Exception as error:
        return pack((values, _caught(error))).data
    finally:
        del _running[name]


def cancel(name: str) -> None:
    if progress := _running.get(name):
        progress.cancel()
