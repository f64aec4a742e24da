"""Calls functions in a child process, so that a crash or a hang in native code costs one call and not the caller.

A function and its arguments are pickled, so the function must be importable. `child_main.py` is the child's side.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Any, TypeVar

from ..errors import DeviceError
from . import child_main

T = TypeVar("T")
OnProgress = Callable[[float, str], None]
_KILL_SECONDS = 5  # A process that hangs inside a GPU's driver may never end, even when killed.
# The flag is CREATE_NEW_PROCESS_GROUP.
_DETACHED: dict[str, Any] = {"creationflags": 0x200} if sys.platform == "win32" else {"start_new_session": True}


class ChildDied(DeviceError):
    """The process ended before it answered."""

    def __init__(self, status: int) -> None:
        super().__init__(f"A child process ended with status {status}.")
        self.status = status


class ChildProcess:
    """A Python process that runs calls in the order submitted. It ignores Ctrl-C, and ends when its parent does.

    `variables` are added to its environment. What it prints goes to standard error, or with `quiet` to `log`. A
    `detached` process does not get the terminal's hang-up either.
    """

    def __init__(
        self, *, variables: Mapping[str, str] | None = None, quiet: bool = False, detached: bool = False
    ) -> None:
        self._process = subprocess.Popen(
            _command(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if quiet else None,
            env={**os.environ, **(variables or {})},
            **(_DETACHED if detached else {}),
        )
        assert self._process.stdin
        self.pid, self._requests = self._process.pid, self._process.stdin
        self._pending: deque[tuple[Future[Any], OnProgress | None]] = deque()
        self._log: list[bytes] = []
        self._lock, self._has_ended = threading.Lock(), False
        self._readers = [_in_thread(self._read_replies, self._process.stdout)]
        if quiet:
            self._readers.append(_in_thread(self._read_log, self._process.stderr))

    def __enter__(self) -> "ChildProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def status(self) -> int | None:
        """The exit status, or None while the process runs."""
        return self._process.poll()

    @property
    def log(self) -> str:
        """What a quiet process printed. It is complete once the process is closed."""
        return b"".join(self._log).decode(errors="replace")

    def submit(self, function: Callable[..., T], *arguments: Any, on_progress: OnProgress | None = None) -> Future[T]:
        """Queues a call. With `on_progress`, the function gets a `Progress` as its last argument.

        The future raises the function's `HalfwiseError`, a `DeviceError` for any other exception, or `ChildDied`.
        """
        request, future = pickle.dumps((function, arguments, on_progress is not None)), Future[T]()
        with self._lock:
            if self._has_ended:
                future.set_exception(ChildDied(self._process.returncode))
            else:
                self._pending.append((future, on_progress))
                self._send(request)
        return future

    def call(self, function: Callable[..., T], *arguments: Any, seconds: float | None = None) -> T:
        """Waits for one call. After `seconds` it raises `TimeoutError`. That, or an interrupt, kills the process."""
        future = None
        try:
            future = self.submit(function, *arguments)
            return future.result(seconds)
        finally:
            if not future or not future.done():
                self.close()

    def cancel(self) -> None:
        """Cancels the `Progress` of the latest call."""
        with self._lock:
            self._send(child_main.CANCEL)

    def close(self, grace_seconds: float = 0) -> None:
        """Kills the process, unless it has removed its scratch files and exited within `grace_seconds`."""
        if grace_seconds:
            self._close_requests()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
        self._process.kill()
        for reader in self._readers:
            reader.join(_KILL_SECONDS)

    def _send(self, request: bytes) -> None:
        with contextlib.suppress(OSError, ValueError):  # The process is dead, which `_read_replies` reports.
            child_main.send(self._requests, request)

    def _close_requests(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.close()

    def _read_replies(self, replies: IO[bytes]) -> None:
        try:
            for line in replies:  # Skips what Python's start-up printed.
                if line.endswith(child_main.READY):
                    break
            for kind, value in child_main.messages(replies):
                if kind == "result":
                    self._pending.popleft()[0].set_result(value)
                elif kind == "error":
                    self._pending.popleft()[0].set_exception(value)
                elif on_progress := self._pending[0][1]:
                    on_progress(*value)
        finally:
            replies.close()
            self._close_requests()
            status = self._process.wait()
            with self._lock:
                self._has_ended = True
            while self._pending:
                self._pending.popleft()[0].set_exception(ChildDied(status))

    def _read_log(self, log: IO[bytes]) -> None:
        with log:
            self._log.extend(log)


def _in_thread(read: Callable[..., None], pipe: IO[bytes] | None) -> threading.Thread:
    """Each pipe has a thread, because Windows cannot wait on a pipe with a timeout."""
    thread = threading.Thread(target=read, args=[pipe], name="halfwise-child", daemon=True)
    thread.start()
    return thread


def _command() -> list[str]:
    """The child imports this package under the parent's name for it, `core` or `halfwise.core`, as pickle needs."""
    root = Path(__file__).absolute().parents[__name__.count(".")]
    start = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {child_main.__name__} import main; main()"
    return [sys.executable, "-P", "-c", start, str(root)]
