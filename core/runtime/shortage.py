"""Adds to an out-of-memory error only the advice that applies to this model and sample."""

import contextlib
from collections.abc import Callable, Iterator

from ..data.fit import Sample
from ..data.roles import batch_size
from ..diagnostics import Diagnostic, Option
from ..errors import DeviceError
from ..model.model import Model, graph_of
from ..text import format_size
from .devices.backend import Backend
from .limits import limits
from .runner import OutOfMemory

_NOTABLE_BYTES = 1 << 26  # Weights smaller than this are not the cause of running out of memory.


class TooLarge(DeviceError):
    """The model is over the memory limit, and only emulation can run it a segment at a time."""


def require_room(model: Model, backend: Backend) -> None:
    """Raises `TooLarge` if the CPU provider lacks room: it needs twice the weights' size, as it prepacks them."""
    size, limit = graph_of(model).weights.size, limits().memory
    if not backend.computes_low and 2 * size > limit:
        need = f"which needs about {format_size(2 * size)}, and the memory limit is {format_size(limit)}"
        raise TooLarge(f"the CPU provider would have to load the whole model, {need}. Raise that limit.")


@contextlib.contextmanager
def remedies(model: Model, backend: Backend | None, sample: Callable[[], Sample]) -> Iterator[None]:
    """Rewords an `OutOfMemory`. Without a `backend` the model is emulated. `sample` gives the one that was running."""
    try:
        yield
    except OutOfMemory as error:
        size, steps = graph_of(model).weights.size, []
        if size > _NOTABLE_BYTES and backend:
            steps.append("use {cpu}, which emulates a segment at a time, where {label} must hold all {size} of weights")
        elif size > _NOTABLE_BYTES:
            steps.append("give a {memory} below {limit}, so that fewer weights are held at once")
        steps += _smaller_inputs(model, sample()) if not error.doing.startswith("load") else []
        steps.append("free the device, or use a larger one" if backend else "free some, or use a machine with more")
        remedy = "; or ".join(steps)
        error.args = (
            Diagnostic(
                "out_of_memory",
                "Out of memory while trying to {doing}.",
                f"{remedy[0].upper()}{remedy[1:]}.",
                doing=error.doing,
                cpu=Option("device", "cpu"),
                memory=Option("memory"),
                label=backend.label if backend else "",
                size=format_size(size),
                limit=format_size(limits().memory),
            ),
        )
        raise


def _smaller_inputs(model: Model, sample: Sample) -> list[str]:
    """Advice to shrink the inputs, only for dynamic axes that are longer than 1."""
    open_axes = {
        axis
        for port in model.inputs
        if port.name in sample
        for axis, length in enumerate(getattr(sample[port.name], "shape", ()))
        if length > 1 and not (port.shape and isinstance(port.shape[axis], int))
    }
    batch = batch_size(model, sample)
    steps = [f"use a smaller batch than {batch:,}"] * (0 in open_axes and batch > 1)
    return steps + ["use shorter inputs"] * bool(open_axes - {0} if batch > 1 else open_axes)
