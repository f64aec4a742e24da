"""The fp32 outputs, computed once for a model, its inputs and a device."""

import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..model.model import Model
from ..scratch import Scratch

_MEMORY_BYTES = 1 << 28  # Past this, outputs wait on disk, so memory does not grow with the number of samples.
_KEPT = 4  # References for each model: inputs and a holdout, on a GPU and emulated.
_CACHE: weakref.WeakKeyDictionary[Model, dict[tuple[str, ...], "Reference"]] = weakref.WeakKeyDictionary()


class Reference:
    def __init__(self, runs: Iterable[list[Any]]) -> None:
        self._folder: Scratch | None = None
        self._bytes = 0
        self._runs = [[self._keep(value) for value in outputs] for outputs in runs]

    def _keep(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiub":
            return value
        self._bytes += value.nbytes
        if self._bytes <= _MEMORY_BYTES or not value.size:
            return value.copy()  # The runtime's array would keep its whole arena alive.
        self._folder = self._folder or Scratch()
        file = self._folder.path / f"{self._bytes}.npy"
        np.save(file, value)
        return file

    def __getitem__(self, index: int) -> list[Any]:
        return [np.load(value) if isinstance(value, Path) else value for value in self._runs[index]]


def cached_reference(model: Model, key: tuple[str, ...], compute: Callable[[], Iterable[list[Any]]]) -> Reference:
    known = _CACHE.setdefault(model, {})
    known[key] = known.pop(key) if key in known else Reference(compute())
    for old in list(known)[:-_KEPT]:
        del known[old]
    return known[key]
