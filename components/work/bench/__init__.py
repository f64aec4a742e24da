"""The live work on a model or a folder. All tabs that show it share its benches, and every change is saved at once."""

import core

from ..saved.records import SavedWork
from ..saved.store import Store
from . import totals
from .component import Component
from .document import Document, Source, WholePlan
from .editor import History, PlanEditor
from .inputs import InputState
from .queue import JobQueue
from .results import SearchResults
from .runs import RunLog
from .saver import Saver
from .transfers import Transfers


class Bench:
    """Puts the parts together. Callers reach each by name, as in `bench.editor.undo()` or `bench.runs.current()`.

    A folder has a bench for each component. They share the document, the undo history, the runs and the jobs.
    """

    def __init__(
        self, component: Component, history: History, runs: RunLog, jobs: JobQueue, components: dict[str, "Bench"]
    ) -> None:
        self.component, self.document, self.runs, self.jobs = component, component.document, runs, jobs
        self.components = components  # This bench and its siblings, by name.
        self.store, self.saver, self.lock = self.document.store, self.document.saver, self.document.lock
        self.editor = PlanEditor(component, history)
        self.inputs = InputState(component)
        self.results = SearchResults(component)
        self.transfers = Transfers(component, self.editor)

    @classmethod
    def open(cls, source: Source, store: Store, default: SavedWork) -> "Bench":
        """The bench of the first component. `default` is used if the store holds no work."""
        document, benches = Document(source, Saver(store), default), dict[str, Bench]()
        history, runs, jobs = History(), RunLog(document), JobQueue(document.lock)
        for name in document.models:
            benches[name] = cls(Component(document, name), history, runs, jobs, benches)
        return benches[document.first]

    @property
    def name(self) -> str:
        """Of its component. It is empty for a file that was opened alone."""
        return self.component.name

    @property
    def folder(self) -> core.Folder | None:
        return self.document.folder

    @property
    def has_siblings(self) -> bool:
        return len(self.components) > 1

    @property
    def first(self) -> "Bench":
        """The bench of the model that takes the user's inputs, if any does."""
        return self.components[self.document.first]

    @property
    def model(self) -> core.Model:
        return self.component.model

    @property
    def work(self) -> SavedWork:
        return self.document.work

    @property
    def plan(self) -> core.Plan:
        return self.component.plan

    @property
    def whole(self) -> WholePlan:
        """The plan that is run and exported: the folder's, or else `plan`."""
        return self.document.plan

    @property
    def plans(self) -> list[core.Plan]:
        """Of every component."""
        return [bench.plan for bench in self.components.values()]

    @property
    def summary(self) -> core.Summary:
        return self.component.summary()

    @property
    def total(self) -> core.Summary:
        """The summary of `whole`."""
        return totals.summary([bench.summary for bench in self.components.values()], self.folder)

    @property
    def fusions(self) -> core.Fusions:
        return self.component.fusions()

    @property
    def total_fusions(self) -> core.Fusions:
        return totals.fusions([bench.fusions for bench in self.components.values()])

    @property
    def fusing_offer(self) -> core.Fusions | None:
        """What fusing would give, if the plan is not fused and would gain by it."""
        return found if not self.plan.fuse and (found := self.total_fusions).saves else None

    def refresh(self) -> None:
        """Read what another server has saved meanwhile."""
        self.document.refresh()
        self.runs.refresh()
