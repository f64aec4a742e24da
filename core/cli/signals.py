"""Lets a search end with its best plan when it is told to stop."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator

from typer import Exit

from .. import Cancelled, Progress
from ..scratch import ENDINGS


@contextlib.contextmanager
def _handling(numbers: list[int], handler: Callable[..., None]) -> Iterator[None]:
    on_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if on_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)


class Stopping:
    """Inside its `with`, SIGTERM and SIGHUP cancel the search, and leave the command to write what that found.

    They often come twice, and nobody is there to mean it. Under nohup, SIGHUP stays ignored.
    """

    def __init__(self) -> None:
        self._caught, self._progress, self._open = 0, Progress(), contextlib.ExitStack()

    def __enter__(self) -> "Stopping":
        heeded = [number for number in ENDINGS if signal.getsignal(number) is not signal.SIG_IGN]
        self._terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
        self._open.enter_context(_handling(heeded, self._end))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._open.close()
        if isinstance(error, Cancelled):
            raise Exit(128 + (self._caught or signal.SIGINT)) from None

    def _end(self, number: int, _: object) -> None:
        self._caught = number
        self._progress.cancel()
        for descriptor in self._terminals if number != signal.SIGTERM else ():  # Writing there would fail now.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

    @contextlib.contextmanager
    def searching(self, progress: Progress) -> Iterator[None]:
        """The first Ctrl-C ends the search too, and a second ends the command."""

        def interrupt(*_: object) -> None:
            progress.cancel()
            signal.signal(signal.SIGINT, signal.default_int_handler)

        self._progress = progress
        if self._caught:
            progress.cancel()
        with _handling([signal.SIGINT], interrupt):
            yield
