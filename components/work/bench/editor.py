"""Every change to the plan, with undo and redo."""

from typing import Any

import core

from ..saved.records import PlanChoice, now
from .document import Document

UNDO_DEPTH = 200


class PlanEditor:
    def __init__(self, document: Document) -> None:
        self._document = document
        self.past: list[PlanChoice] = []
        self.future: list[PlanChoice] = []

    def edit(self, **changes: Any) -> None:
        """Change any fields of `core.Options`. A replayed plan is resolved anew."""
        with self._document.changing():
            choice = self._document.work.choice
            self._choose(choice.edited(choice.options.changed(**changes)))

    def replay(self, text: str | bytes) -> None:
        """Use a locked plan exactly as it is recorded."""
        plan = core.parse_plan(self._document.model, text)
        with self._document.changing():
            self._choose(PlanChoice(options=plan.options, locked=self._document.store.keep_plan(plan.to_json())))

    def restore(self, text: str | bytes) -> None:
        """Use a locked plan, as an editable one if possible."""
        with self._document.changing():
            if (plan := self.editable(text)).replayed:
                self.replay(text)
            else:
                self.edit(**dict(plan.options))

    def start_from(self, plan: core.Plan) -> None:
        """Start anew from the options and the op table of a plan that is not a replay."""
        with self._document.changing():
            basis = self._document.store.keep_plan(plan.to_json())
            self._choose(PlanChoice(options=plan.options, basis=basis, since=now()))

    def editable(self, text: str | bytes) -> core.Plan:
        """A locked plan resolved from its options, if that still gives the same model. Else its replay."""
        document = self._document
        locked = core.parse_plan(document.model, text)
        live = document.planner.plan(document.model, document.work.choice.edited(locked.options), document.samples_key)
        return live if live.digest == locked.digest else locked

    def undo(self) -> bool:
        return self._step(self.past, self.future)

    def redo(self) -> bool:
        return self._step(self.future, self.past)

    def _choose(self, choice: PlanChoice) -> None:
        if choice != (before := self._document.work.choice):
            self._document.configure(choice=choice)
            self.past, self.future = [*self.past[-UNDO_DEPTH:], before], []

    def _step(self, source: list[PlanChoice], target: list[PlanChoice]) -> bool:
        with self._document.changing():
            if not source:
                return False
            before = self._document.work.choice
            self._document.configure(choice=source[-1])
            source.pop()
            target.append(before)
            return True
