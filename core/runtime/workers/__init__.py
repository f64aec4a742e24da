"""Where measurements run: in this process, or on the workers of `spread.py`."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from ...errors import HalfwiseError
from ...progress import Progress
from ..devices.backend import Backend

# A generator function that pickles by name. It takes a call's arguments, and then its progress.
WorkFunction = Callable[..., Iterator[Any]]


class Call(NamedTuple):
    arguments: tuple[Any, ...]
    progress: Progress


class Done(NamedTuple):
    """One value that a call yielded."""

    value: Any
    worker: str = ""  # Empty for this process.


Stream = Generator[Done, None, None]


class Pool:
    """The default pool, which runs everything in this process."""

    sends_work = False
    one_gpu_each = False  # Whether each worker was given one of this machine's GPUs.

    def size(self, backend: Backend | None = None) -> int:
        """How many calls can run at once on `backend`."""
        return 1

    def stream(self, work: WorkFunction, calls: Iterable[Call | Done], backend: Backend | None = None) -> Stream:
        """Runs the calls, and yields their values in order. An item that is already `Done` is yielded in its place."""
        for call in calls:
            if isinstance(call, Done):
                yield call
            else:
                yield from map(Done, work(*call.arguments, call.progress))

    def ask_all(self, function: Callable[..., Any], *arguments: Any) -> list[Done]:
        """Calls `function` on every worker. Gives each one's result, or the `HalfwiseError` that it raised."""
        try:
            return [Done(function(*arguments))]
        except HalfwiseError as error:
            return [Done(error)]

    def ask(self, function: Callable[[Backend], Any], backend: Backend) -> Any:
        """Calls `function` on one worker that has `backend`."""
        return function(backend)

    def close(self) -> None:
        """Ends the workers and the connection that it made."""


POOL: ContextVar[Pool] = ContextVar("pool", default=Pool())  # noqa: B039


def pool() -> Pool:
    return POOL.get()
