"""The figures of a folder, from those of its components."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import core

_COUNTS = ("heavy_low", "heavy", "nodes_low", "nodes", "casts", "size_bytes", "source_bytes")
_ESTIMATES = ("kernels", "unfused_kernels", "traffic_bytes", "unfused_traffic_bytes")


def summary(parts: Sequence[core.Summary], folder: core.Folder | None) -> core.Summary:
    """Counts add up, and sizes include the folder's other files.

    Shares are weighted by the components' sizes, since how often each one runs is not known.
    """
    if folder is None:
        return parts[0]
    counts = {name: sum(getattr(part, name) for part in parts) for name in _COUNTS}
    shares = {
        name: sum(getattr(part, name) * part.source_bytes for part in parts) / counts["source_bytes"]
        for name in ("compute_low", "cost")
    }
    copied = max(folder.size_bytes - counts["source_bytes"], 0)
    sizes = {"size_bytes": counts["size_bytes"] + copied, "source_bytes": folder.size_bytes}
    integers = sum((Counter(part.integers) for part in parts), Counter[str]())
    return core.Summary.model_validate(counts | shares | sizes | {"integers": integers})


def fusions(parts: Sequence[core.Fusions]) -> core.Fusions:
    """The estimates are for one pass of each component."""
    if len(parts) == 1:
        return parts[0]
    estimated = [part for part in parts if part.kernels is not None]
    sums: dict[str, Any] = {name: sum(getattr(part, name) for part in estimated) for name in _ESTIMATES if estimated}
    releases = (part.needs_onnxruntime for part in parts if part.needs_onnxruntime)
    newest = max(releases, key=lambda release: tuple(map(int, release.split("."))), default=None)
    return core.Fusions(made=tuple(one for part in parts for one in part.made), needs_onnxruntime=newest, **sums)
