"""work.json and the plan that it resolves to, kept in step with the disk, which another server may share."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import core

from ..saved.records import SavedBlame, SavedRanges, SavedRun, SavedWork, now
from ..saved.store import ORIGIN, WORK, judging_key, samples_key
from .planner import Planner
from .saver import Saver


class Document:
    plan: core.Plan
    samples_key: str  # A hash of what the model is fed, which is all that ranges depend on.
    inputs_key: str  # That, and a hash of how the outputs are judged.

    def __init__(self, model: core.Model, saver: Saver, default: SavedWork) -> None:
        self.model, self.saver, self.store, self.work = model, saver, saver.store, default
        self.lock, self._summarising = threading.RLock(), threading.Lock()
        self.planner = Planner(self.store)
        self.summarised: tuple[core.Plan, core.Summary] | None = None
        self._fusions: tuple[core.Plan, core.Fusions] | None = None
        self._origin: core.Plan | None = None  # The plan in origin.json.
        self._stamp = self.store.stamp(WORK)
        self._resolve(self.store.read(WORK, SavedWork) or default)

    def summary(self) -> core.Summary:
        """Made on demand, since a big model's first takes a while."""
        with self._summarising:
            plan = self.plan
            if self.summarised is None or self.summarised[0] is not plan:
                self.summarised = plan, core.summarise(plan)
            return self.summarised[1]

    def fusions(self) -> core.Fusions:
        """Likewise. For a plan without `fuse`, they are what it would give."""
        with self._summarising:
            plan = self.plan
            if self._fusions is None or self._fusions[0] is not plan:
                self._fusions = plan, core.find_fusions(plan)
            return self._fusions[1]

    @property
    def lacks_inputs(self) -> bool:
        """Whether the file or folder of the real inputs is gone."""
        return bool(file := self.work.inputs.file) and not os.path.exists(file or "")

    def is_current(self, measured: SavedRun | SavedBlame) -> bool:
        """Whether it was measured with the current plan and inputs."""
        return measured.digest == self.plan.digest and measured.inputs == self.inputs_key

    def configure(self, **fields: Any) -> None:
        """Change fields of the work, and save it. If no plan results, nothing changes."""
        with self.changing():
            self._resolve(self.work.model_copy(update={**fields, "time": now()}))
            self.saver.save(WORK, self.work)
            self._stamp = self.store.stamp(WORK)
            self._save_origin()

    def keep_ranges(self, ranges: SavedRanges) -> None:
        with self.changing():
            name = self.planner.take(ranges)
            self._resolve(self.work)
            self.saver.save(name, ranges)
            self._save_origin()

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

    def _save_origin(self) -> None:
        """The locked plan describes the graph, which lets overrides carry over if the model's file is replaced."""
        if self.plan.overrides and self.plan is not self._origin:
            plan = self._origin = self.plan
            text = (plan.edit() if plan.replayed else plan).to_json()
            with self.saver.attempt():
                core.write_bytes(self.store.folder / ORIGIN, text.encode())

    def _keys(self) -> tuple[str, str]:
        """Inputs that have gone missing keep the key of their ranges, so that the plan stays as it was."""
        spec, measured = self.work.inputs, self.planner.real
        samples = measured.inputs if measured and self.lacks_inputs else samples_key(spec)
        return samples, samples + judging_key(spec)

    def _resolve(self, work: SavedWork) -> None:
        before, self.work = self.work, work
        try:
            self.samples_key, self.inputs_key = self._keys()
            self.plan = self.planner.plan(self.model, work.choice, self.samples_key)
        except Exception:
            self.work = before
            self.samples_key, self.inputs_key = self._keys()
            raise
