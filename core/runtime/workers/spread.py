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
from . import Call, Done, Pool, Stream, WorkFunction
from .link import Link, WorkerInfo, WorkerLost, connect, distributed
from .payloads import MissingPayload, Payload, pack, unpack

_IN_FLIGHT = 2  # Calls sent to each worker at a time, so that it never waits for its next.
_LOOK_AHEAD = 4  # Calls per worker that may be queued before the oldest one's result is in.
_TRIES = 3
_POLL_SECONDS, _REFRESH_SECONDS = 0.2, 1.0
_BACK_OFF_SECONDS = 60  # A worker that did not answer gets no work for this long.


@dataclass(eq=False)
class _RemoteCall:
    payload: Payload
    progress: Progress
    tries: int = 0
    worker: WorkerInfo | None = None  # This, `task` and `reply` are set while it runs.
    task: Any = None
    reply: "concurrent.futures.Future[bytes] | None" = None
    result: tuple[list[Done], HalfwiseError | None] | None = None

    def release(self) -> None:
        """Detaches the call from its worker, so that the scheduler forgets its task."""
        if self.reply:
            self.task.release()  # That ends the reply too. Cancelling the reply would make asyncio log a traceback.
        self.worker = self.task = self.reply = None


def _memory_advice(worker: WorkerInfo) -> str:
    size = format_size(worker.memory_limit or 0)
    return f"Dask limits {worker.name} to {size}: start it with a higher --memory-limit, or with 0 for none."


class Cluster(Pool):
    """The workers of a Dask scheduler. It connects on first use."""

    sends_work, same_disk = True, False
    wait_seconds = 20.0  # How long to wait for a worker, where there is none.

    def __init__(self, scheduler: Any) -> None:
        """`scheduler` is an address, or a client, which stays open."""
        self._scheduler, self._open = scheduler, contextlib.ExitStack()
        self._link: Link | None = None
        self._refreshed_at = 0.0

    def _connect(self) -> Link:
        if not isinstance(self._scheduler, str):
            return Link(self._scheduler)
        self._silence_logs()
        return Link(self._open.enter_context(contextlib.closing(connect(self._scheduler))))

    def _silence_logs(self) -> None:
        """Dask logs tracebacks for what is reported here in one message."""
        distributed()  # Its import sets these levels.
        for logger in map(logging.getLogger, ("distributed", "distributed.client", "tornado.application")):
            self._open.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)

    @property
    def link(self) -> Link:
        self._link = self._link or self._connect()
        return self._link

    def close(self) -> None:
        self._link = None
        with contextlib.suppress(OSError, TimeoutError):  # The scheduler may be gone.
            self._open.close()

    def _present(self) -> list[WorkerInfo]:
        if time.monotonic() - self._refreshed_at > _REFRESH_SECONDS or not self.link.workers:
            self.link.refresh()
            self._refreshed_at = time.monotonic()
        return list(self.link.workers.values())

    def _answer(self, worker: WorkerInfo, function: Callable[..., Any], *arguments: Any) -> Any:
        if (call := (function, arguments)) not in worker.answers:
            worker.answers[call] = unpack(self.link.call(worker, "answer", pack(call).data))
        return worker.answers[call]

    def _usable(self, backend: Backend | None, progress: Progress) -> list[WorkerInfo]:
        """The workers that can run on `backend`. It waits for at least one, since they may be starting."""
        end, has_waited = time.monotonic() + self.wait_seconds, False
        while True:
            present, usable = self._present(), []
            for worker in present:
                if worker.problem or worker.is_stalled or time.monotonic() - worker.lost_at <= _BACK_OFF_SECONDS:
                    continue
                with contextlib.suppress(WorkerLost):
                    if not (backend and backend.computes_low) or self._answer(worker, is_here, backend) is True:
                        usable.append(worker)
            if usable:
                return usable
            if present and all(worker.problem for worker in present):
                first = present[0]
                raise DeviceError(f"No worker at {self.link.address} fits. Take {first.name}: {first.problem}")
            if has_waited and time.monotonic() > end:
                if stalled := next((worker for worker in present if worker.is_stalled), None):
                    raise DeviceError(
                        f"Dask has paused worker {stalled.name}, for want of memory. {_memory_advice(stalled)}"
                    )
                at, which = self.link.address, f" with {backend.label}" if backend and present else ""
                raise DeviceError(f"The scheduler at {at} has no worker{which}. Start one: `dask worker {at}`.")
            progress.step(0, "Waiting for a worker")
            time.sleep(_POLL_SECONDS)
            has_waited = True

    def size(self, backend: Backend | None = None) -> int:
        return len(self._usable(backend, Progress()))

    def _answers(self, backend: Backend | None, function: Callable[..., Any], *arguments: Any) -> Iterable[Done]:
        """Yields the answer of each worker that can run on `backend`. Raises if none answers."""
        for _ in range(_TRIES):
            has_answered = False
            for worker in self._usable(backend, Progress()):
                with contextlib.suppress(WorkerLost):
                    yield Done(self._answer(worker, function, *arguments), worker.name)
                    has_answered = True
            if has_answered:
                return
            self._refreshed_at = 0
        raise DeviceError(f"The scheduler at {self.link.address} cannot reach its workers. Check their ports.")

    def ask_all(self, function: Callable[..., Any], *arguments: Any) -> list[Done]:
        return list(self._answers(None, function, *arguments))

    def ask(self, function: Callable[[Backend], Any], backend: Backend) -> Any:
        if isinstance(found := next(iter(self._answers(backend, function, backend))).value, HalfwiseError):
            raise found
        return found

    def stream(self, work: WorkFunction, calls: Iterable[Call | Done], backend: Backend | None = None) -> Stream:
        calls, jobs, count = iter(calls), deque[_RemoteCall](), 1
        try:
            while True:
                for call in itertools.islice(calls, max(_LOOK_AHEAD * count - len(jobs), 0)):
                    jobs.append(self._job(work, call))
                    count = self._dispatch(jobs, backend) or count
                if not jobs:
                    return
                if jobs[0].result is None:
                    self._wait(jobs)
                    count = self._dispatch(jobs, backend) or count
                else:
                    values, error = jobs[0].result
                    jobs.popleft().progress.step(0, self._running_on(jobs))
                    yield from values
                    if error:
                        raise error
        finally:
            self._cancel(jobs)

    def _job(self, work: WorkFunction, call: Call | Done) -> _RemoteCall:
        if isinstance(call, Done):
            return _RemoteCall(Payload(b"", {}), Progress(), result=([call], None))
        return _RemoteCall(pack((work, call.arguments), same_disk=self.same_disk), call.progress)

    def _dispatch(self, jobs: deque[_RemoteCall], backend: Backend | None) -> int:
        """Collects what has ended, and starts what can. Returns the number of workers, or 0 if none was needed."""
        for job in jobs:
            if job.reply and job.reply.done():
                self._collect(job)
        if not (open_jobs := [job for job in jobs if job.result is None]):
            return 0
        usable = self._usable(backend, open_jobs[0].progress)
        for job in open_jobs:
            if job.worker and job.worker not in usable:
                self._retry(job)
        for job in open_jobs:
            loads = {worker: sum(other.worker is worker for other in open_jobs) for worker in usable}
            worker = min(loads, key=loads.__getitem__)
            if not job.worker and not job.result and loads[worker] < _IN_FLIGHT and not self._start(job, worker):
                break
        return len(usable)

    def _start(self, job: _RemoteCall, worker: WorkerInfo) -> bool:
        """False if the worker did not answer."""
        own = limits()
        sharers = max(own.memory_sharers, sum(other.host == worker.host for other in self.link.workers.values()))
        granted = own._replace(given_threads=own.threads, memory_sharers=sharers, process_limit=worker.memory_limit)
        try:
            self.link.supply(worker, job.payload.needs, job.progress)
        except WorkerLost:
            return False
        name = f"halfwise-{secrets.token_hex(12)}"
        job.worker, (job.task, job.reply) = worker, self.link.submit(worker, name, pack(granted).data, job.payload.data)
        return True

    def _collect(self, job: _RemoteCall) -> None:
        assert job.reply and job.worker
        if job.reply.cancelled() or job.reply.exception():
            self._retry(job)
            return
        (values, error), worker = unpack(job.reply.result()), job.worker
        if isinstance(error, MissingPayload):
            worker.has.clear()
            self._retry(job, error)
        else:
            job.result = [Done(value, worker.name) for value in values], error
            job.release()

    def _retry(self, job: _RemoteCall, error: HalfwiseError | None = None) -> None:
        limit = f" {_memory_advice(job.worker)}" if job.worker and job.worker.memory_limit else ""
        job.release()
        job.tries, self._refreshed_at = job.tries + 1, 0
        if job.tries == _TRIES:
            died = (
                f"{_TRIES} workers in turn died on one evaluation, as happens when memory runs out or the runtime "
                f"crashes. See their logs. Finished evaluations are kept.{limit}"
            )
            job.result = [], error or DeviceError(died)

    def _running_on(self, jobs: deque[_RemoteCall]) -> str:
        names = {job.worker.name for job in jobs if job.worker}
        return f"Running on worker {min(names)}" if len(names) == 1 else "Running on the workers"

    def _wait(self, jobs: deque[_RemoteCall]) -> None:
        jobs[0].progress.step(0, self._running_on(jobs))
        replies = [job.reply for job in jobs if job.reply]
        if replies:
            concurrent.futures.wait(replies, _POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
        else:  # Until the scheduler knows of a worker's death.
            time.sleep(_POLL_SECONDS)

    def _cancel(self, jobs: deque[_RemoteCall]) -> None:
        for job in jobs:
            if worker := job.worker:
                name = job.task.key
                job.release()
                with contextlib.suppress(WorkerLost, DeviceError):
                    self.link.call(worker, "cancel", name)
