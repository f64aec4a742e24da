"""Scratch folders that do not outlive their process.

Each has a lock file beside it, which its process holds. A normal exit, Ctrl-C, SIGTERM and SIGHUP remove the folder. A
killed process leaves its folder behind with the lock free, so the next process that uses the same place removes it.
"""

import contextlib
import os
import secrets
import shutil
import signal
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from ..errors import DeviceError

_PREFIX = ".halfwise-"
TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_live: dict[Path, BaseFileLock] = {}  # By folder.
_busy = threading.RLock()  # Held while files are being renamed, so that `remove_all` waits for them.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_live.clear)


class Scratch:
    """A private folder `path` in `parent`, or in the system's temporary folder. Use it in `with`, or call `remove`."""

    def __init__(self, parent: Path | None = None) -> None:
        sweep(parent)
        self.path = Path(parent or tempfile.gettempdir()).absolute() / f"{_PREFIX}{secrets.token_hex(6)}.part"
        self.remove = weakref.finalize(self, _remove, self.path)
        _swap_handlers(signal.SIG_DFL, _terminate)
        lock = _live[self.path] = FileLock(self.path.with_suffix(".lock"), thread_local=False)
        with contextlib.nullcontext() if parent else writing_scratch():  # With `parent`, the caller reports errors.
            lock.acquire()
            self.path.mkdir(0o700)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()


@contextlib.contextmanager
def writing_scratch() -> Iterator[None]:
    """Reports a failure to write in the system's temporary folder as a fault of the disk, and not of the model."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or "the disk is full"  # numpy reports only how much it wrote.
        remedy = "Free some space, or set TMPDIR to another folder."
        raise DeviceError(f"Cannot write temporary files in {tempfile.gettempdir()}: {cause}. {remedy}") from None


def sweep(parent: Path | None = None) -> None:
    """Remove the scratch that dead processes left in `parent`."""
    for file in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*.lock"):
        with contextlib.suppress(OSError):  # It is in use, or another user's.
            _discard(FileLock(file, blocking=False).acquire().lock)


def remove_all() -> None:
    """Removes all of this process's scratch. Call it before an exit that skips clean-up, such as `os._exit`."""
    _busy.acquire()
    for folder in list(_live):
        _remove(folder)


@contextlib.contextmanager
def undisturbed(folder: Path) -> Iterator[None]:
    """Protects a few renames in `folder`: other writers there wait, and Ctrl-C, SIGTERM and SIGHUP are deferred."""
    lock = FileLock(folder.absolute() / f"{_PREFIX}turn.lock").acquire().lock
    caught: list[int] = []
    try:
        with handling_signals([signal.SIGINT, *TERMINATION_SIGNALS], lambda number, _: caught.append(number)):
            try:
                with _busy:
                    yield
            finally:
                _discard(lock)
    finally:
        for raised in caught:
            signal.raise_signal(raised)


@contextlib.contextmanager
def handling_signals(numbers: Iterable[int], handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Installs `handler` for the block. Skipped off the main thread, and for a handler that Python cannot restore."""
    on_main = threading.current_thread() is threading.main_thread()
    replaceable = [number for number in numbers if on_main and signal.getsignal(number) is not None]
    before = {number: signal.signal(number, handler) for number in replaceable}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


def _discard(lock: BaseFileLock) -> None:
    """Removes a folder and then its lock file, while holding the lock, so that no folder is left without one."""
    file = Path(lock.lock_file)
    shutil.rmtree(file.with_suffix(".part"), ignore_errors=True)
    with contextlib.suppress(OSError):
        file.unlink()
    lock.release()


def _remove(folder: Path) -> None:
    if lock := _live.get(folder):
        _discard(lock)
        _live.pop(folder, None)
    if not _live:
        _swap_handlers(_terminate, signal.SIG_DFL)


def _swap_handlers(old: object, new: Any) -> None:
    """Swaps the `old` handler of SIGTERM and SIGHUP for `new`. A host program's own handlers are left alone."""
    if threading.current_thread() is threading.main_thread():
        for number in TERMINATION_SIGNALS:
            if signal.getsignal(number) is old:
                signal.signal(number, new)


def _terminate(number: int, _: object) -> None:
    remove_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
