"""Every change to the plan, with undo and redo."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import core

from .. import edits
from ..saved.records import Layout, PlanChoice, now
from . import sharing
from .component import Component
from .document import WholePlan, plans_of

UNDO_DEPTH = 200
LAYOUT_NEEDS = {"target": "webgpu", "dtype": "fp16"}  # Options that always fit the layout of transformers.js.


@dataclass
class History:
    """A folder's components share one, so that one Undo takes back all that an edit changed."""

    past: list[PlanChoice] = field(default_factory=list)
    future: list[PlanChoice] = field(default_factory=list)


class PlanEditor:
    def __init__(self, component: Component, history: History) -> None:
        self._component, self._document, self._history = component, component.document, history

    @property
    def past(self) -> list[PlanChoice]:
        return self._history.past

    @property
    def future(self) -> list[PlanChoice]:
        return self._history.future

    def edit(self, **changes: Any) -> None:
        """Change any fields of `core.Options`. A replayed plan is resolved anew."""
        document, name = self._document, self._component.name
        with document.changing():
            plan, choice = document.plan, document.work.choice
            if isinstance(plan, core.FolderPlan):
                self._choose(self._edited(sharing.spread(plan, choice, name, changes)))
            else:
                self._choose(self._edited({name: choice.options.changed(**changes)}))

    def edit_each(self, changes: Callable[[str, core.Plan], Mapping[str, Any]]) -> None:
        """Edit every component in one step, each by what `changes` gives for its name and its plan."""
        with self._document.changing():
            choice, plans = self._document.work.choice, plans_of(self._document.plan).items()
            options = {name: choice.part(name).options.changed(**changes(name, plan)) for name, plan in plans}
            self._choose(self._edited(options))

    def lay_out(self, layout: Layout | None) -> None:
        """Choose how a folder's export is laid out, with the options which that requires."""
        with self._document.changing():
            choice, models = self._document.work.choice, self._document.models
            if layout and not self._fits_layout(choice):  # Else a replay stays one.
                choice = self._edited({name: choice.part(name).options.changed(**LAYOUT_NEEDS) for name in models})
            self._choose(choice.model_copy(update={"layout": layout}))

    def replay(self, text: str | bytes) -> None:
        """Use a locked plan exactly as it is recorded."""
        plan, store = self._document.parse(text), self._document.store
        with self._document.changing():
            parts = {
                name: PlanChoice(options=one.options, locked=store.keep_plan(one.to_json()))
                for name, one in plans_of(plan).items()
            }
            self._choose(PlanChoice.of(parts, _layout_of(plan)))

    def restore(self, text: str | bytes) -> None:
        """Use a locked plan, as an editable one if possible."""
        with self._document.changing():
            if (plan := self.editable(text)).replayed:
                self.replay(text)
            else:
                self._choose(self._like(plan))

    def apply(self, text: str | bytes) -> None:
        """Use a plan that a search made for this component alone."""
        if self._document.folder:
            self.edit(**dict(core.parse_plan(self._component.model, text).options))
        else:
            self.restore(text)

    def start_from(self, plan: core.Plan) -> None:
        """Start anew from the options and the op table of a single model's plan that is not a replay."""
        with self._document.changing():
            basis = self._document.store.keep_plan(plan.to_json())
            self._choose(PlanChoice(options=plan.options, basis=basis, since=now()))

    def editable(self, text: str | bytes) -> WholePlan:
        """A locked plan resolved from its options, if that still gives the same model. Else its replay."""
        locked = self._document.parse(text)
        live = self._document.plan_for(self._like(locked))
        return live if live.digest == locked.digest else locked

    def undo(self) -> bool:
        return self._step(self.past, self.future)

    def redo(self) -> bool:
        return self._step(self.future, self.past)

    def _edited(self, options: Mapping[str, core.Options]) -> PlanChoice:
        """The current choice with these options for each component. It keeps its layout while they allow that."""
        choice = self._document.work.choice
        parts = {name: choice.part(name).edited(edits.without_spent(one)) for name, one in options.items()}
        return PlanChoice.of(
            parts, choice.layout if choice.layout and self._fits_layout(PlanChoice.of(parts)) else None
        )

    def _fits_layout(self, choice: PlanChoice) -> bool:
        """transformers.js takes files for WebGPU, and for the CPU if they have integer weights."""
        options = choice.part(self._component.name).options  # The components have these in common.
        if (options.target, options.dtype) == ("cpu", "fp16"):
            return edits.has_integers(self._document.plan_for(choice))
        return all(getattr(options, key) == value for key, value in LAYOUT_NEEDS.items())

    def _like(self, plan: WholePlan) -> PlanChoice:
        choice = self._edited({name: one.options for name, one in plans_of(plan).items()})
        return choice.model_copy(update={"layout": _layout_of(plan)})

    def _choose(self, choice: PlanChoice) -> None:
        if choice != (before := self._document.work.choice):
            self._document.configure(choice=choice)
            self._history.past, self._history.future = [*self.past[-UNDO_DEPTH:], before], []

    def _step(self, source: list[PlanChoice], target: list[PlanChoice]) -> bool:
        with self._document.changing():
            if not source:
                return False
            before = self._document.work.choice
            self._document.configure(choice=source[-1])
            source.pop()
            target.append(before)
            return True


def _layout_of(plan: WholePlan) -> Layout | None:
    return plan.layout if isinstance(plan, core.FolderPlan) else None
