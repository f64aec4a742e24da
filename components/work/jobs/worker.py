"""The server's one worker process, and sending a bench's job to it."""

import atexit
import functools
from collections.abc import Callable
from typing import Any

import core

from ..bench import Bench
from ..bench.queue import Outcome
from ..files.access import confined, require_in_root
from . import placing, resources


@functools.cache
def get() -> core.Worker:
    started = core.Worker()
    atexit.register(started.close)
    return started


@functools.cache
def device_search() -> core.Task:
    """Runs once in a server's life. `device_search.cache_clear()` looks again."""
    return get().submit(core.Job(kind="devices", **resources.current().options))


def job(bench: Bench, kind: Any, **fields: Any) -> core.Job:
    """On the bench's model, plan, inputs and settings, unless `fields` gives others."""
    work, model = bench.work, bench.model
    require_in_root(str(model.path), work.inputs.labels, work.inputs.processor)
    own: dict[str, Any] = {"device": work.device, "max_error": work.bounds, "plan": bench.plan.to_json()}
    own |= {"inputs": confined(work.inputs), "weights_hash": model.weights_hash, **resources.current().options}
    return core.Job(kind=kind, model=str(model.path), **own | fields)


def start(
    bench: Bench,
    kind: str,
    keep: Callable[[Any, core.Plan, str], Outcome | None],
    place: placing.Place | None = None,
    **fields: Any,
) -> core.Task:
    """`keep(result, plan, inputs key)` stores the result, and may say how it went. `place` replaces the set device."""
    if (timing := bench.jobs.timing) and kind != "convert":
        timing.cancel()
    with bench.lock:
        plan, inputs, place = bench.plan, bench.inputs.key, place or placing.as_set(bench)
        sent = job(bench, "check" if kind in ("compare", "profile") else kind, device=place.device, **fields)
        return bench.jobs.start(
            kind, lambda: get().submit(sent), lambda result: keep(result, plan, inputs), place.explain
        )
