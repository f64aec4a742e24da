"""Progress and cancellation for long work."""

import threading
from collections.abc import Callable

from .errors import Cancelled

CANCELLED = "Cancelled before there was a result."


class Progress:
    """Passes `(fraction done, plain-text message)` to `on_update`, and carries a request to stop."""

    def __init__(self, on_update: Callable[[float, str], None] | None = None) -> None:
        self._on_update = on_update
        self._stop = threading.Event()

    def cancel(self) -> None:
        """Ask the work to stop at its next step. Safe from any thread, and from a signal handler."""
        self._stop.set()

    def step(self, fraction: float, message: str) -> None:
        """Called by the work between steps. Raises `Cancelled` once `cancel` was called."""
        if self._stop.is_set():
            raise Cancelled(CANCELLED)
        if self._on_update:
            self._on_update(min(max(fraction, 0.0), 1.0), message)

    def part(self, start: float, end: float, message: str | None = None) -> "Progress":
        """The progress of a stage that spans `start` to `end` of this one. `message` replaces the stage's own."""
        return Progress(lambda fraction, text: self.step(start + fraction * (end - start), message or text))
