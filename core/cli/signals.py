"""Lets a search end with its best plan when it is told to stop."""

import contextlib
import os
import signal
from collections.abc import Iterator

from typer import Exit

from .. import Cancelled, Progress, internal


@contextlib.contextmanager
def graceful_termination(progress: Progress) -> Iterator[None]:
    """SIGTERM and SIGHUP cancel the search, and leave the command to write what that found.

    Unlike a second Ctrl-C, a repeat does not abort, because these signals are often delivered twice. Under nohup,
    SIGHUP stays ignored. `Cancelled` ends the command with the status of the signal, which is else Ctrl-C's.
    """
    caught: int = signal.SIGINT
    terminals = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def terminate(number: int, _: object) -> None:
        nonlocal caught
        caught = number
        progress.cancel()
        for descriptor in terminals if number != signal.SIGTERM else ():  # The terminal is gone.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)

    handled = [number for number in internal.TERMINATION_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    try:
        with internal.handling_signals(handled, terminate):
            yield
    except Cancelled:
        raise Exit(128 + caught) from None


def graceful_interrupt(progress: Progress) -> contextlib.AbstractContextManager[None]:
    """The first Ctrl-C cancels the search, and a second ends the command."""

    def interrupt(*_: object) -> None:
        progress.cancel()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    return internal.handling_signals([signal.SIGINT], interrupt)
