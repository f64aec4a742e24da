"""Runs jobs in one long-lived process, so that a crash in the runtime costs one job and not the caller's work."""

import functools
import logging
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .. import errors
from ..diagnostics import Diagnostic, Option
from ..model.model import open_model
from ..plan.result import link_model
from ..progress import CANCELLED
from ..system.child import ChildDied, ChildProcess
from ..system.scratch import sweep
from .job import Job, result_type, run_job_as_json, with_absolute_paths

# A cancelled job stops at its next step. One that is stuck in the runtime is killed; a search gets longer,
# because it still verifies its best plan.
_GRACE_SECONDS, _TUNE_GRACE_SECONDS = 5, 120


class Task:
    """A submitted job. `fraction` and `message` show its progress."""

    def __init__(self, job: Job, worker: "Worker") -> None:
        self.job, self.fraction, self.message = job, 0.0, "Waiting for the worker"
        self._worker, self._cancelled, self._sent = worker, False, with_absolute_paths(job)
        self._future: Future[Any] = Future()

    def done(self) -> bool:
        return self._future.done()

    def result(self, timeout: float | None = None) -> Any:
        """What the job's function returns. Raises what it raises, or `DeviceError` if the worker died."""
        return self._future.result(timeout)

    def on_done(self, callback: Callable[["Task"], None]) -> None:
        """`callback` runs on the worker's thread, or at once if the task is done."""
        self._future.add_done_callback(lambda _: callback(self))

    def cancel(self) -> None:
        self._worker._cancel(self)

    def _show(self, fraction: float, message: str) -> None:
        self.fraction, self.message = fraction, message


class Worker:
    """Jobs run in the order submitted. The process starts on demand, and again after it dies. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._tasks: queue.Queue[Task] = queue.Queue()
        self._process: ChildProcess | None = None
        self._output_folder: Path | None = None  # Of the latest job.
        self._current: Task | None = None
        self._listed_devices: ChildProcess | None = None  # The last process that ran a `devices` job.
        threading.Thread(target=self._dispatch, name="halfwise-worker", daemon=True).start()

    @property
    def pid(self) -> int | None:
        process = self._process
        return process.pid if process and process.status is None else None

    def submit(self, job: Job) -> Task:
        """The job's relative paths start at the working folder of this moment."""
        task = Task(job, self)
        self._tasks.put(task)
        return task

    def close(self) -> None:
        """Cancel every job and end the process."""
        with self._lock:
            for task in filter(None, [*self._tasks.queue, self._current]):
                self._cancel(task)
            self._stop()

    def _cancel(self, task: Task) -> None:
        with self._lock:
            if task.done() or task._cancelled:
                return
            task._cancelled = True
            if task is not self._current:
                task._future.set_exception(errors.Cancelled(CANCELLED))
                return
            if self._process:
                self._process.cancel()
        timer = threading.Timer(
            _TUNE_GRACE_SECONDS if task.job.kind in ("tune", "mend", "folder_mend") else _GRACE_SECONDS,
            self._kill,
            [task],
        )
        timer.daemon = True
        timer.start()

    def _kill(self, task: Task) -> None:
        with self._lock:
            if task is self._current:
                self._stop()

    def _stop(self) -> None:
        if self._process:
            self._process.close()
            for folder in {None, self._output_folder}:  # A killed process cannot remove its scratch files.
                sweep(folder)
        self._process = None

    def _process_for(self, job: Job) -> ChildProcess:
        """A repeated `devices` job gets a new process: only that can load a runtime or a driver installed since."""
        is_stale = job.kind == "devices" and self._process is self._listed_devices
        if self._process is None or self._process.status is not None or is_stale:
            self._stop()
            self._process = ChildProcess()
        if job.kind == "devices":
            self._listed_devices = self._process
        return self._process

    def _dispatch(self) -> None:
        while True:
            task = self._tasks.get()
            job = task._sent
            try:
                with self._lock:
                    if task.done():
                        continue
                    process, self._current, task.message = self._process_for(job), task, "Starting"
                    self._output_folder = Path(job.output).parent if job.output else None
                    reply = process.submit(run_job_as_json, job, on_progress=task._show)
                outcome = result_type(job.kind).validate_json(reply.result())
                link_model(outcome, functools.cache(functools.partial(open_model, job.model)))
            except ChildDied as death:
                outcome = errors.Cancelled(CANCELLED) if task._cancelled else _worker_died(death.status)
            except errors.HalfwiseError as error:
                outcome = error
            except Exception as error:
                logging.getLogger(__name__).exception("The worker failed")
                outcome = errors.DeviceError(f"The worker process could not run the job: {error}. Run it again.")
            with self._lock:
                self._current = None
                if isinstance(outcome, errors.DeviceError):  # CUDA does not recover from some errors.
                    self._stop()
                task._cancelled = True  # From here on a cancel comes too late.
            (task._future.set_exception if isinstance(outcome, Exception) else task._future.set_result)(outcome)


def _worker_died(status: int) -> errors.DeviceError:
    cause = "was killed, as happens when memory runs out" if status == -9 else f"crashed with status {status}"
    remedy = "Only this run is lost: run it again" + ", with a lower {memory} if it happens twice" * (status == -9)
    return errors.DeviceError(
        Diagnostic("worker_died", f"The worker process {cause}.", f"{remedy}.", memory=Option("memory"))
    )
