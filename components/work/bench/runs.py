"""The runs that were made on a model or a folder, and which of them gives a plan its verdict.

Of one plan's runs on the same inputs, the latest on its target's own device stands. Only with none there does the
latest of the others, such as an emulated one.
"""

from typing import Any

import cachetools

import core

from ..saved.records import SavedRun
from ..saved.store import short_hash
from . import totals
from .document import Document, WholePlan, plans_of, target_of

_SPEED = ("latency", "profile", "speed_problem")


class RunLog:
    def __init__(self, document: Document) -> None:
        self._document, self.is_current = document, document.is_current
        self._runs: dict[int, SavedRun | None] = {}  # None for a damaged file.
        self._listed: set[int] = set()  # The runs that were on disk at the last refresh.
        # Examples that were fetched after their run, by its number, their component and their own number.
        self.examples = cachetools.FIFOCache[tuple[int, str, int], core.Example](32)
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
        return self._ranked(plan.digest, self._document.inputs_key, target_of(plan))

    def current(self) -> SavedRun | None:
        """The run that stands for the current plan on the current inputs."""
        return next(iter(self.ranked()), None)

    def on_device(self, plan: WholePlan | None = None, inputs: str | None = None) -> SavedRun | None:
        """The run that stands, if it was on the target's own device. The plan and inputs default to the current."""
        plan = plan or self._document.plan
        runs = self._ranked(plan.digest, inputs or self._document.inputs_key, target_of(plan))
        return next((run for run in runs if run.comparison.device == target_of(plan)), None)

    def overruling(self, found: core.Comparison, plan: WholePlan | None = None) -> SavedRun | None:
        """The run on the device, if `found` is from elsewhere and has another verdict on the same plan and inputs."""
        run = self.on_device(plan)
        if run is None or run.comparison.device == found.device:
            return None
        passed = self.judged(run).passed
        return run if passed not in (None, found.judged(self._document.work.bounds).passed) else None

    def failed_on_other_inputs(self) -> SavedRun | None:
        """The current plan's latest run on its device, if that failed and none there is on the current inputs."""
        subject = self._document.plan.digest, target_of(self._document.plan)
        runs = (run for run in reversed(self.all) if (run.digest, run.comparison.device) == subject)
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
        if whole_folder := self.of_folder(run):
            return whole_folder.deciding.model_copy(update={name: getattr(run.comparison, name) for name in _SPEED})
        found = run.comparison
        others = [] if found.is_check else self._ranked(run.digest, run.inputs, None)
        if whole := next((other.comparison for other in others if other.comparison.is_check), None):
            checked = {"is_check": True, "on_built_in": whole.on_built_in, "wrong_fusions": whole.wrong_fusions}
            found = found.model_copy(update=checked)
        return found.judged(self._document.work.bounds)

    def of_folder(self, run: SavedRun | None) -> core.FolderComparison | None:
        """All that a folder's run measured, under the current bounds."""
        return run.folder.judged(self._document.work.bounds) if run and run.folder else None

    def plan_of(self, run: SavedRun) -> WholePlan:
        return self._document.parse(self._document.store.plan_text(run.plan))

    def keep(
        self,
        plan: WholePlan,
        inputs: str,
        found: core.Comparison | core.FolderComparison,
        origin: Any,
        *,
        device: str = "",
        set_aside: bool = False,
    ) -> SavedRun:
        text, plans = plan.to_json(), list(plans_of(plan).values())
        summary = totals.summary(list(map(core.summarise, plans)), self._document.folder)
        with self._document.changing():
            self.refresh()
            run = SavedRun(
                number=max(self._runs, default=0) + 1,
                origin=origin,
                inputs=inputs,
                plan=short_hash(text),
                digest=plan.digest,
                dtype=plans[0].dtype,
                overrides=sum(len(one.overrides) for one in plans),
                summary=summary,
                comparison=found if isinstance(found, core.Comparison) else self._deciding(found),
                folder=None if isinstance(found, core.Comparison) else found,
                set_aside=set_aside,
                device=device,
            )
            with self._document.saver.attempt():
                self._document.store.keep_plan(text)
            self._save(run)
        return run

    def _deciding(self, found: core.FolderComparison) -> core.Comparison:
        """The speed of a folder's only component is the folder's."""
        return found.deciding if len(self._document.models) > 1 else _with_speed(found, self._document.first)

    def timed(self, run: SavedRun, component: str) -> core.Comparison:
        """The run's result, with that component's latency and profile."""
        return _with_speed(run.folder, component) if run.folder and len(self._document.models) > 1 else run.comparison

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


def _with_speed(found: core.FolderComparison, component: str) -> core.Comparison:
    if (speed := found.speeds.get(component)) is None:
        return found.deciding
    return found.deciding.model_copy(update=dict(zip(_SPEED, (speed.latency, speed.profile, speed.problem))))
