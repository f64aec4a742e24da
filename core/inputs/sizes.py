"""Finds lengths for the dynamic axes of synthetic inputs at which the model runs.

A model seldom says that its audio needs 400 samples, or its mel spectrogram 80 by 3,000. So the typical lengths are
tried, and while a node fails, an axis is changed: to a number in the runtime's message, or to a common length. A
change stays if the run then gets further.
"""

import contextlib
import math
import re
import time
import weakref
from collections.abc import Iterator

from ..data.decoding import RunModel
from ..emulate.candidate import Candidate
from ..errors import DeviceError, InputError
from ..model.model import Model, graph_of
from ..runtime.runner import RunFailed
from .synthetic import Axis, SampleGenerator

_COMMON_LENGTHS = (128, 256, 512, 1024, 384, 32, 16, 8, 1, 3000)
_WAVEFORM = 16_000  # One second of audio. Tried only if an input has a single long axis: attention is quadratic.
_MOST_ELEMENTS, _SECONDS = 1 << 23, 60
_NUMBER = re.compile(r"(?<![\w.:])\d{1,4}(?!\w)|(?<=: )\d{1,4}\b")
Lengths = dict[Axis, int]
_found: weakref.WeakKeyDictionary[Model, dict[tuple[str, str], Lengths]] = weakref.WeakKeyDictionary()


def accepted_generator(model: Model, shapes: str, ranges: str) -> SampleGenerator:
    """A generator with lengths at which the model runs. If none are found, the typical ones are kept."""
    typical = SampleGenerator(model, shapes, ranges)
    if all(length <= 1 for length in typical.free.values()):
        return typical
    known = _found.setdefault(model, {})
    if (shapes, ranges) not in known:
        known[shapes, ranges] = {}
        with contextlib.suppress(DeviceError), Candidate.of_model(model).running() as run:
            known[shapes, ranges] = _search(model, shapes, ranges, run)
    return SampleGenerator(model, shapes, ranges, known[shapes, ranges])


def _search(model: Model, shapes: str, ranges: str, run: RunModel) -> Lengths:
    graph, end = graph_of(model), time.monotonic() + _SECONDS

    def attempt(generator: SampleGenerator) -> tuple[float, str]:
        """The index of the node that fails, which is infinite if none does, and the runtime's message."""
        try:
            run(generator.sample())
        except RunFailed as error:
            names = re.findall(r"Name:'(.*?)' Status", error.detail)
            return max((graph.index_of.get(name, -1) for name in names), default=-1), error.detail
        return math.inf, ""

    generator = SampleGenerator(model, shapes, ranges)
    reached, message = attempt(generator)
    while reached < math.inf:
        for lengths in _changes(generator, message):
            if time.monotonic() > end:
                return {}
            with contextlib.suppress(InputError):  # The sample would be too large.
                changed = SampleGenerator(model, shapes, ranges, lengths)
                is_small = max(map(math.prod, changed.shapes.values())) <= _MOST_ELEMENTS
                if is_small and (tried := attempt(changed))[0] > reached:
                    generator, (reached, message) = changed, tried
                    break
        else:
            return {}
    return generator.free


def _changes(generator: SampleGenerator, message: str) -> Iterator[Lengths]:
    """Yields lengths to try: for axes of equal length together, such as height and width, and then for each."""
    free = generator.free
    axes = [axis for axis, length in free.items() if length > 1]
    together = [tuple(other for other in axes if free[other] == free[axis]) for axis in axes]
    groups = dict.fromkeys([*together, *((axis,) for axis in axes)])
    said = list(map(int, _NUMBER.findall(message.rpartition("Message:")[2])))
    strided = [number * stride for number in said for stride in (2, 4) if number * stride <= max(_COMMON_LENGTHS)]
    is_waveform = any(
        "float" in port.dtype and math.prod(shape := generator.shapes[port.name]) == max(shape, default=0) > 1
        for port in generator.ports
    )
    lengths = dict.fromkeys([*[_WAVEFORM] * is_waveform, *said, *strided, *_COMMON_LENGTHS])
    # Lengths up to 4 go last: a stride can shrink them to 1, which broadcasts and so hides a mismatch.
    for length in sorted(lengths, key=lambda length: length <= 4):
        for group in groups if length else ():
            if length != free[group[0]]:
                yield free | dict.fromkeys(group, length)
