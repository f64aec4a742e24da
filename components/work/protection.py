"""Keeps an export from overwriting a file that any work needs."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import core

from . import opening
from .bench import Bench
from .bench.document import models_of
from .files.access import confined
from .saved.records import SavedWork
from .saved.store import entries_under, recent


def check_export(bench: Bench, path: Path, plan_path: Path, *, replace: bool) -> None:
    """The command line's check of paths, made for this work and for every other."""

    def check_against(reads: Iterable[Path], replace: bool = True) -> None:
        if folder := bench.folder:
            variant = cast(core.FolderPlan, bench.whole).variant
            core.check_folder_output(folder, path, [plan_path], variant=variant, reads=reads, replace=replace)
        else:
            core.check_outputs(bench.model, path, [plan_path], reads=reads, replace=replace)

    def check(work: SavedWork) -> None:
        for reads in (filter(os.path.exists, _files_of(work)), *_samples_in(path.parent, work)):
            check_against(reads)

    check(bench.work)
    works = {store.key: work for store, work in recent()} | {one.store.key: one.work for one in opening.benches()}
    for other in (work for key, work in works.items() if key != bench.store.key):
        refusal = core.InputError(
            f"Saving as {path} would overwrite or add to the files that the saved work '{other.label}' reads. "
            "Choose another path, or delete that work on the Open page."
        )
        if bench.folder and path.resolve().is_relative_to(Path(other.model).resolve()):
            raise refusal
        try:
            check(other)
        except core.InputError:
            raise refusal from None
    check_against((), replace)


def _files_of(work: SavedWork) -> Iterator[Path]:
    """A model that is gone or damaged names no data files."""
    for model in map(Path, filter(None, (work.model, work.mixed))):
        if model.is_dir():
            yield from filter(Path.is_file, entries_under(model))
            continue
        yield model
        with contextlib.suppress(core.InputError):
            yield from (model.parent / name for name in core.data_locations(model))
    yield from (Path(file) for spec in work.specs for file in (spec.file, spec.labels) if file and os.path.isfile(file))


def _samples_in(folder: Path, work: SavedWork) -> Iterator[tuple[Path, ...]]:
    """Each set of inputs in `folder`. Each is checked alone, or a model there would be taken for a sample."""
    for spec in work.specs:
        if spec.file and folder.resolve() == Path(spec.file).resolve():
            with contextlib.suppress(core.InputError):
                first, *_ = models_of(opening.read(Path(work.model))).values()
                yield core.preview_inputs(first, confined(spec)).paths
