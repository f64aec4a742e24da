"""The runs that were made on a model, and which of them measured the current plan."""

from typing import Any

import cachetools

import core

from ..saved.records import SavedRun
from ..saved.store import short_hash
from .document import Document


class RunLog:
    def __init__(self, document: Document) -> None:
        self._document, self.is_current = document, document.is_current
        self._runs: dict[int, SavedRun | None] = {}  # None for a damaged file.
        self._listed: set[int] = set()  # The runs that were on disk at the last refresh.
        # Examples that were fetched after their run, by its number and theirs.
        self.examples = cachetools.FIFOCache[tuple[int, int], core.Example](32)
        self.refresh()

    @property
    def all(self) -> list[SavedRun]:
        """The oldest first."""
        return [run for _, run in sorted(self._runs.items()) if run]

    def current(self) -> SavedRun | None:
        """The latest run of the current plan on the current inputs."""
        return next(filter(self.is_current, reversed(self.all)), None)

    def shown(self) -> SavedRun | None:
        """The current run, or else the latest of a plan that the user had, which is stale."""
        return self.current() or next((run for run in reversed(self.all) if not run.is_proposal), None)

    def check(self) -> core.Comparison | None:
        """The result that decides whether the plan may be exported. None until a run has measured all of that."""
        runs = (run for run in reversed(self.all) if self.is_current(run) and run.comparison.is_check)
        found = next(map(self.judged, runs), None)
        return None if found and found.passed is None else found

    def judged(self, run: SavedRun) -> core.Comparison:
        """The run's result under the current bounds."""
        return run.comparison.judged(self._document.work.bounds)

    def plan_of(self, run: SavedRun) -> core.Plan:
        return core.parse_plan(self._document.model, self._document.store.plan_text(run.plan))

    def keep(
        self, plan: core.Plan, inputs: str, comparison: core.Comparison, origin: Any, *, set_aside: bool = False
    ) -> SavedRun:
        text, summary = plan.to_json(), core.summarise(plan)
        with self._document.changing():
            self.refresh()
            run = SavedRun(
                number=max(self._runs, default=0) + 1,
                origin=origin,
                inputs=inputs,
                plan=short_hash(text),
                digest=plan.digest,
                dtype=plan.dtype,
                overrides=len(plan.overrides),
                summary=summary,
                comparison=comparison,
                set_aside=set_aside,
            )
            with self._document.saver.attempt():
                self._document.store.keep_plan(text)
            self._save(run)
        return run

    def amend(self, run: SavedRun, **figures: Any) -> None:
        with self._document.changing():
            self._save(run.model_copy(update={"comparison": run.comparison.model_copy(update=figures)}))

    def refresh(self) -> None:
        with self._document.lock:
            listed = set(self._document.store.run_numbers())
            new = {number: self._document.store.read_run(number) for number in listed - self._runs.keys()}
            deleted, self._listed = self._listed - listed, listed
            self._runs = {number: run for number, run in self._runs.items() if number not in deleted} | new

    def _save(self, run: SavedRun) -> None:
        self._runs = {**self._runs, run.number: run}  # A new dict, since pages read it without the lock.
        self._document.saver.save(f"runs/{run.number}.json", run)
