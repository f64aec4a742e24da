"""work.json and the plan that it resolves to, kept in step with the disk, which another server may share."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import core

from ..saved.records import ALONE, PlanChoice, SavedRanges, SavedRun, SavedWork, now
from ..saved.store import ORIGIN, WORK, configs_key, file_of, judging_key, samples_key
from .planner import Planner
from .saver import Saver

Source = core.Model | core.Folder
WholePlan = core.Plan | core.FolderPlan  # What is run and exported.


def models_of(source: Source) -> Mapping[str, core.Model]:
    """By component, the one that takes the user's inputs first."""
    return {ALONE: source} if isinstance(source, core.Model) else source.components


def plans_of(plan: WholePlan) -> Mapping[str, core.Plan]:
    return {ALONE: plan} if isinstance(plan, core.Plan) else plan.plans


def target_of(plan: WholePlan) -> str:
    """A folder's components share it."""
    return next(iter(plans_of(plan).values())).target


def _is_same(plan: core.FolderPlan, other: core.FolderPlan) -> bool:
    return plan.layout == other.layout and all(plan.plans[name] is other.plans[name] for name in plan.plans)


class Document:
    plan: WholePlan
    samples_key: str  # A hash of what the model is fed, which is all that ranges depend on.
    inputs_key: str  # That, and a hash of how the outputs are judged.

    def __init__(self, source: Source, saver: Saver, default: SavedWork) -> None:
        self.saver, self.store, self.work = saver, saver.store, default
        self.use(source)
        self.lock = threading.RLock()
        self.planners = {name: Planner(self.store, name) for name in self.models}
        self.first = next(iter(self.models))
        self.previewed: tuple[str, core.Preview] | None = None  # With the `inputs_key` of its inputs.
        self._agreed: tuple[core.FolderPlan, core.FolderPlan] | None = None  # The last folder plan, and `agreed()`.
        self._origins: dict[str, core.Plan] = {}  # The plan in each origin.json.
        self._stamp = self.store.stamp(WORK)
        self._resolve(self.store.read(WORK, SavedWork) or default)

    def use(self, source: Source) -> None:
        """Read the same graphs and weights from other files. The next change resolves the plan anew."""
        self.source, self.models = source, models_of(source)
        self.folder = source if isinstance(source, core.Folder) else None
        self._configs = configs_key(self.folder) if self.folder else ""

    @property
    def lacks_inputs(self) -> bool:
        """Whether the file or folder of the real inputs is gone."""
        return bool(file := self.work.inputs.file) and not os.path.exists(file or "")

    def is_current(self, run: SavedRun) -> bool:
        """Whether it was measured with the current plan and inputs."""
        return run.digest == self.plan.digest and run.inputs == self.inputs_key

    def parse(self, text: str | bytes) -> WholePlan:
        """Replay a locked plan of the model, or of the whole folder."""
        source = self.source
        return core.parse_plan(source, text) if isinstance(source, core.Model) else core.parse_folder_plan(source, text)

    def plan_for(self, choice: PlanChoice) -> WholePlan:
        plans = {
            name: self.planners[name].plan(model, choice.part(name), self.samples_key)
            for name, model in self.models.items()
        }
        if self.folder is None:
            return plans[ALONE]
        own = core.FolderPlan(self.folder, plans, choice.layout)
        if self._agreed is None or not _is_same(own, self._agreed[0]):
            self._agreed = own, own.agreed()
        return self._agreed[1]

    def configure(self, **fields: Any) -> None:
        """Change fields of the work, and save it. If no plan results, nothing changes."""
        with self.changing():
            self._resolve(self.work.model_copy(update={"time": now(), **fields}))
            self.saver.save(WORK, self.work)
            self._stamp = self.store.stamp(WORK)
            self._save_origins()

    def keep_ranges(self, ranges: Mapping[str, SavedRanges]) -> None:
        """By component."""
        with self.changing():
            files = {self.planners[name].take(saved): saved for name, saved in ranges.items()}
            self._resolve(self.work)
            for file, saved in files.items():
                self.saver.save(file, saved)
            self._save_origins()

    def refresh(self) -> None:
        with self.lock:
            if (stamp := self.store.stamp(WORK)) != self._stamp:
                self._stamp = stamp
                self._resolve(self.store.read(WORK, SavedWork) or self.work)
            elif self._keys() != (self.samples_key, self.inputs_key):
                self._resolve(self.work)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Lock out other tabs and servers, and start from what is on disk."""
        with self.lock, ExitStack() as held:
            with self.saver.attempt():
                held.enter_context(self.store.lock)
            self.refresh()
            yield

    def _save_origins(self) -> None:
        """The locked plan describes the graph, which lets overrides carry over if the model's file is replaced."""
        for name, plan in plans_of(self.plan).items():
            if plan.overrides and plan is not self._origins.get(name):
                self._origins[name] = plan
                text = (plan.edit() if plan.replayed else plan).to_json()
                with self.saver.attempt():
                    core.write_bytes(self.store.folder / file_of(name, ORIGIN), text.encode())

    def _keys(self) -> tuple[str, str]:
        """Inputs that have gone missing keep the key of their ranges, so that the plan stays as it was."""
        spec, measured = self.work.inputs, self.planners[self.first].real
        samples = measured.inputs if measured and self.lacks_inputs else self.samples_key_of(spec)
        return samples, samples + judging_key(spec)

    def samples_key_of(self, spec: core.InputSpec) -> str:
        """A folder's decoders are fed what it generates, which also depends on its configs and on the length."""
        return samples_key(spec) + (f"{self._configs}{spec.generate}" if self.folder else "")

    def _resolve(self, work: SavedWork) -> None:
        before, self.work = self.work, work
        try:
            self.samples_key, self.inputs_key = self._keys()
            self.plan = self.plan_for(work.choice)
        except Exception:
            self.work = before
            self.samples_key, self.inputs_key = self._keys()
            raise
