"""Spreads calls over Dask workers, and gives their results in order.

Each call is pinned to a worker that has its device and has been sent its data. If that worker dies, the call goes to
another. A call's result does not depend on where it ran, so neither does a search's.
"""

import concurrent.futures
import contextlib
import itertools
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ...errors import DeviceError, HalfwiseError
from ...progress import Progress
from ...text import format_size
from ..devices import is_here
from ..devices.backend import Backend
from ..limits import limits
from . import Call, Done, Pool, Stream, Work
from .link import Link, Lost, Member, connect, distributed
from .payloads import Missing, Payload, pack, unpack

_AT_ONCE = 2  # Calls sent to each worker at a time, so that it never waits for its next.
_AHEAD = 4  # Calls per worker that may be queued before the oldest one's result is in.
_TRIES = 3
_POLL_SECONDS, _ROLL_CALL_SECONDS = 0.2, 1.0
_LEFT_ALONE_SECONDS = 60  # A worker that did not answer gets no work for this long.


@dataclass(eq=False)
class _Job:
    payload: Payload
    progress: Progress
    tries: int = 0
    member: Member | None = None  # This, `task` and `reply` are set while it runs.
    task: Any = None
    reply: "concurrent.futures.Future[bytes] | None" = None
    result: tuple[list[Done], HalfwiseError | None] | None = None

    def release(self) -> None:
        """Detaches the job from its worker, so that the scheduler forgets its task."""
        if self.reply:
            self.task.release()  # That ends the reply too. Cancelling the reply would make asyncio log a traceback.
        self.member = self.task = self.reply = None


def _limit(member: Member) -> str:
    size = format_size(member.memory_limit or 0)
    return f"Dask limits {member.name} to {size}: start it with a higher --memory-limit, or with 0 for none."


class Cluster(Pool):
    """The workers of a Dask scheduler. It connects on first use."""

    sends_work, same_disk = True, False
    patience = 20.0  # Seconds to wait for a worker, where there is none.

    def __init__(self, scheduler: Any) -> None:
        """`scheduler` is an address, or a client, which stays open."""
        self._scheduler, self._open = scheduler, contextlib.ExitStack()
        self._link: Link | None = None
        self._roll_called = 0.0

    def _connect(self) -> Link:
        if not isinstance(self._scheduler, str):
            return Link(self._scheduler)
        self._quieten()
        return Link(self._closing(connect(self._scheduler)))

    def _quieten(self) -> None:
        """Dask logs tracebacks for what is reported here in one message."""
        distributed()  # Its import sets these levels.
        for logger in map(logging.getLogger, ("distributed", "distributed.client", "tornado.application")):
            self._open.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)

    def _closing(self, client: Any) -> Any:
        self._open.callback(client.close)
        return client

    @property
    def link(self) -> Link:
        self._link = self._link or self._connect()
        return self._link

    def close(self) -> None:
        self._link = None
        with contextlib.suppress(OSError, TimeoutError):  # The scheduler may be gone.
            self._open.close()

    def _present(self) -> list[Member]:
        if time.monotonic() - self._roll_called > _ROLL_CALL_SECONDS or not self.link.members:
            self.link.refresh()
            self._roll_called = time.monotonic()
        return list(self.link.members.values())

    def _answer(self, member: Member, question: Callable[..., Any], *arguments: Any) -> Any:
        if (question, arguments) not in member.answers:
            member.answers[question, arguments] = unpack(
                self.link.call(member, "answer", pack((question, arguments)).data)
            )
        return member.answers[question, arguments]

    def _fitting(self, backend: Backend | None, progress: Progress) -> list[Member]:
        """The workers that can run on `backend`. It waits for at least one, since they may be starting."""
        end, has_waited = time.monotonic() + self.patience, False
        while True:
            present, fitting = self._present(), []
            awake = (one for one in present if not one.is_stalled)
            for member in (one for one in awake if time.monotonic() - one.lost_at > _LEFT_ALONE_SECONDS):
                with contextlib.suppress(Lost):
                    needs_device = backend and backend.computes_low
                    if not member.problem and (not needs_device or self._answer(member, is_here, backend) is True):
                        fitting.append(member)
            if fitting:
                return fitting
            if present and all(member.problem for member in present):
                first = present[0]
                raise DeviceError(f"No worker at {self.link.address} fits. Take {first.name}: {first.problem}")
            if has_waited and time.monotonic() > end:
                if stalled := next((member for member in present if member.is_stalled), None):
                    raise DeviceError(f"Dask has paused worker {stalled.name}, for want of memory. {_limit(stalled)}")
                raise self._no_worker(backend if present else None)
            progress.step(0, "Waiting for a worker")
            time.sleep(_POLL_SECONDS)
            has_waited = True

    def _no_worker(self, backend: Backend | None) -> DeviceError:
        address, which = self.link.address, f" with {backend.label}" if backend else ""
        return DeviceError(f"The scheduler at {address} has no worker{which}. Start one: `dask worker {address}`.")

    def size(self, backend: Backend | None = None) -> int:
        return len(self._fitting(backend, Progress()))

    def _answers(self, backend: Backend | None, question: Callable[..., Any], *arguments: Any) -> Iterable[Done]:
        """Yields the answer of each worker that can run on `backend`. Raises if none answers."""
        for _ in range(_TRIES):
            has_answered = False
            for member in self._fitting(backend, Progress()):
                with contextlib.suppress(Lost):
                    yield Done(self._answer(member, question, *arguments), member.name)
                    has_answered = True
            if has_answered:
                return
            self._roll_called = 0
        raise DeviceError(f"The scheduler at {self.link.address} cannot reach its workers. Check their ports.")

    def ask_all(self, question: Callable[..., Any], *arguments: Any) -> list[Done]:
        return list(self._answers(None, question, *arguments))

    def ask(self, question: Callable[[Backend], Any], backend: Backend) -> Any:
        if isinstance(found := next(iter(self._answers(backend, question, backend))).value, HalfwiseError):
            raise found
        return found

    def stream(self, work: Work, calls: Iterable[Call | Done], backend: Backend | None = None) -> Stream:
        calls, jobs, workers = iter(calls), deque[_Job](), 1
        try:
            while True:
                for call in itertools.islice(calls, max(_AHEAD * workers - len(jobs), 0)):
                    jobs.append(self._job(work, call))
                    workers = self._dispatch(jobs, backend) or workers
                if not jobs:
                    return
                if jobs[0].result is None:
                    self._wait(jobs)
                    workers = self._dispatch(jobs, backend) or workers
                else:
                    values, error = jobs[0].result
                    jobs.popleft().progress.step(0, self._running_on(jobs))
                    yield from values
                    if error:
                        raise error
        finally:
            self._cancel(jobs)

    def _job(self, work: Work, call: Call | Done) -> _Job:
        if isinstance(call, Done):
            return _Job(Payload(b"", {}), Progress(), result=([call], None))
        return _Job(pack((work, call.arguments), same_disk=self.same_disk), call.progress)

    def _dispatch(self, jobs: deque[_Job], backend: Backend | None) -> int:
        """Collects what has ended, and starts what can. Returns the number of workers, or 0 if none was needed."""
        for job in jobs:
            if job.reply and job.reply.done():
                self._collect(job)
        if not (open_jobs := [job for job in jobs if job.result is None]):
            return 0
        fitting = self._fitting(backend, open_jobs[0].progress)
        for job in open_jobs:
            if job.member and job.member not in fitting:
                self._again(job)
        for job in open_jobs:
            loads = {member: sum(other.member is member for other in open_jobs) for member in fitting}
            member = min(loads, key=loads.__getitem__)
            if not job.member and not job.result and loads[member] < _AT_ONCE and not self._start(job, member):
                break
        return len(fitting)

    def _start(self, job: _Job, member: Member) -> bool:
        """False if the worker did not answer."""
        own = limits()
        sharers = max(own.sharers, self.link.sharers(member))
        granted = own._replace(given_threads=own.threads, sharers=sharers, process_limit=member.memory_limit)
        try:
            self.link.supply(member, job.payload.needs, job.progress)
        except Lost:
            return False
        name = f"halfwise-{secrets.token_hex(12)}"
        job.member, (job.task, job.reply) = member, self.link.submit(member, name, pack(granted).data, job.payload.data)
        return True

    def _collect(self, job: _Job) -> None:
        assert job.reply and job.member
        if job.reply.cancelled() or job.reply.exception():
            self._again(job)
            return
        (values, error), member = unpack(job.reply.result()), job.member
        if isinstance(error, Missing):
            member.has.clear()
            self._again(job, error)
        else:
            job.result = [Done(value, member.name) for value in values], error
            job.release()

    def _again(self, job: _Job, error: HalfwiseError | None = None) -> None:
        limit = f" {_limit(job.member)}" if job.member and job.member.memory_limit else ""
        job.release()
        job.tries, self._roll_called = job.tries + 1, 0
        if job.tries == _TRIES:
            died = (
                f"{_TRIES} workers in turn died on one evaluation, as happens when memory runs out or the runtime "
                f"crashes. See their logs. Finished evaluations are kept.{limit}"
            )
            job.result = [], error or DeviceError(died)

    def _running_on(self, jobs: deque[_Job]) -> str:
        names = {job.member.name for job in jobs if job.member}
        return f"Running on worker {min(names)}" if len(names) == 1 else "Running on the workers"

    def _wait(self, jobs: deque[_Job]) -> None:
        jobs[0].progress.step(0, self._running_on(jobs))
        replies = [job.reply for job in jobs if job.reply]
        if replies:
            concurrent.futures.wait(replies, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        else:  # Until the scheduler knows of a worker's death.
            time.sleep(_POLL_SECONDS)

    def _cancel(self, jobs: deque[_Job]) -> None:
        for job in jobs:
            if member := job.member:
                name = job.task.key
                job.release()
                with contextlib.suppress(Lost, DeviceError):
                    self.link.call(member, "cancel", name)
