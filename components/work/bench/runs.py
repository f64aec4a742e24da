"""The runs that were made on a model, and which of them gives a plan its verdict.

Of one plan's runs on the same inputs, the latest on its target's own device stands. Only with none there does the
latest of the others, such as an emulated one.
"""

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

    def _ranked(self, digest: str, inputs: str, target: str | None) -> list[SavedRun]:
        runs = (run for run in reversed(self.all) if (run.digest, run.inputs) == (digest, inputs))
        return sorted(runs, key=lambda run: run.comparison.device != target)

    def ranked(self) -> list[SavedRun]:
        """The runs of the current plan on the current inputs, from the one that stands on."""
        plan = self._document.plan
        return self._ranked(plan.digest, self._document.inputs_key, plan.target)

    def current(self) -> SavedRun | None:
        """The run that stands for the current plan on the current inputs."""
        return next(iter(self.ranked()), None)

    def on_device(self, plan: core.Plan | None = None, inputs: str | None = None) -> SavedRun | None:
        """The run that stands, if it was on the target's own device. The plan and inputs default to the current."""
        plan = plan or self._document.plan
        runs = self._ranked(plan.digest, inputs or self._document.inputs_key, plan.target)
        return next((run for run in runs if run.comparison.device == plan.target), None)

    def overruling(self, found: core.Comparison, plan: core.Plan | None = None) -> SavedRun | None:
        """The run on the device, if `found` is from elsewhere and has another verdict on the same plan and inputs."""
        run = self.on_device(plan)
        if run is None or run.comparison.device == found.device:
            return None
        passed = self.judged(run).passed
        return run if passed not in (None, found.judged(self._document.work.bounds).passed) else None

    def failed_on_other_inputs(self) -> SavedRun | None:
        """The current plan's latest run on its device, if that failed and none there is on the current inputs."""
        plan = self._document.plan
        runs = (run for run in reversed(self.all) if (run.digest, run.comparison.device) == (plan.digest, plan.target))
        run = next(runs, None)
        return run if run and not self.on_device() and self.judged(run).failure else None

    def shown(self) -> SavedRun | None:
        """The current run, or else the one that stood for the last plan that the user ran, which is stale."""
        if current := self.current():
            return current
        last = next((run for run in reversed(self.all) if not run.is_proposal), None)
        return last and self._ranked(last.digest, last.inputs, last.comparison.target or last.comparison.device)[0]

    def check(self) -> core.Comparison | None:
        """The result that decides whether the plan may be exported. None until it fails, or is measured in full."""
        found = self.judged(run) if (run := self.current()) else None
        return found if found and (found.failure or (found.is_check and found.passed)) else None

    def judged(self, run: SavedRun) -> core.Comparison:
        """The run's result under the current bounds.

        A check always emulates the built-in inputs and verifies the fusions, so a run that left those out takes them
        from any check of its plan.
        """
        found = run.comparison
        others = [] if found.is_check else self._ranked(run.digest, run.inputs, None)
        if whole := next((other.comparison for other in others if other.comparison.is_check), None):
            checked = {"is_check": True, "on_built_in": whole.on_built_in, "wrong_fusions": whole.wrong_fusions}
            found = found.model_copy(update=checked)
        return found.judged(self._document.work.bounds)

    def plan_of(self, run: SavedRun) -> core.Plan:
        return core.parse_plan(self._document.model, self._document.store.plan_text(run.plan))

    def keep(
        self,
        plan: core.Plan,
        inputs: str,
        comparison: core.Comparison,
        origin: Any,
        *,
        device: str = "",
        set_aside: bool = False,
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
                device=device,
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
