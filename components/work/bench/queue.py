"""A bench's job in the worker, the one that is queued behind it, and how the last one ended."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import core

from ..wording import in_app

TITLES = {
    "ranges": "Measuring ranges",
    "compare": "Running",
    "profile": "Profiling",
    "blame": "Finding the cause",
    "tune": "Tuning",
    "mend": "Fixing",
    "convert": "Exporting",
    "example": "Running the example",
}


@dataclass
class ActiveJob:
    kind: str
    task: core.Task
    stopping: bool = False
    queued: tuple[str, Callable[[], object]] | None = None  # The next job's kind, and what starts it.
    has_ended: bool = False  # From then on, the queued job may take its place.


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a job ended, or anything else that happened while no page was looking."""

    kind: str
    tone: Literal["good", "info", "warn", "bad"]
    message: str = ""
    nodes: tuple[str, ...] = ()  # Those that it changed.
    component: str = ""  # Of a folder: the one that was on show when the job began, and that has those nodes.


class JobQueue:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self.active: ActiveJob | None = None
        self.timing: core.Task | None = None  # Times the latest run in the background. The next job cancels it.
        self.outcome: Outcome | None = None
        # The jobs that start unasked are tried once. These hold what each was last started for.
        self.ranges_requested: str | None = None
        self.check_requested: object = None
        self.fix_tried: object = None  # The state of the work that Fix it last left, and could not improve on.

    @property
    def busy(self) -> bool:
        return self.active is not None

    def is_running(self, kind: str) -> bool:
        return (job := self.active) is not None and job.kind == kind

    def awaits(self, kind: str) -> bool:
        """Whether a job of this kind is running or queued."""
        return (job := self.active) is not None and kind in (job.kind, job.queued and job.queued[0])

    def start(
        self,
        kind: str,
        submit: Callable[[], core.Task],
        keep: Callable[[Any], Outcome | None],
        explain: Callable[[core.HalfwiseError], str] = in_app,
    ) -> core.Task:
        """`kind` is a key of `TITLES`. `keep` gets the result, whether or not a page is open, or `explain` an error."""
        with self._lock:
            if self.active and not self.active.has_ended:
                raise core.InputError(f"{TITLES[self.active.kind]} is under way. Wait for it, or cancel it.")
            job = self.active = ActiveJob(kind, submit())
        job.task.on_done(lambda _: self._finish(job, _outcome(job, keep, explain)))
        return job.task

    def start_or_queue(self, kind: str, begin: Callable[[], object]) -> bool:
        """Start a job now, or else after the active one, in place of any that was queued. True if it has started."""
        with self._lock:
            if job := self.active:
                job.queued = kind, begin
            else:
                begin()
        return job is None

    def cancel(self) -> None:
        if job := self.active:
            job.stopping = True
            job.task.cancel()

    def abandon(self) -> None:
        """Cancel without waiting and without a message, and drop the queued job too."""
        with self._lock:
            job, self.active, self.ranges_requested = self.active, None, None
        if job:
            job.task.cancel()

    def supersede(self, begin: Callable[[], object]) -> None:
        """Replace the active job by whatever `begin` starts. The queued job still follows."""
        with self._lock:
            job, self.ranges_requested = self.active, None
            queued, self.active = job and job.queued, None
            try:
                begin()
            finally:
                if queued:
                    self.start_or_queue(*queued)
        if job:
            job.task.cancel()

    def _finish(self, job: ActiveJob, outcome: Outcome) -> None:
        """Pages read `active` without the lock, and stop polling at None. So the queued job starts first."""
        with self._lock:
            if self.active is job:
                self.outcome, job.has_ended = outcome, True
                try:
                    if job.queued and outcome.tone != "bad" and not job.stopping:
                        self._start_queued(*job.queued)
                finally:
                    if self.active is job:
                        self.active = None

    def _start_queued(self, kind: str, begin: Callable[[], object]) -> None:
        """No click is there to be told of an error, so it becomes the outcome."""
        try:
            begin()
        except core.HalfwiseError as error:
            self.outcome = Outcome(kind, "bad", f"{TITLES[kind]} failed. {in_app(error)}")


def _outcome(
    job: ActiveJob, keep: Callable[[Any], Outcome | None], explain: Callable[[core.HalfwiseError], str]
) -> Outcome:
    try:
        return keep(job.task.result()) or Outcome(job.kind, "good")
    except core.Cancelled:
        return Outcome(job.kind, "info", f"{TITLES[job.kind]} was cancelled.")
    except core.HalfwiseError as error:
        return Outcome(job.kind, "bad", f"{TITLES[job.kind]} failed. {explain(error)}")
    except Exception as error:
        logging.getLogger(__name__).exception("A result could not be kept")
        return Outcome(job.kind, "bad", f"The result could not be kept ({error}). Try again.")
