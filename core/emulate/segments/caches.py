"""What stays in memory from one candidate to the next: weights, segments, and the values that cross cuts."""

import contextlib
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from cachetools import LRUCache
from onnx import TensorProto

from ...model import recipes, wire
from ...model.weights import Weights
from ...runtime import binding
from ...runtime.limits import Limits, limits
from .segment import Segment

# Shares of the memory limit. A `SHARE` each goes to one segment's weights, to those that sessions hold, to the
# cached values and to the running samples. `_WEIGHTS_SHARE` goes to the cached weights.
SHARE, _WEIGHTS_SHARE = 1 / 8, 0.4
_MOST_VALUE_BYTES = 1 << 28
_MOST_THREADS, _MOST_SEGMENTS = 768, 192  # Each segment's session has threads of its own.

_lock = threading.RLock()
_caches: weakref.WeakKeyDictionary[Weights, "ModelCaches"] = weakref.WeakKeyDictionary()
Values = dict[str, np.ndarray]


def size_of(values: Mapping[str, Any]) -> int:
    return sum(getattr(array, "nbytes", 0) for array in values.values())


class ModelCaches:
    """The caches of one model, which live as long as it does."""

    def __init__(self, limits: Limits, model_bytes: int) -> None:
        self.limits, self.weight_bytes = limits, 0
        self.value_room = min(int(limits.memory * SHARE), _MOST_VALUE_BYTES)
        self._weights: dict[Hashable, tuple[Any, int]] = {}  # Each with its size in bytes.
        self._replaced: set[Hashable] = set()  # Weights whose source form once made way for another form.
        self._segments: LRUCache[Hashable, Segment] = LRUCache(min(_MOST_THREADS // limits.threads, _MOST_SEGMENTS))
        self._values: LRUCache[Hashable, Values] = LRUCache(self.value_room, lambda values: size_of(values) + 1024)
        self._holding: OrderedDict[Segment, int] = (
            OrderedDict()
        )  # Segments whose sessions hold weights, with the bytes.
        self._holding_room = min(limits.memory * SHARE, model_bytes)

    def segment(self, key: Hashable) -> Segment | None:
        with _lock:
            return self._segments.get(key)

    def keep_segment(self, key: Hashable, segment: Segment) -> None:
        with _lock:
            self._segments[key] = segment

    def keep_open(self, segment: Segment, held_bytes: int) -> None:
        """Closes the sessions that ran least recently, until the weights that the rest hold fit their share."""
        if held_bytes:
            with _lock:
                self._holding[segment] = held_bytes
                self._holding.move_to_end(segment)
                while len(self._holding) > 1 and sum(self._holding.values()) > self._holding_room:
                    self._holding.popitem(last=False)[0].close()

    def values(self, key: Hashable) -> Values | None:
        with _lock:
            return self._values.get(key)

    def keep_values(self, key: Hashable, values: Values) -> None:
        with _lock, contextlib.suppress(ValueError):  # Raised if the values are larger than the whole cache.
            self._values[key] = values

    def has_room_for(self, size: int) -> bool:
        return size <= self.limits.memory * _WEIGHTS_SHARE

    def weight(self, weights: Weights, tensor: TensorProto, is_widened: bool = False) -> Any:
        """The weight as an `OrtValue`. Weights are cached until the cache is full, and the rest are read on each use.

        Every run reads the weights in the same order, so dropping the oldest would drop each just before its next use.
        A single check runs fp32 and then the mixed model, and never needs both forms of a weight. So the first
        converted form replaces the source's, and both are kept only if that is read again, as in a search.
        """
        if is_widened:
            tensor = weights.store(TensorProto(), recipes.Cast(weights.recipe(tensor), TensorProto.FLOAT))
        number = wire.key_of(tensor)
        key = number, wire.recipe_of(tensor), tensor.data_type
        if (known := self._weights.get(key)) and known[0].shape() == list(tensor.dims):
            return known[0]
        with _lock:
            self.weight_bytes -= self._weights.pop(key, (None, 0))[1]  # It has been split into other blocks.
            if (source := (number, "", TensorProto.FLOAT)) != key and number not in self._replaced:
                self._replaced.add(number)
                self.weight_bytes -= self._weights.pop(source, (None, 0))[1]
        data = weights.raw(tensor)
        value = binding.weight_value(data, tensor)
        with _lock:
            if self._make_room(data.size):
                self._weights[key], self.weight_bytes = (value, data.size), self.weight_bytes + data.size
        return value

    def _make_room(self, size: int) -> bool:
        for other in list(_caches.values()):
            if other is not self and not self.has_room_for(size + sum(one.weight_bytes for one in _caches.values())):
                other._weights, other.weight_bytes = {}, 0
        return self.has_room_for(size + self.weight_bytes)


def caches_for(weights: Weights) -> ModelCaches:
    """This model's caches. Other models' segments and values are evicted, to keep the total within the limit."""
    with _lock:
        if weights not in _caches or _caches[weights].limits != limits():
            _caches[weights] = ModelCaches(limits(), weights.size)
        for other in _caches.values():
            if other is not _caches[weights]:
                other._segments.clear()
                other._holding.clear()
                other._values.clear()
        return _caches[weights]
