"""How much memory and how many threads the current work may use."""

import contextlib
import functools
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import psutil

_MOST_THREADS = 16  # Unoptimised inference gains little from more.
_IDLE_BYTES = 300_000_000  # Python, Dask and onnxruntime in a worker that holds no model.
_CGROUP = Path("/sys/fs/cgroup")
_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # Versions 2 and 1.


class Limits(NamedTuple):
    given_memory: int | None = None  # In bytes.
    # The runtime sums in an order that depends on its number of threads. So workers take this number from the process
    # that sends them work, and the figures are the same wherever they were computed.
    given_threads: int | None = None
    memory_sharers: int = 1  # Processes on this machine, which share its free memory.
    process_limit: int | None = None  # The size at which Dask kills this worker. It pauses the worker at 80% of that.

    @property
    def memory(self) -> int:
        wanted = self.given_memory or _free_memory() // 2 // self.memory_sharers
        if not self.process_limit:
            return wanted
        return min(wanted, max((self.process_limit - _IDLE_BYTES) // 2, 1))  # The other half is for activations.

    @property
    def threads(self) -> int:
        return self.given_threads or _cores()


LIMITS: ContextVar[Limits] = ContextVar("limits", default=Limits())  # noqa: B039


def limits() -> Limits:
    return LIMITS.get()


def usable_processors() -> list[int]:
    """The logical processors that this process may run on. Empty if the system does not say."""
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, "cpu_affinity") else []


@functools.cache
def _cores() -> int:
    return min(
        psutil.cpu_count(logical=False) or _MOST_THREADS, len(usable_processors()) or _MOST_THREADS, _MOST_THREADS
    )


@functools.cache
def _free_memory() -> int:
    """The free memory at the first call, before Halfwise caches anything. A container's limit caps it."""
    free = psutil.virtual_memory().available
    for name in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int((_CGROUP / name).read_text()))
    return free
