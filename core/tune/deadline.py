"""A search's time budget."""

import math
import time

from ..errors import HalfwiseError, InputError
from ..progress import Progress


class OutOfTime(HalfwiseError):
    """The search catches it. Like a cancel, it must pass through what words the runtime's own errors."""


class Deadline:
    """It counts from its making, and interrupts only while it is armed: some evaluations are needed for any result."""

    def __init__(self, budget: float | None) -> None:
        if budget is not None and not budget > 0:
            raise InputError(f"{budget} is not a time budget. Give a number of seconds above 0.")
        self._end, self.armed = time.monotonic() + (budget or math.inf), False

    def watching(self, progress: Progress) -> Progress:
        """Its steps raise `OutOfTime`."""

        def step(fraction: float, message: str) -> None:
            if self.armed and time.monotonic() > self._end:
                raise OutOfTime
            progress.step(fraction, message)

        return Progress(step)
