"""What the worker is doing for a bench, and how it ended."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import core

from .records import SavedTransfer


class Queued(NamedTuple):
    """A job that was asked for while another was under way."""

    kind: str
    start: Callable[[], object]


@dataclass
class Activity:
    """The job that the worker is doing for this bench."""

    kind: str
    task: core.Task
    stopping: bool = False
    queued: Queued | None = None
    has_ended: bool = False  # From then on, the queued job may take its place.


@dataclass(eq=False)
class Carrying:
    """A plan of another export, on its way to this one."""

    model: core.Model
    saved: SavedTransfer

    @functools.cached_property
    def transfer(self) -> core.Transfer:
        saved = self.saved
        found = core.transfer_plan(self.model, saved.plan.encode(), overrides=saved.overrides)
        if saved.options is None:
            return found
        return replace(found, plan=found.plan.edit(**dict(saved.options.changed(overrides=found.plan.overrides))))


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a job ended, or anything else that happened while no page was looking."""

    kind: str
    tone: Literal["good", "info", "warn", "bad"]
    message: str = ""
    nodes: tuple[str, ...] = ()  # Those that it changed.
