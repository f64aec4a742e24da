"""Another converter's file, beside its fp32 original."""

from pathlib import Path

import core

from . import jobs
from .access import Access, launch_options
from .activity import Outcome
from .bench import Bench
from .records import SavedFileBlame
from .store import file_key


def attach(bench: Bench, path: Path | None) -> None:
    """A file that is refused changes nothing."""
    bench.mixed = (file_key(str(path)), core.open_mixed(bench.model, path)) if path else None
    bench.configure(mixed=str(path) if path else None)


def file_of(bench: Bench) -> core.MixedFile:
    """It is read again if it has changed."""
    if not (path := bench.work.mixed):
        raise core.InputError("No converted file is open. Choose one on the Inputs page.")
    Access(launch_options().root).require(path)
    if bench.mixed is None or bench.mixed[0] != file_key(path):
        bench.mixed = file_key(path), core.open_mixed(bench.model, path)
    return bench.mixed[1]


def blame_of(bench: Bench) -> core.Blame | None:
    """If it is of this very file, on these inputs, and weighs the outputs as the bounds do."""
    saved, path = bench.file_blame, bench.work.mixed
    if not saved or not path or not saved.is_for(bench.work.bounds):
        return None
    return saved.blame if (saved.file, saved.inputs) == (file_key(path), bench.inputs) else None


def start_blame(bench: Bench) -> None:
    path = str(file_of(bench).path)
    key, bounds = file_key(path), bench.work.bounds

    def keep(found: core.Blame, _: core.Plan, inputs: str) -> Outcome:
        bench.keep_file_blame(SavedFileBlame(inputs=inputs, file=key, blame=found, bounds=bounds))
        return Outcome("file", "good")

    jobs.start(bench, "blame", keep, mixed=path, budget=bench.work.blame_budget)


def adopt(bench: Bench, fix: list[core.Override]) -> None:
    plan = file_of(bench).adopt(target=bench.plan.target)
    bench.take(plan.override(*core.shorten(plan, fix)))
