"""What the workbench keeps on disk, and deleting it."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import core

from . import opening
from .files.sources import hub_folder, uploads_folder
from .saved.records import SavedRun, SavedWork
from .saved.store import Store, recent

_CACHES = {
    "evaluations": "Finished evaluations, from which a search resumes",
    "tensorrt": "TensorRT's engines",
    "received": "Models and inputs that this machine got as a worker",
}


@dataclass(frozen=True)
class Stored:
    kind: Literal["work", "upload", "download", "cache"]
    title: str
    folder: Path
    size: int
    used_by: tuple[SavedWork, ...] = ()  # The saved work that it is, or that names a file in it.


def _files(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names)]


def _size(folder: Path) -> int:
    return sum(file.lstat().st_size for file in _files(folder) if os.path.lexists(file))


def of_work(store: Store, work: SavedWork) -> Stored:
    return Stored("work", work.label, store.folder, _size(store.folder), (work,))


def listed() -> list[Stored]:
    """The largest first."""
    saved = recent()

    def stored(kind: Literal["upload", "download", "cache"], title: str, folder: Path) -> Stored:
        return Stored(kind, title, folder, _size(folder), tuple(work for _, work in saved if work.uses(folder)))

    found = [of_work(store, work) for store, work in saved]
    for folder in uploads_folder().glob("*/"):
        first, *others = sorted(_files(folder), key=lambda file: file.suffix != ".onnx") or [folder]
        found.append(stored("upload", first.name + f" and {len(others):,} more" * bool(others), folder))
    found += [stored("download", f"{folder.parent.name}/{folder.name}", folder) for folder in hub_folder().glob("*/*/")]
    caches = (stored("cache", title, core.cache_folder() / name) for name, title in _CACHES.items())
    return sorted([*found, *(cache for cache in caches if cache.size)], key=lambda item: -item.size)


def delete(item: Stored) -> None:
    for bench in opening.benches():
        if bench.jobs.busy and (bench.store.folder == item.folder or bench.work.uses(item.folder)):
            raise core.InputError(f"{bench.work.label} is running on it. Wait for that, or cancel it.")
    if item.kind == "work":
        opening.close(item.folder)
    if item.folder.exists():
        shutil.rmtree(item.folder)


def _standing(runs: list[SavedRun]) -> set[int]:
    """The last run on each device, for the plan that ran last and for the one that ran last on a device.

    Work that is not open has no plan to go by, and without these an emulated run would become its verdict.
    """
    measured = [run for run in runs if not run.comparison.emulated]
    subjects = {(run.digest, run.inputs) for run in (*runs[-1:], *measured[-1:])}
    last = {(run.digest, run.inputs, run.comparison.device): run.number for run in measured}
    return {number for key, number in last.items() if key[:2] in subjects}


def delete_old_runs(item: Stored) -> int:
    """All but the latest, the current plan's, and those on a device that may still stand. Returns how many went."""
    store, (work,) = Store(item.folder.name), item.used_by
    bench = opening.opened(store)
    with bench.document.changing() if bench else store.lock:
        if bench:
            bench.runs.refresh()
        current = bench and bench.runs.current()
        runs = {number: store.read_run(number) for number in store.run_numbers()}
        kept = {*_standing([run for run in runs.values() if run]), current and current.number}
        old = [number for number in list(runs)[:-1] if number not in kept]
        choices = [bench.work.choice, *bench.editor.past, *bench.editor.future] if bench else [work.choice]
        needed = {name for choice in choices for part in choice.parts for name in (part.locked, part.basis)}
        needed |= {run.plan for number, run in runs.items() if run and number not in old}
        for number in old:
            store.delete_run(number, with_plan=run.plan if (run := runs[number]) and run.plan not in needed else None)
        if bench:
            bench.runs.refresh()
    return len(old)
