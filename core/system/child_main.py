"""What runs in a `ChildProcess`: pickled calls come in on standard input, and replies leave on standard output.

Every child pays for this module's imports, so it has few.
"""

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from typing import IO, Any, NoReturn

from .. import errors
from ..progress import Progress

READY, CANCEL = b"halfwise is ready\n", b""


def send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def messages(pipe: IO[bytes]) -> Iterator[Any]:
    """Yields until the other process closes the pipe or dies."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def exit_now(status: int) -> NoReturn:
    """Ends the process from any thread, whatever the others are doing, and leaves no scratch files."""
    if scratch := sys.modules.get(f"{__package__}.scratch"):
        with contextlib.suppress(AttributeError):  # It is still being imported.
            scratch.remove_all()
    os._exit(status)


def _take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """Moves the parent's pipes off the standard streams. Input is then empty, and prints go to standard error.

    On Windows, a DLL that looks at standard input as it loads, as OpenBLAS does, hangs while a thread reads from it.
    """
    with open(os.devnull, "r+b") as nothing:
        requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
    return requests, replies


def _portable(error: Exception) -> errors.HalfwiseError:
    """The error as one of the classes of `errors`, since the parent may be unable to rebuild another."""
    if not isinstance(error, errors.HalfwiseError):
        sys.excepthook(type(error), error, error.__traceback__)
        return errors.DeviceError.unforeseen(error)
    return next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)(error.message)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C means.
    requests, replies = _take_pipes()
    calls: queue.SimpleQueue[tuple[bytes, Progress]] = queue.SimpleQueue()

    def reply(kind: str, value: Any) -> None:
        try:
            send(replies, (kind, value))
        except OSError:  # The parent is gone.
            exit_now(0)

    def listen() -> None:
        progress = Progress()
        for request in messages(requests):
            if request == CANCEL:
                progress.cancel()
            else:
                progress = Progress(lambda *update: reply("progress", update))
                calls.put((request, progress))
        exit_now(0)

    def run(request: bytes, progress: Progress) -> None:
        try:
            function, arguments, takes_progress = pickle.loads(request)
            reply("result", function(*arguments, *[progress] * takes_progress))
        except Exception as error:
            reply("error", _portable(error))

    replies.write(READY)
    threading.Thread(target=listen, daemon=True).start()
    while True:
        run(*calls.get())
