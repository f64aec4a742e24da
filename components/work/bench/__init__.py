"""One model's live work. All tabs that show the model share one bench, and every change is saved at once."""

import core

from ..saved.records import SavedWork
from ..saved.store import Store
from .document import Document
from .editor import PlanEditor
from .inputs import InputState
from .queue import JobQueue
from .results import SearchResults
from .runs import RunLog
from .saver import Saver
from .transfers import Transfers


class Bench:
    """Puts the parts together. Callers reach each by name, as in `bench.editor.undo()` or `bench.runs.current()`."""

    def __init__(self, model: core.Model, store: Store, default: SavedWork) -> None:
        """`default` is used if the store holds no work."""
        self.store, self.saver = store, Saver(store)
        self.document = Document(model, self.saver, default)
        self.lock = self.document.lock
        self.editor = PlanEditor(self.document)
        self.inputs = InputState(self.document)
        self.runs = RunLog(self.document)
        self.results = SearchResults(self.document)
        self.transfers = Transfers(self.document, self.editor)
        self.jobs = JobQueue(self.lock)

    @property
    def model(self) -> core.Model:
        return self.document.model

    @property
    def work(self) -> SavedWork:
        return self.document.work

    @property
    def plan(self) -> core.Plan:
        return self.document.plan

    @property
    def summary(self) -> core.Summary:
        return self.document.summary()

    @property
    def fusions(self) -> core.Fusions:
        return self.document.fusions()

    @property
    def fusing_offer(self) -> core.Fusions | None:
        """What fusing would give, if the plan is not fused and would gain by it."""
        return self.fusions if not self.plan.fuse and self.fusions.saves else None

    def refresh(self) -> None:
        """Read what another server has saved meanwhile."""
        self.document.refresh()
        self.runs.refresh()
