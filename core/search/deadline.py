"""A search's time budget."""

import math
import time

from ..errors import HalfwiseError, InputError
from ..progress import Progress


class OutOfTime(HalfwiseError):
    """Ends a search. It is a `HalfwiseError` so that, like `Cancelled`, it passes through `runtime_errors`."""


class Deadline:
    """The clock starts on construction, but only work that runs while `armed` is set can be interrupted.

    Some evaluations are needed for any result at all. The time is checked at each progress step, such as between
    samples, so a running inference is never cut short.
    """

    def __init__(self, budget: float | None) -> None:
        if budget is not None and not budget > 0:
            raise InputError(f"{budget} is not a time budget. Give a number of seconds above 0.")
        self._end, self.armed = time.monotonic() + (budget or math.inf), False

    def watching(self, progress: Progress) -> Progress:
        """Wraps `progress`, so that a step raises `OutOfTime` once the time is up."""

        def step(fraction: float, message: str) -> None:
            if self.armed and time.monotonic() > self._end:
                raise OutOfTime
            progress.step(fraction, message)

        return Progress(step)
