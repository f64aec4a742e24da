"""Lets a search end with its best plan when it is told to stop."""

import contextlib
import os
import signal
from collections.abc import Iterator

from typer import Exit

from .. import Cancelled, Progress
from ..internal import TERMINATION_SIGNALS, handling_signals


class GracefulStop:
    """Inside its `with`, SIGTERM and SIGHUP cancel the search, and leave the command to write what that found.

    Unlike a second Ctrl-C, a repeat does not abort, because these signals are often delivered twice. Under nohup,
    SIGHUP stays ignored.
    """

    def __init__(self) -> None:
        self._caught, self._progress, self._open = 0, Progress(), contextlib.ExitStack()

    def __enter__(self) -> "GracefulStop":
        handled = [number for number in TERMINATION_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
        self._terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
        self._open.enter_context(handling_signals(handled, self._terminate))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._open.close()
        if isinstance(error, Cancelled):
            raise Exit(128 + (self._caught or signal.SIGINT)) from None

    def _terminate(self, number: int, _: object) -> None:
        self._caught = number
        self._progress.cancel()
        for descriptor in self._terminals if number != signal.SIGTERM else ():  # The terminal is gone.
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
        with handling_signals([signal.SIGINT], interrupt):
            yield
