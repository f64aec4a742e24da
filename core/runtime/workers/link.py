"""The connection to a Dask scheduler: who its workers are, and how to call `remote.py` on them."""

import asyncio
import concurrent.futures
import contextlib
import math
import secrets
import sys
import time
import warnings
from collections import Counter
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


def _entries(module: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The entry points for a task and for `Client.run`.

    Nested functions are pickled by value, so only the worker imports Halfwise, and the scheduler need not have it.
    """

    def call(name: str, *arguments: Any) -> Any:
        import importlib

        return getattr(importlib.import_module(module), name)(*arguments)

    async def call_beside(name: str, *arguments: Any) -> Any:
        import asyncio

        return await asyncio.to_thread(call, name, *arguments)  # The worker's heartbeat must go on.

    return call, call_beside


@dataclass(eq=False)
class Member:
    """One worker process."""

    address: str
    name: str
    host: str
    memory_limit: int | None = None  # Dask's, in bytes.
    is_stalled: bool = False  # It runs nothing, and Dask starts no task there while it is this near its limit.
    problem: str = ""  # Why it cannot be used.
    lost_at: float = -math.inf  # When it last failed to answer. The scheduler may list it for much longer.
    has: set[str] = field(default_factory=set)  # The keys of what it has received.
    answers: dict[object, Any] = field(default_factory=dict)


class Lost(Exception):
    """A worker went away."""


class Link:
    def __init__(self, client: Any, module: str = INSTALLED) -> None:
        """`module` is the name that `remote.py` has on the workers."""
        self.client, self.members = client, dict[str, Member]()
        self.address = getattr(client.scheduler, "address", "")
        self._call, self._call_beside = _entries(module)

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except (HalfwiseError, Lost):
            raise
        except Exception as error:
            raise DeviceError(
                f"The scheduler at {self.address} no longer answers ({type(error).__name__}). Finished evaluations are "
                "kept, so run this again once it is back."
            ) from None

    def refresh(self) -> list[Member]:
        """The workers that are there now. New ones are checked."""
        with self._talking():
            found = self.client.sync(self.client.scheduler.identity, n_workers=-1, callback_timeout=60)["workers"]
            self.members = {address: member for address, member in self.members.items() if address in found}
            if new := found.keys() - self.members.keys():
                reported = self.client.get_versions()
                for address in sorted(new & reported["workers"].keys()):
                    about = found[address]
                    member = Member(address, str(about["name"]), about["host"], about["memory_limit"] or None)
                    with contextlib.suppress(Lost):
                        member.problem = self._problem(member, reported)
                        self.members[address] = member
            for address, member in self.members.items():
                tasks = found[address]["metrics"].get("task_counts", {})
                member.is_stalled = found[address]["status"] == "paused" and not tasks.get("executing")
        return list(self.members.values())

    def sharers(self, member: Member) -> int:
        return Counter(other.host for other in self.members.values())[member.host] or 1

    def _problem(self, member: Member, reported: Mapping[str, Any]) -> str:
        ours = "{}.{}".format(*sys.version_info)
        for who, packages in (("The scheduler", reported["scheduler"]), ("It", reported["workers"][member.address])):
            if (theirs := ".".join(packages["packages"]["python"].split(".")[:2])) != ours:
                return f"{who} has Python {theirs}, and this machine {ours}. Install the same on both."
        try:
            versions = self.call(member, "versions")
        except DeviceError as error:
            return f"It cannot import this Halfwise. Install the same there, with its cluster extra. {error}"
        for package, version in software().items():
            if versions.get(package) != version:
                return (
                    f"It has {package} {versions.get(package)}, and this machine {version}. Install the same on both."
                )
        return ""

    def call(self, member: Member, name: str, *arguments: Any) -> Any:
        """Calls a function of `remote.py` on the worker now, even while that is running a task."""
        with self._talking():
            replies = self.client.run(self._call_beside, name, *arguments, workers=[member.address], on_error="return")
        reply = replies.get(member.address)
        is_disk_error = isinstance(reply, OSError) and reply.errno and not isinstance(reply, ConnectionError)
        if isinstance(reply, OSError | TimeoutError) and not is_disk_error:
            member.lost_at = time.monotonic()
            raise Lost
        if isinstance(reply, Exception):
            raise DeviceError(f"Worker {member.name} reports {type(reply).__name__}: {reply}.")
        return reply

    def supply(self, member: Member, needs: Mapping[str, Content], progress: Progress) -> None:
        """Sends what the worker lacks."""
        if unknown := [key for key in needs if key not in member.has]:
            sender, message, size, sent = secrets.token_hex(8), list[tuple[str, bytes | None]](), 0, 0
            for key in self.call(member, "lacking", unknown):
                for block in needs[key]():
                    message.append((key, block))
                    if (size := size + len(block)) >= _MESSAGE_BYTES:
                        progress.step(0, f"Sending the model and the inputs to {member.name}: {format_size(sent)}")
                        self.call(member, "receive", sender, message)
                        message, size, sent = [], 0, sent + size
                message.append((key, None))
            if message:
                self.call(member, "receive", sender, message)
            member.has.update(unknown)

    def submit(self, member: Member, name: str, *data: bytes) -> tuple[Any, "concurrent.futures.Future[bytes]"]:
        """Starts a task. Returns Dask's future, which keeps it alive, and a plain future that can be polled safely."""
        with self._talking(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # A graph differs from one candidate to the next.
            task = self.client.submit(self._call, "run", name, *data, key=name, workers=[member.address])
            fetching = self.client.gather(task, asynchronous=True)
            return task, asyncio.run_coroutine_threadsafe(fetching, self.client.loop.asyncio_loop)
