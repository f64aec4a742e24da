"""Scales stretches further down than their measured values need, for the inputs that come next.

That adds no node, and is exact in fp32. In the low type it costs only the digits of values that become subnormal, so it
stops well before those matter.

Scaling is *free* while the peak of each weight and of each measured row stays over 1/64, or over 1/2 on a target that
may flush subnormal values to zero. The scales of a quantised weight must also stay over 6.1e-5.
"""

import math
from collections.abc import Iterator

from ...proof import ProvedRanges, room_for
from ...regions.view import RuntimeView
from ...targets.lowtype import AMPLE_HEADROOM
from .scale_check import ScaleCheck
from .stretches import ScaleEquations
from .system import Form, System

_AIM = 4 * AMPLE_HEADROOM  # Where no proof is within reach, the headroom at which scaling stops.
_DEEPEST = -24  # A proof that needs a lower exponent is out of reach.


def lack_headroom(peaks: dict[str, float], proved: ProvedRanges, check: ScaleCheck) -> list[str]:
    """The values that are not proved to fit, and that a scale could prove or take away from the limit."""
    limit = check.low.limit
    return [
        name
        for name, peak in peaks.items()
        if not proved.fits(name, check.low)
        and (peak * AMPLE_HEADROOM > limit or proved.peak(name) < limit * 2**-_DEEPEST)
    ]


class HeadroomTaker:
    """`check` must keep a wide margin from underflow."""

    def __init__(self, equations: ScaleEquations, check: ScaleCheck, proved: ProvedRanges, names: list[str]) -> None:
        self.equations, self.check, self.proved, self.names = equations, check, proved, names

    def deepen(self, system: System, exponents: dict[str, int]) -> None:
        """Lowers `exponents` in place, a stretch at a time."""
        tried: set[str] = set()
        for name in self.names:
            form = system.form(name)
            for free in sorted((free for free in form if free not in tried), key=system.reach):
                if self._proof_shift(name, exponents) >= 0:
                    break
                tried.add(free)
                moving = system.dependants(free).items()
                constants = self.equations.graph.constants
                self._move({other: times / form[free] for other, times in moving if other not in constants}, exponents)

    def _proof_shift(self, name: str, exponents: dict[str, int]) -> float:
        return room_for(self.proved.peak(name), self.check.low) - exponents.get(name, 0)

    def _move(self, stretch: Form, exponents: dict[str, int]) -> None:
        if not self._is_free(stretch, exponents):
            return
        carriers, step = self.equations.carriers(stretch), math.lcm(*(one.denominator for one in stretch.values()))
        for shift in sorted({shift // step * step for shift in self._shifts(stretch, exponents)}):
            moved = {name: exponents.get(name, 0) + int(times * shift) for name, times in stretch.items()}
            raised = (name for name, times in stretch.items() if times < 0 and name not in self.check.in_fp32)
            if any(self._proof_shift(name, moved) < 0 for name in raised):  # Headroom would only move elsewhere.
                continue
            if not self.check.to_values(moved) and not self.check.to_weights(carriers, exponents | moved):
                exponents |= moved
                return

    def _is_free(self, stretch: Form, exponents: dict[str, int]) -> bool:
        """Whether it adds no Mul, and leaves equal the values that the runtime computes once, such as x and x * 1."""
        view = self.equations.graph.derived(RuntimeView)
        return not any(
            (name in self.equations.pinned and not exponents.get(name))
            or any(stretch.get(alias) != times for alias in view.names(view.name(name)))
            for name, times in stretch.items()
        )

    def _shifts(self, stretch: Form, exponents: dict[str, int]) -> Iterator[int]:
        """Those that prove a value to fit. While a large value stays unproved, also each on the way to `_AIM`."""
        peaks, limit = self.check.ranges.peaks, self.check.low.limit
        peers = [name for name, times in stretch.items() if times == 1 and name not in self.check.in_fp32]
        for name in peers:
            proving = self._proof_shift(name, exponents)
            if _DEEPEST <= proving < 0:
                yield int(proving)
            if proving < 0 and (peak := peaks.get(name, 0) * 2.0 ** exponents.get(name, 0)) * AMPLE_HEADROOM > limit:
                yield from range(int(max(proving, math.floor(math.log2(limit / _AIM / peak)))), 0)
