"""Keeps an export from overwriting a file that any work needs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import core

from . import opening
from .bench import Bench
from .files.access import confined
from .saved.records import SavedWork
from .saved.store import recent


def check_export(bench: Bench, path: Path, plan_path: Path, *, replace: bool) -> None:
    """The command line's check of paths, made for this work and for every other."""

    def check(work: SavedWork) -> None:
        for reads in (filter(os.path.exists, _files_of(work)), *_samples_in(path.parent, work)):
            core.check_outputs(bench.model, path, [plan_path], reads=reads)

    check(bench.work)
    works = {store.key: work for store, work in recent()} | {one.store.key: one.work for one in opening.benches()}
    for other in (work for key, work in works.items() if key != bench.store.key):
        try:
            check(other)
        except core.InputError:
            raise core.InputError(
                f"Saving as {path} would overwrite or add to the files that the saved work '{other.label}' reads. "
                "Choose another path, or delete that work on the Open page."
            ) from None
    core.check_outputs(bench.model, path, [plan_path], replace=replace)


def _files_of(work: SavedWork) -> Iterator[Path]:
    """A model that is gone or damaged names no data files."""
    for model in map(Path, filter(None, (work.model, work.mixed))):
        yield model
        with contextlib.suppress(core.InputError):
            yield from (model.parent / name for name in core.data_locations(model))
    yield from (Path(file) for spec in work.specs for file in (spec.file, spec.labels) if file and os.path.isfile(file))


def _samples_in(folder: Path, work: SavedWork) -> Iterator[tuple[Path, ...]]:
    """Each set of inputs in `folder`. Each is checked alone, or a model there would be taken for a sample."""
    for spec in work.specs:
        if spec.file and folder.resolve() == Path(spec.file).resolve():
            with contextlib.suppress(core.InputError):
                yield core.preview_inputs(core.open_model(work.model), confined(spec)).paths
