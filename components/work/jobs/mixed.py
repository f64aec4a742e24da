"""Another converter's file, beside its fp32 original."""

import functools
from pathlib import Path

import core

from ..bench import Bench
from ..bench.queue import Outcome
from ..files.access import require_in_root
from ..saved.records import SavedFileBlame
from ..saved.store import file_key
from . import worker


@functools.lru_cache(maxsize=4)
def _opened(model: core.Model, path: str, key: str) -> core.MixedFile:
    """`key` changes with the file, so that it is then read again."""
    return core.open_mixed(model, path)


def attach(bench: Bench, path: Path | None) -> None:
    """A file that is refused changes nothing."""
    if path and bench.folder:
        raise core.InputError("A conversion is checked here one file at a time. Name an .onnx file of the folder.")
    _opened.cache_clear()
    if path:
        _opened(bench.model, str(path), file_key(str(path)))
    bench.document.configure(mixed=str(path) if path else None)


def file_of(bench: Bench) -> core.MixedFile:
    if not (path := bench.work.mixed):
        raise core.InputError("No converted file is open. Choose one on the Inputs page.")
    require_in_root(path)
    return _opened(bench.model, path, file_key(path))


def blame_of(bench: Bench) -> core.Blame | None:
    """If it is of this very file, on these inputs, and weighs the outputs as the bounds do."""
    saved, path = bench.results.file_blame, bench.work.mixed
    if not saved or not path or not saved.is_for(bench.work.bounds):
        return None
    return saved.blame if (saved.file, saved.inputs) == (file_key(path), bench.inputs.key) else None


def start_blame(bench: Bench) -> None:
    path = str(file_of(bench).path)
    key, bounds = file_key(path), bench.work.bounds

    def keep(found: core.Blame, _: core.Plan, inputs: str) -> Outcome:
        bench.results.keep(file_blame=SavedFileBlame(inputs=inputs, file=key, blame=found, bounds=bounds))
        return Outcome("file", "good")

    worker.start(bench, "blame", keep, mixed=path, budget=bench.work.blame_budget)


def adopt(bench: Bench, fix: list[core.Override]) -> None:
    plan = file_of(bench).adopt(target=bench.plan.target)
    bench.editor.start_from(plan.override(*core.shorten(plan, fix)))
