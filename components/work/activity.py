"""What the worker is doing for a bench, and how it ended."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import core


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


@dataclass(frozen=True)
class Carrying:
    """A plan of another export, on its way to this one."""

    transfer: core.Transfer
    source: str  # What the user knows that plan as.
    basis: str | None = None  # The name of its stored plan, once it was taken.


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a job ended, or anything else that happened while no page was looking."""

    kind: str
    tone: Literal["good", "info", "warn", "bad"]
    message: str = ""
    nodes: tuple[str, ...] = ()  # Those that it changed.
