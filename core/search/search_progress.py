"""The fraction done of a search, whose number of steps is not known beforehand."""

_STEPS_IN_HAND = 4  # A stage that overruns its estimate goes on as if this many steps were left.


class SearchProgress:
    """Moves from `start` towards `end` in stages. It never goes back, and never quite arrives."""

    def __init__(self, start: float, end: float) -> None:
        self._fraction, self._end = start, end
        self.stage(0.1, steps=3)

    def stage(self, share: float, *, steps: int) -> None:
        """The next stage takes `share` of what is left, spread evenly over the `steps` that it is expected to need."""
        self._goal, self._left = self._fraction + share * (self._end - self._fraction), steps

    def step(self) -> float:
        self._fraction += (self._goal - self._fraction) / max(self._left, _STEPS_IN_HAND)
        self._left -= 1
        return self._fraction
