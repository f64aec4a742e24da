"""The server's one worker process, and sending a bench's job to it."""

import atexit
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import core

from ..bench import Bench
from ..bench.queue import Outcome
from ..files.access import confined, require_folder_in_root, require_in_root
from . import placing, resources

_OF_THE_WHOLE = ("ranges", "check", "mend", "convert")  # In a folder, every other job is about one component.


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
    """On the bench's model or folder, its plan, inputs and settings, unless `fields` gives others."""
    work, model, folder = bench.work, bench.model, bench.folder
    require_in_root(work.inputs.labels, work.inputs.processor)
    if folder:
        require_folder_in_root(folder.path, folder.files)
    else:
        require_in_root(str(model.path))
    own: dict[str, Any] = {"device": work.device, **resources.current().options}
    if folder and kind in _OF_THE_WHOLE:
        own |= {"kind": f"folder_{kind}", "model": str(folder.path), "plan": bench.whole.to_json()}
        own |= {"inputs": confined(work.inputs), "max_error": work.bounds, "weights_hash": folder.weights_hash}
    else:
        own |= {"kind": kind, "model": str(model.path), "plan": bench.plan.to_json()}
        own |= {"inputs": confined(bench.component.inputs), "max_error": bench.component.bounds}
        own["weights_hash"] = model.weights_hash
    return core.Job(**own | fields)


def start(
    bench: Bench,
    kind: str,
    keep: Callable[[Any, Any, str], Outcome | None],
    place: placing.Place | None = None,
    **fields: Any,
) -> core.Task:
    """`keep(result, plan, inputs key)` stores the result, and may say how it went. `place` replaces the set device.

    That plan is the folder's, if the job is about all of it.
    """
    # An export waits for the timing only where the CPU is the target. Any other timing in the background is no GPU's.
    if (timing := bench.jobs.timing) and (kind != "convert" or bench.plan.computes_low):
        timing.cancel()

    def finish(result: Any) -> Outcome:
        return replace(keep(result, plan, inputs) or Outcome(kind, "good"), component=bench.name)

    with bench.lock:
        called, place = "check" if kind in ("compare", "profile") else kind, place or placing.as_set(bench)
        plan, inputs = bench.whole if called in _OF_THE_WHOLE else bench.plan, bench.inputs.key
        sent = job(bench, called, device=place.device, **fields)
        return bench.jobs.start(kind, lambda: get().submit(sent), finish, place.explain)
