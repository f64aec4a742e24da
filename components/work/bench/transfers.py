"""Carries over the plan of another export of the model. It is only offered, until the user accepts it."""

import functools
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import core

from ..saved.records import SavedTransfer, now
from .component import Component
from .document import WholePlan
from .editor import PlanEditor

_FILE = "transfer.json"


@dataclass(eq=False)
class TransferOffer:
    model: core.Model
    saved: SavedTransfer
    _preview: tuple[core.Ranges | None, core.Plan] | None = field(default=None, init=False)

    def with_ranges(self, ranges: core.Ranges | None) -> core.Plan:
        if self._preview is None or self._preview[0] is not ranges:
            self._preview = ranges, self.transfer.plan.edit(ranges=ranges)
        return self._preview[1]

    @functools.cached_property
    def transfer(self) -> core.Transfer:
        saved = self.saved
        found = core.transfer_plan(self.model, saved.plan.encode(), overrides=saved.overrides)
        if saved.options is None:
            return found
        options = saved.options.changed(overrides=found.plan.overrides, skip_fusions=found.plan.options.skip_fusions)
        return replace(found, plan=found.plan.edit(**dict(options)))


class Transfers:
    def __init__(self, component: Component, editor: PlanEditor) -> None:
        self._component, self._document, self._editor = component, component.document, editor
        saved = self._document.store.read(_FILE, SavedTransfer)
        self.offer = TransferOffer(component.model, saved) if saved else None

    @property
    def is_accepted(self) -> bool:
        """Whether the offer is the basis of the current plan. After an Undo, it no longer is."""
        return bool(self.offer and (basis := self.offer.saved.basis) and basis == self._document.work.choice.basis)

    def preview(self, offer: TransferOffer) -> core.Plan:
        """The plan that accepting gives. This work's ranges inform it, as they do every plan."""
        planner = self._document.planners[self._component.name]
        return offer.with_ranges(planner.ranges_for(offer.transfer.plan, now(), self._document.samples_key))

    def replay_or_offer(self, plan: Path | bytes, name: str) -> WholePlan | None:
        """Returns the replay of a plan that was made for this model. Any other plan becomes the offer.

        A folder takes only a plan of its own.
        """
        if self._document.folder:
            return self._document.parse(plan.read_bytes() if isinstance(plan, Path) else plan)
        model = self._component.model
        try:
            locked = core.load_plan(model, plan) if isinstance(plan, Path) else core.parse_plan(model, plan)
        except core.InputError as error:
            if error.code != "other_graph":
                raise
            locked = None
        if locked and not locked.warning("other_weights"):
            return locked
        self.propose(plan, name, can_replay=locked is not None)
        return None

    def propose(self, plan: Path | bytes, name: str, **fields: Any) -> None:
        """`fields` are those of `SavedTransfer`. A plan that cannot be carried over is refused."""
        data = plan.read_bytes() if isinstance(plan, Path) else plan
        saved = SavedTransfer(source=name, plan=data.decode(json.detect_encoding(data), "replace"), **fields)
        offer = TransferOffer(self._component.model, saved)
        _ = offer.transfer  # It raises before anything is kept.
        self.offer = offer
        self._document.saver.save(_FILE, saved)

    def accept(self) -> None:
        if offer := self.offer:
            self._editor.start_from(offer.transfer.plan)
            offer.saved = offer.saved.model_copy(update={"basis": self._document.work.choice.basis})
            self._document.saver.save(_FILE, offer.saved)

    def replay(self, plan: WholePlan) -> None:
        """Use a locked plan as it is, in place of any offer."""
        self._editor.replay(plan.to_json())
        self.close()

    def close(self) -> None:
        self.offer = None
        with self._document.saver.attempt():
            (self._document.store.folder / _FILE).unlink(missing_ok=True)
