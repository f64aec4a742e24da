"""The connection to a Dask scheduler: who its workers are, and how to call `remote.py` on them."""

import asyncio
import concurrent.futures
import contextlib
import math
import secrets
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...diagnostics import Diagnostic, Option
from ...errors import DeviceError, HalfwiseError, InputError
from ...progress import Progress
from ...text import format_size
from ..journal import software
from .payloads import Content

_CONNECT_SECONDS, _MESSAGE_BYTES = 10, 1 << 24
INSTALLED = "halfwise.core.runtime.workers.remote"


def distributed() -> Any:
    try:
        import distributed
    except ImportError:
        raise InputError(
            'Workers need Dask. Install Halfwise with its cluster extra: pip install ".[cluster]" in the checkout.'
        ) from None
    return distributed


def connect(address: str, security: Any = None) -> Any:
    dask = distributed()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", dask.versions.VersionMismatchWarning)  # `Link` checks those that matter.
            return dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False, security=security)
    except (ValueError, TypeError) as error:
        remedy = "Write it as tcp://HOST:8786, or as tls://HOST:8786 with Dask's TLS settings."
        raise InputError(f"The cluster's address '{address}' cannot be used: {error}. {remedy}") from None
    except Exception:
        cause = "No Dask scheduler answers at {address}."
        remedy = (
            "Check that `dask scheduler` runs there and that its port is open to this machine, or leave out {option}."
        )
        raise DeviceError(
            Diagnostic("no_scheduler", cause, remedy, address=address, option=Option("cluster"))
        ) from None


def _entry_points(module: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The entry points for a task and for `Client.run`.

    Nested functions are pickled by value, so only the worker imports Halfwise, and the scheduler need not have it.
    """

    def call(name: str, *arguments: Any) -> Any:
        import importlib

        return getattr(importlib.import_module(module), name)(*arguments)

    async def call_async(name: str, *arguments: Any) -> Any:
        import asyncio

        return await asyncio.to_thread(call, name, *arguments)  # The worker's heartbeat must go on.

    return call, call_async


@dataclass(eq=False)
class WorkerInfo:
    """One worker process."""

    address: str
    name: str
    host: str
    memory_limit: int | None = None  # Dask's, in bytes.
    is_stalled: bool = False  # It is idle, and Dask has paused it for being near its memory limit.
    problem: str = ""  # Why it cannot be used.
    lost_at: float = -math.inf  # When it last failed to answer. The scheduler may list it for much longer.
    has: set[str] = field(default_factory=set)  # The keys of the payloads that it has received.
    answers: dict[object, Any] = field(default_factory=dict)  # The results of `Pool.ask`, by call.


class WorkerLost(Exception):
    """A worker went away."""


class Link:
    def __init__(self, client: Any, module: str = INSTALLED) -> None:
        """`module` is the name that `remote.py` has on the workers."""
        self.client, self.workers = client, dict[str, WorkerInfo]()
        self.address = getattr(client.scheduler, "address", "")
        self._call, self._call_async = _entry_points(module)

    @contextlib.contextmanager
    def _scheduler_errors(self) -> Iterator[None]:
        try:
            yield
        except (HalfwiseError, WorkerLost):
            raise
        except Exception as error:
            raise DeviceError(
                f"The scheduler at {self.address} no longer answers ({type(error).__name__}). Finished evaluations are "
                "kept, so run this again once it is back."
            ) from None

    def refresh(self) -> None:
        """Updates `workers` to those that are there now. New ones are checked."""
        with self._scheduler_errors():
            found = self.client.sync(self.client.scheduler.identity, n_workers=-1, callback_timeout=60)["workers"]
            self.workers = {address: worker for address, worker in self.workers.items() if address in found}
            if new := found.keys() - self.workers.keys():
                reported = self.client.get_versions()
                for address in sorted(new & reported["workers"].keys()):
                    about = found[address]
                    worker = WorkerInfo(address, str(about["name"]), about["host"], about["memory_limit"] or None)
                    with contextlib.suppress(WorkerLost):
                        worker.problem = self._problem(worker, reported)
                        self.workers[address] = worker
            for address, worker in self.workers.items():
                tasks = found[address]["metrics"].get("task_counts", {})
                worker.is_stalled = found[address]["status"] == "paused" and not tasks.get("executing")

    def _problem(self, worker: WorkerInfo, reported: Mapping[str, Any]) -> str:
        ours = "{}.{}".format(*sys.version_info)
        for who, packages in (("The scheduler", reported["scheduler"]), ("It", reported["workers"][worker.address])):
            if (theirs := ".".join(packages["packages"]["python"].split(".")[:2])) != ours:
                return f"{who} has Python {theirs}, and this machine {ours}. Install the same on both."
        try:
            versions = self.call(worker, "versions")
        except DeviceError as error:
            return f"It cannot import this Halfwise. Install the same there, with its cluster extra. {error}"
        for package, version in software().items():
            if versions.get(package) != version:
                return (
                    f"It has {package} {versions.get(package)}, and this machine {version}. Install the same on both."
                )
        return ""

    def call(self, worker: WorkerInfo, name: str, *arguments: Any) -> Any:
        """Calls a function of `remote.py` on the worker now, even while that is running a task."""
        with self._scheduler_errors():
            replies = self.client.run(self._call_async, name, *arguments, workers=[worker.address], on_error="return")
        reply = replies.get(worker.address)
        is_disk_error = isinstance(reply, OSError) and reply.errno and not isinstance(reply, ConnectionError)
        if isinstance(reply, OSError | TimeoutError) and not is_disk_error:
            worker.lost_at = time.monotonic()
            raise WorkerLost
        if isinstance(reply, Exception):
            raise DeviceError(f"Worker {worker.name} reports {type(reply).__name__}: {reply}.")
        return reply

    def supply(self, worker: WorkerInfo, needs: Mapping[str, Content], progress: Progress) -> None:
        """Sends what the worker lacks."""
        if unknown := [key for key in needs if key not in worker.has]:
            sender, message, size, sent = secrets.token_hex(8), list[tuple[str, bytes | None]](), 0, 0
            for key in self.call(worker, "lacking", unknown):
                for block in needs[key]():
                    message.append((key, block))
                    if (size := size + len(block)) >= _MESSAGE_BYTES:
                        progress.step(0, f"Sending the model and the inputs to {worker.name}: {format_size(sent)}")
                        self.call(worker, "receive", sender, message)
                        message, size, sent = [], 0, sent + size
                message.append((key, None))
            if message:
                self.call(worker, "receive", sender, message)
            worker.has.update(unknown)

    def submit(self, worker: WorkerInfo, name: str, *data: bytes) -> tuple[Any, "concurrent.futures.Future[bytes]"]:
        """Starts a task. Returns Dask's future, which keeps it alive, and a plain future that can be polled safely."""
        with self._scheduler_errors(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # A graph differs from one candidate to the next.
            task = self.client.submit(self._call, "run", name, *data, key=name, workers=[worker.address])
            fetching = self.client.gather(task, asynchronous=True)
            return task, asyncio.run_coroutine_threadsafe(fetching, self.client.loop.asyncio_loop)
