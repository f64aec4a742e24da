"""The fp32 outputs, computed once for a model, its inputs and a device."""

import functools
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..data.inputs import digest_of
from ..model.model import Model
from ..runtime.devices.backend import Backend
from ..runtime.limits import limits
from ..system.scratch import Scratch, writing_scratch
from ..targets import CUDA, Target
from .segments.caches import SHARE

_MEMORY_BYTES = 1 << 28  # Past this, outputs are stored on disk, so memory does not grow with the samples.
_KEPT = 6  # References kept per model: for the inputs, the holdout and the built-in ones, on a GPU and emulated.
_caches: weakref.WeakKeyDictionary[Model, Callable[[str, str], "Reference"]] = weakref.WeakKeyDictionary()


class ArrayStore:
    """Keeps arrays that would be slow to make again: the first in memory, and the rest on disk."""

    def __init__(self, memory_bytes: int = _MEMORY_BYTES) -> None:
        self._folder: Scratch | None = None
        self._bytes, self._room = 0, min(memory_bytes, limits().memory * SHARE / 2)
        self._files: dict[bytes, Path] = {}  # By content. A decoder's steps share most of their arrays.

    def keep(self, value: Any) -> Any:
        """Stores `value`, and returns a handle for `fetch`."""
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
            return value
        self._bytes += value.nbytes
        if self._bytes <= self._room or not value.size:
            return value.copy()  # The runtime's array would keep its whole arena alive.
        self._folder = self._folder or Scratch()
        if (key := digest_of({"": value})) not in self._files:
            self._files[key] = self._folder.path / f"{self._bytes}.npy"
            with writing_scratch():
                np.save(self._files[key], value)
        return self._files[key]

    def fetch(self, kept: Any) -> Any:
        return np.load(kept) if isinstance(kept, Path) else kept

    def keep_sample(self, sample: dict[str, np.ndarray]) -> Callable[[], dict[str, np.ndarray]]:
        """Returns a function that gives a fresh copy."""
        kept = {name: self.keep(values) for name, values in sample.items()}
        return lambda: {name: self.fetch(values).copy() for name, values in kept.items()}


class Reference:
    """The fp32 outputs, indexed by the sample's number."""

    def __init__(self) -> None:
        self._store = ArrayStore()
        self._runs: dict[int, dict[str, Any]] = {}
        self.decoded: dict[object, list[Any]] = {}  # The texts that fp32 generates, by the generation settings.

    def add(self, runs: Iterable[tuple[int, dict[str, Any]]]) -> None:
        """Stores all of `runs`, or none if one of them raises."""
        keep = self._store.keep
        self._runs |= {at: {name: keep(value) for name, value in outputs.items()} for at, outputs in runs}

    def __contains__(self, number: int) -> bool:
        return number in self._runs

    def __getitem__(self, number: int) -> dict[str, Any]:
        return {name: self._store.fetch(kept) for name, kept in self._runs[number].items()}


def cached_reference(model: Model, inputs_digest: str, backend: Backend | None, target: Target = CUDA) -> Reference:
    """Without a `backend`, the outputs are those of emulating `target`."""
    if model not in _caches:
        _caches[model] = functools.lru_cache(_KEPT)(lambda *_: Reference())
    return _caches[model](inputs_digest, repr(backend or target.name))
