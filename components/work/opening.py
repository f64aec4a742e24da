"""Finding the bench of a model or a folder: the one that is open, the saved one, or a new one."""

import functools
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import core
from core import internal

from . import inheritance, input_setup
from .bench import Bench
from .bench.document import Source, models_of
from .bench.queue import Outcome
from .files.access import require_folder_in_root
from .files.sources import hub_folder, is_upload, repository_of, samples
from .saved.records import PlanChoice, SavedWork
from .saved.store import TOUR_KEY, WORK, Store, recent
from .wording import in_app

OPEN_AT_ONCE = 6
_lock = threading.RLock()
_open: dict[Path, tuple[object, Bench]] = {}  # By the store's folder, the oldest first.


def _stamp(source: Source) -> object:
    """Of a folder, it also changes when a model is added."""
    if isinstance(source, core.Model):
        return [internal.stamp(file) for file in (source.path, *source.data_files)]
    homes = {model.path.parent for model in source.components.values()}
    return [internal.stamp(file) for file in source.files], {file for home in homes for file in home.glob("*.onnx")}


def _title(source: Source) -> str:
    if isinstance(source, core.Model):
        repository, stem = repository_of(source.path.parent), source.path.stem
        return repository + f" · {stem}" * (stem != "model") if repository else source.name
    if repository := repository_of(source.path):
        return "/".join((repository, *source.path.relative_to(hub_folder()).parts[3:]))
    is_named = "/" in source.name or not is_upload(str(source.path))  # An upload's config may name its repository.
    return source.name if is_named else "Uploaded folder"


def _about(source: Source) -> str:
    size = core.format_size(source.size_bytes)
    if isinstance(source, core.Folder):
        return f"{size}, a folder of {core.format_count(len(source.components), 'model')}"
    first, *others = core.fold_names(port.name for port in source.outputs)
    return f"{size}, gives {first}" + f" and {len(others):,} more" * bool(others)


def read(path: Path) -> Source:
    if not path.is_dir():
        return core.open_model(path)
    require_folder_in_root(path)
    folder = core.open_folder(path)
    require_folder_in_root(path, folder.files)
    return folder


def _new_bench(source: Source, store: Store, path: Path) -> Bench:
    blank = PlanChoice.of(dict.fromkeys(models_of(source), PlanChoice()))
    work, outcome, earlier = SavedWork(model=str(path), title=_title(source), choice=blank), None, None
    if store.is_tour:
        return Bench.open(source, store, work)
    if store.stamp(WORK) is None:
        earlier = next((found for found in recent() if found[1].model == work.model), None)
        work = inheritance.settings(source, earlier[1]).model_copy(update={"choice": blank}) if earlier else work
    elif store.read(WORK, SavedWork) is None:
        kept = store.set_aside(WORK)
        words = f"The saved plan was damaged, and is now {kept}. Restore a run on the Runs page."
        outcome = Outcome("open", "warn", words)
    try:
        bench = Bench.open(source, store, work)
    except core.InputError as error:
        if store.read(WORK, SavedWork) is None:
            raise
        kept = store.set_aside(WORK)
        bench = Bench.open(source, store, work)
        outcome = Outcome("open", "warn", f"The saved plan no longer loads, and is now {kept}. {in_app(error)}")
    if earlier:
        outcome = inheritance.carry_plan(bench, *earlier)
        if work.inputs != earlier[1].inputs:
            outcome = replace(outcome, tone="warn", message=f"{outcome.message} The earlier inputs do not fit it.")
    converted = next(filter(None, (plan.warning("already_converted") for plan in bench.plans)), None)
    bench.jobs.outcome = outcome or (Outcome("open", "warn", in_app(converted)) if converted else None)
    return bench


def open_path(path: Path, *, for_tour: bool = False) -> Bench:
    """Of a folder, the bench of its first component."""
    with _lock:
        for bench in benches():
            if (bench.work.model, bench.store.is_tour) == (str(path), for_tour) and find(bench.store.key) is bench:
                bench.document.configure()  # It moves to the top of the recent work.
                return bench
        source = read(path)
        store = Store(TOUR_KEY) if for_tour else Store.of(source)
        if store.folder in _open:  # The same content in another file: its tabs switch to that file.
            _, bench = _open.pop(store.folder)
            bench.document.use(source)
            bench.transfers.offer = bench.transfers.offer and replace(bench.transfers.offer, model=bench.model)
        else:
            bench = _new_bench(source, store, path)
        bench.document.configure(model=str(path), title=_title(source), about=_about(source))
        _open[store.folder] = _stamp(source), bench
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
        bench.document.configure(name=name, time=bench.work.time)  # The time tells which work is on the file of today.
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
    return bench if bench and stamp == _stamp(bench.document.source) else None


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
