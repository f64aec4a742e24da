"""Finding a model's bench: the one that is open, the saved one, or a new one."""

import functools
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import core
from core import internal

from . import inheritance, input_setup
from .bench import Bench
from .bench.queue import Outcome
from .files.sources import repository_of, samples
from .saved.records import SavedWork
from .saved.store import TOUR_KEY, WORK, Store, recent
from .wording import in_app

OPEN_AT_ONCE = 6
_lock = threading.RLock()
_open: dict[Path, tuple[object, Bench]] = {}  # By the store's folder, the oldest first.


def _stamp(model: core.Model) -> object:
    return [internal.stamp(file) for file in (model.path, *model.data_files)]


def _title(model: core.Model) -> str:
    repository, stem = repository_of(model.path.parent), model.path.stem
    return repository + f" · {stem}" * (stem != "model") if repository else model.name


def _about(model: core.Model) -> str:
    first, *others = core.fold_names(port.name for port in model.outputs)
    return f"{core.format_size(model.size_bytes)}, gives {first}" + f" and {len(others):,} more" * bool(others)


def _new_bench(model: core.Model, store: Store, path: Path) -> Bench:
    work, outcome, earlier = SavedWork(model=str(path), title=_title(model)), None, None
    if store.is_tour:
        return Bench(model, store, work)
    if store.stamp(WORK) is None:
        earlier = next((found for found in recent() if found[1].model == work.model), None)
        work = inheritance.settings(model, earlier[1]) if earlier else work
    elif store.read(WORK, SavedWork) is None:
        kept = store.set_aside(WORK)
        words = f"The saved plan was damaged, and is now {kept}. Restore a run on the Runs page."
        outcome = Outcome("open", "warn", words)
    try:
        bench = Bench(model, store, work)
    except core.InputError as error:
        if store.read(WORK, SavedWork) is None:
            raise
        kept = store.set_aside(WORK)
        bench = Bench(model, store, work)
        outcome = Outcome("open", "warn", f"The saved plan no longer loads, and is now {kept}. {in_app(error)}")
    if earlier:
        outcome = inheritance.carry_plan(bench, *earlier)
        if work.inputs != earlier[1].inputs:
            outcome = replace(outcome, tone="warn", message=f"{outcome.message} The earlier inputs do not fit it.")
    converted = bench.plan.warning("already_converted")
    bench.jobs.outcome = outcome or (Outcome("open", "warn", in_app(converted)) if converted else None)
    return bench


def open_path(path: Path, *, for_tour: bool = False) -> Bench:
    with _lock:
        for bench in benches():
            if (bench.work.model, bench.store.is_tour) == (str(path), for_tour) and find(bench.store.key) is bench:
                bench.document.configure()  # It moves to the top of the recent work.
                return bench
        model = core.open_model(path)
        store = Store(TOUR_KEY) if for_tour else Store.of(model)
        if store.folder in _open:  # The same content in another file: its tabs switch to that file.
            _, bench = _open.pop(store.folder)
            bench.document.model = model
            bench.transfers.offer = bench.transfers.offer and replace(bench.transfers.offer, model=model)
        else:
            bench = _new_bench(model, store, path)
        bench.document.configure(model=str(path), title=_title(model), about=_about(model))
        _open[store.folder] = _stamp(model), bench
        for folder in [folder for folder, (_, old) in _open.items() if not old.jobs.busy][:-OPEN_AT_ONCE]:
            del _open[folder]
        return bench


def open_sample(folder: Path, *, for_tour: bool = False) -> Bench:
    """A shipped sample, with its inputs unless the user gave it others. The tour always starts from nothing."""
    if for_tour:
        close(Store(TOUR_KEY).folder)
        shutil.rmtree(Store(TOUR_KEY).folder, ignore_errors=True)
    bench = open_path(folder / "model.onnx", for_tour=for_tour)
    if bench.inputs.synthetic:
        input_setup.use_inputs(bench, input_setup.spec_for(bench, folder / "inputs.npz"))
        input_setup.use_holdout(bench, folder / "inputs_holdout.npz")
    return bench


def rename(store: Store, name: str) -> None:
    """An empty name brings back the model's own title."""
    if bench := opened(store):
        bench.document.configure(name=name)
    else:
        with store.lock:
            store.write(WORK, saved_work(store.key).model_copy(update={"name": name}))


@functools.cache
def warm_up() -> None:
    """Pay for the library's imports while the user is still choosing a model."""
    for sample in samples()[-1:]:
        core.summarise(core.resolve(core.open_model(sample.folder / "model.onnx")))


def saved_work(key: str) -> SavedWork:
    work = Store(key).read(WORK, SavedWork)
    if work is None:
        raise core.InputError("No saved work answers to this link. Choose a model on the Open page.")
    return work


def opened(store: Store) -> Bench | None:
    with _lock:
        return _open.get(store.folder, (None, None))[1]


def find(key: str) -> Bench | None:
    """The bench with this key, if it is open and its files are as they were."""
    stamp, bench = _open.get(Store(key).folder, (None, None))
    return bench if bench and stamp == _stamp(bench.model) else None


def benches() -> list[Bench]:
    with _lock:
        return [bench for _, bench in _open.values()]


def close(folder: Path) -> None:
    """For work that is about to be deleted."""
    with _lock:
        _, bench = _open.pop(folder, (None, None))
    if bench:
        bench.jobs.abandon()
        if timing := bench.jobs.timing:
            timing.cancel()
