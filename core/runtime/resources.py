"""Where measurements run, and how much memory they may take."""

import contextlib
import re
from typing import Any

import pydantic

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from .limits import LIMITS, Limits
from .workers import POOL, Pool

_LEAST_MEMORY, _MOST_JOBS = 1_000_000, 256


class Resources:
    """Sets the workers and the memory limit inside its `with` block, on this thread. Results do not depend on them.

    `jobs` is the number of workers to start on this machine. `cluster` is the address of a Dask scheduler, or a
    `distributed.Client`, which stays open. `memory` is in bytes, or text such as "8GB": local workers share it, and on
    a cluster it is each worker's. By default it is half of what is free.
    """

    def __init__(self, *, jobs: int = 1, cluster: Any = None, memory: int | str | None = None) -> None:
        if not 1 <= jobs <= _MOST_JOBS:
            raise InputError(f"{jobs} is no number of workers. Give 1 to {_MOST_JOBS}.")
        cluster = cluster.strip() or None if isinstance(cluster, str) else cluster
        if not isinstance(cluster, str | None) and (not hasattr(cluster, "submit") or cluster.asynchronous):
            raise InputError(
                "`cluster` must be a scheduler's address, or a distributed.Client that is not asynchronous."
            )
        if jobs > 1 and cluster is not None:
            cause = "{jobs} starts workers on this machine, and {cluster} uses a scheduler's."
            options = {name: Option(name) for name in ("jobs", "cluster")}
            raise InputError(Diagnostic("jobs_and_cluster", cause, "Give one of them.", **options))
        self.jobs, self.cluster, self.memory = jobs, cluster, None if memory in (None, "") else _bytes(memory)
        self._open = contextlib.ExitStack()

    def _pool(self) -> Pool:
        if self.cluster is not None:
            from .workers.spread import Cluster

            return Cluster(self.cluster)
        if self.jobs > 1:
            from .workers.local import LocalWorkers

            return LocalWorkers(self.jobs)
        return Pool()

    def __enter__(self) -> "Resources":
        processes = self.jobs + (self.jobs > 1)  # The calling process runs models too.
        pool = self._open.enter_context(contextlib.closing(self._pool()))
        self._open.callback(POOL.reset, POOL.set(pool))
        limits = Limits(self.memory and self.memory // processes, memory_sharers=processes)
        self._open.callback(LIMITS.reset, LIMITS.set(limits))
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()


def _bytes(memory: int | str | None) -> int:
    text = str(memory).strip()
    with_unit = f"{text}B" if text[-1:].lower() in tuple("kmgt") else text
    with contextlib.suppress(pydantic.ValidationError):
        size = pydantic.TypeAdapter(pydantic.ByteSize).validate_python(with_unit)
        if size >= _LEAST_MEMORY and re.fullmatch(r"[\d.]+ *[A-Za-z]*", text):  # pydantic skips what follows a size.
            return int(size)
    raise InputError(f"'{text}' is not an amount of memory. Give at least 1MB, with its unit, such as 8GB or 1.5GiB.")
