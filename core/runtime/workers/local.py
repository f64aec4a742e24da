"""Workers on this machine, behind a scheduler of their own. They end with the process that started them."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterable
from typing import Any

from ...errors import DeviceError
from ...system.child import ChildProcess
from ...system.scratch import Scratch
from ..devices.backend import Backend
from ..devices.nvidia import find_driver
from ..limits import usable_processors
from . import Call, Done, Pool, Stream, WorkFunction
from .link import Link, WorkerInfo, connect, distributed
from .local_worker import LOOPBACK, NO_PAGES, run_worker
from .spread import Cluster


class LocalWorkers(Cluster):
    """Each has its share of the processors, and one GPU where there are several."""

    same_disk, wait_seconds = True, 120.0

    def __init__(self, count: int) -> None:
        super().__init__(None)
        distributed()
        driver, visible = find_driver(), os.environ.get("CUDA_VISIBLE_DEVICES")
        self._count, gpus = count, len(driver.gpus) if driver else 0
        self._gpus = visible.split(",")[:gpus] if visible else list(map(str, range(gpus)))
        self.one_gpu_each = gpus > 1
        self._processes: dict[int, ChildProcess] = {}
        self._has_started = False
        self._joined: set[str] = set()
        self._start_worker: Callable[[int], ChildProcess]

    def _connect(self) -> Link:
        import dask

        self._silence_logs()
        security, folder = distributed().Security.temporary(), self._open.enter_context(Scratch())
        with dask.config.set({**NO_PAGES, "temporary-directory": str(folder)}):
            cluster = distributed().LocalCluster(
                n_workers=0,
                protocol="tls://",
                security=security,
                scheduler_kwargs={"dashboard": False},
                silence_logs=False,
                **LOOPBACK,
            )
        self._open.callback(cluster.close)
        self._open.callback(self._stop_workers)
        client = self._open.enter_context(contextlib.closing(connect(cluster.scheduler_address, security)))

        def start(number: int) -> ChildProcess:
            processors = usable_processors()
            own = processors[number % len(processors) :: self._count] if processors else []
            threads = str(max(1, (len(processors) or os.cpu_count() or 1) // self._count))
            variables = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
            if self.one_gpu_each:
                variables["CUDA_VISIBLE_DEVICES"] = self._gpus[number % len(self._gpus)]
            # It gets no Ctrl-C or SIGHUP, so it can still verify a stopped search's best plan.
            process = ChildProcess(variables=variables, detached=True)
            process.submit(run_worker, cluster.scheduler_address, security, f"local-{number + 1}", own, folder)
            return process

        self._start_worker = start
        self._processes = {number: start(number) for number in range(self._count)}
        return Link(client, f"{__package__}.remote")

    def _stop_workers(self) -> None:
        for process in self._processes.values():
            process.close(grace_seconds=5)

    def _present(self) -> list[WorkerInfo]:
        """A worker that has died is started again, unless it never got as far as the scheduler."""
        present = super()._present()
        self._joined |= {worker.name for worker in present}
        for number, process in self._processes.items():
            name = f"local-{number + 1}"
            if process.status is not None and name not in {worker.name for worker in present}:
                if name not in self._joined:
                    raise DeviceError(f"Worker {name} could not start, and ended with status {process.status}.")
                self._joined.remove(name)
                self._processes[number] = self._start_worker(number)
        return present

    def size(self, backend: Backend | None = None) -> int:
        return super().size(backend) if self.one_gpu_each and backend else self._count

    def _wait_for_all(self) -> None:
        """Waits for all workers to start, so that the choice of a GPU does not depend on which came up first."""
        end = time.monotonic() + self.wait_seconds
        while not self._has_started and len(self._present()) < self._count and time.monotonic() < end:
            time.sleep(0.1)
        self._has_started = True

    def ask_all(self, function: Callable[..., Any], *arguments: Any) -> list[Done]:
        if not self.one_gpu_each:
            _ = self.link  # Starts the workers in the background.
            return Pool.ask_all(self, function, *arguments)
        self._wait_for_all()
        return super().ask_all(function, *arguments)

    def ask(self, function: Callable[[Backend], Any], backend: Backend) -> Any:
        return super().ask(function, backend) if self.one_gpu_each else function(backend)

    def stream(self, work: WorkFunction, calls: Iterable[Call | Done], backend: Backend | None = None) -> Stream:
        """A lone call on the CPU stays in this process, which has all the processors."""
        calls = iter(calls)
        first = list(itertools.islice(calls, 2))
        if len(first) < 2 and not (backend and backend.on_gpu):
            return Pool.stream(self, work, first)
        self._wait_for_all()
        return super().stream(work, itertools.chain(first, calls), backend)
