"""One model of a piece of work: a component of a folder, or a file that was opened alone."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import core
from core import internal

from ..saved.records import PlanChoice, SavedBlame
from ..saved.store import file_of
from .document import Document, plans_of

T = TypeVar("T")


class Component:
    def __init__(self, document: Document, name: str) -> None:
        self.document, self.name = document, name
        self._derived: dict[object, tuple[core.Plan, Any]] = {}  # By function: the last plan, and its result.
        self._deriving = threading.Lock()

    @property
    def model(self) -> core.Model:
        return self.document.models[self.name]

    @property
    def plan(self) -> core.Plan:
        return plans_of(self.document.plan)[self.name]

    @property
    def choice(self) -> PlanChoice:
        return self.document.work.choice.part(self.name)

    @property
    def inputs(self) -> core.InputSpec:
        """For a job on it alone. The library records a decoder's samples from the real inputs of its encoder."""
        spec, folder = self.document.work.inputs, self.document.folder
        if folder is None or len(folder.components) == 1:
            return spec
        if self.name == folder.head:
            return spec.changed(generate=0)
        return spec if spec.path and folder.takes_inputs(self.name) else core.InputSpec()

    @property
    def bounds(self) -> core.Bounds:
        """For a job on it alone. If its folder generates, task metrics are measured only end to end."""
        bounds, folder = self.document.work.bounds, self.document.folder
        if folder is None:
            return bounds
        takes_task_metrics = not folder.generates and folder.takes_inputs(self.name)
        return internal.own_bounds(bounds, [port.name for port in self.model.outputs], takes_task_metrics)

    def file(self, name: str) -> str:
        """Where its own file of this name lies in the store."""
        return file_of(self.name, name)

    def is_current(self, measured: SavedBlame) -> bool:
        """Whether it was measured with this component's current plan, on the current inputs."""
        return measured.digest == self.plan.digest and measured.inputs == self.document.inputs_key

    def summary(self) -> core.Summary:
        return self._of_plan(core.summarise)

    def fusions(self) -> core.Fusions:
        """For a plan without `fuse`, they are what it would give."""
        return self._of_plan(core.find_fusions)

    @property
    def is_summarised(self) -> bool:
        """Whether any of its plans has been. A big model's first summary takes a while."""
        return core.summarise in self._derived

    def _of_plan(self, derive: Callable[[core.Plan], T]) -> T:
        """Made on demand, and kept until the plan changes."""
        with self._deriving:
            plan = self.plan
            if derive not in self._derived or self._derived[derive][0] is not plan:
                self._derived[derive] = plan, derive(plan)
            return self._derived[derive][1]
