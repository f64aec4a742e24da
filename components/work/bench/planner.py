"""From a user's choice to a plan, with the latest calibration ranges."""

import functools
from datetime import datetime

import core

from ..saved.records import PlanChoice, SavedRanges
from ..saved.store import Store, file_of

_REAL, _SYNTHETIC = "ranges.json", "synthetic_ranges.json"


class Planner:
    """Ranges from real inputs inform every plan until others replace them, whatever inputs are in use meanwhile.

    Until there are any, the ranges on made-up inputs do, which only guard against overflow.
    """

    def __init__(self, store: Store, component: str) -> None:
        self._component = component
        self.real: SavedRanges | None = None
        self._synthetic: SavedRanges | None = None
        self._stored = functools.lru_cache(1)(lambda model, name: core.parse_plan(model, store.plan_text(name)))
        # The last plan, after its basis and the ranges that it was given. Editing it is quicker than resolving anew.
        self._latest: tuple[str | None, core.Ranges | None, core.Plan] | None = None
        for name in (_REAL, _SYNTHETIC):
            if saved := store.read(file_of(component, name), SavedRanges):
                self.take(saved)

    def take(self, saved: SavedRanges) -> str:
        """Use these ranges from now on. Returns the name of the file to save them in."""
        if saved.ranges.are_real:
            self.real = saved
            return file_of(self._component, _REAL)
        self._synthetic = saved
        return file_of(self._component, _SYNTHETIC)

    def ranges_on(self, samples: str) -> core.Ranges | None:
        return next((saved.ranges for saved in (self.real, self._synthetic) if saved and saved.inputs == samples), None)

    def ranges_for(self, start: core.Plan | None, since: datetime | None, samples: str) -> core.Ranges | None:
        """Those that inform a plan whose edits began at the time `since`, from the plan `start`."""
        ranges = start.ranges if start else None
        if real := self.real:
            is_outdated = start and start.is_calibrated and since and since > real.time
            ranges = ranges if is_outdated and real.inputs != samples else real.ranges
        if not (ranges and ranges.are_real) and self._synthetic and self._synthetic.ranges.built_in_peaks is not None:
            ranges = self._synthetic.ranges
        return ranges

    def plan(self, model: core.Model, choice: PlanChoice, samples: str) -> core.Plan:
        if choice.locked:
            return self._stored(model, choice.locked)
        start = self._stored(model, choice.basis) if choice.basis else None
        ranges = self.ranges_for(start, choice.since, samples)
        if self._latest and self._latest[0] == choice.basis and self._latest[2].model is model:
            _, given, start = self._latest
            if given is ranges and start.options == choice.options:
                return start
        options = {**dict(choice.options), "ranges": ranges}
        plan = start.edit(**options) if start else core.resolve(model, **options)
        self._latest = choice.basis, ranges, plan
        return plan
