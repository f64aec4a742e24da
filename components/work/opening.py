"""Finding a model's bench: the one that is open, the saved one, or a new one."""

import functools
import shutil
import threading
from dataclasses import replace
from pathlib import Path
from typing import cast

import core
from core import internal

from . import carrying, jobs
from .access import confined
from .activity import Outcome
from .bench import Bench
from .records import Choice, Work
from .sources import repository_of, samples
from .store import TOUR_KEY, Store, recent, samples_key
from .wording import in_app

OPEN_AT_ONCE = 6
GENERATED = 40  # Tokens after each of a language model's prompts, until the user gives a number.
_lock = threading.RLock()
_open: dict[Path, tuple[object, Bench]] = {}  # By the store's folder, the least recently used first.


def _stamp(model: core.Model) -> object:
    return [internal.stamp(file) for file in (model.path, *model.data_files)]


def _title(model: core.Model) -> str:
    repository, stem = repository_of(model.path.parent), model.path.stem
    return repository + f" · {stem}" * (stem != "model") if repository else model.name


def _about(model: core.Model) -> str:
    first, *others = core.fold_names(port.name for port in model.outputs)
    return f"{core.format_size(model.size_bytes)}, gives {first}" + f" and {len(others):,} more" * bool(others)


def _inherited(model: core.Model, before: Work) -> Work:
    """A file that was exported again keeps the settings of the one that it replaced, and its inputs if they fit."""
    bounds = before.bounds.fitted([port.name for port in model.outputs])
    work = before.model_copy(update={"choice": Choice(), "bounds": bounds, "mixed": None})
    try:
        if not before.inputs.function:  # Whether this server may run it is not known here.
            core.preview_inputs(model, confined(before.inputs))
    except core.InputError:
        return work.model_copy(update={"inputs": core.InputSpec(), "holdout": None})
    return work


def _new_bench(model: core.Model, store: Store, path: Path) -> Bench:
    work, outcome, earlier = Work(model=str(path), title=_title(model)), None, None
    if store.is_tour:
        return Bench(model, store, work)
    if store.stamp("work.json") is None:
        earlier = next((found for found in recent() if found[1].model == work.model), None)
        work = _inherited(model, earlier[1]) if earlier else work
    elif store.read("work.json", Work) is None:
        kept = store.set_aside("work.json")
        outcome = Outcome(
            "open", "warn", f"The saved plan was damaged, and is now {kept}. Restore a run on the Runs page."
        )
    try:
        bench = Bench(model, store, work)
    except core.InputError as error:
        if store.read("work.json", Work) is None:
            raise
        kept = store.set_aside("work.json")
        bench = Bench(model, store, work)
        outcome = Outcome("open", "warn", f"The saved plan no longer loads, and is now {kept}. {in_app(error)}")
    if earlier:
        outcome = carrying.from_earlier_file(bench, *earlier)
        if work.inputs != earlier[1].inputs:
            outcome = replace(outcome, tone="warn", message=f"{outcome.message} The earlier inputs do not fit it.")
    converted = bench.plan.warning("already_converted")
    bench.outcome = outcome or (Outcome("open", "warn", in_app(converted)) if converted else None)
    return bench


def open_path(path: Path, *, for_tour: bool = False) -> Bench:
    with _lock:
        for stamp, bench in list(_open.values()):
            if (
                bench.work.model == str(path)
                and bench.store.is_tour == for_tour
                and stamp == _stamp(bench.model)
                and bench.store.folder == Store(bench.store.key).folder
            ):
                bench.configure()
                return bench
        model = core.open_model(path)
        store = Store(TOUR_KEY) if for_tour else Store.of(model)
        if store.folder in _open:  # The same content in another file: the tabs on it go along.
            _, bench = _open.pop(store.folder)
            bench.model = model
            bench.carrying = bench.carrying and replace(bench.carrying, model=model)
        else:
            bench = _new_bench(model, store, path)
        bench.configure(model=str(path), title=_title(model), about=_about(model))
        _open[store.folder] = _stamp(model), bench
        for folder in [folder for folder, (_, old) in _open.items() if not old.activity][:-OPEN_AT_ONCE]:
            del _open[folder]
        return bench


def open_sample(folder: Path, *, for_tour: bool = False) -> Bench:
    """A shipped sample, with its inputs unless the user gave it others. The tour always starts from nothing."""
    if for_tour:
        close(Store(TOUR_KEY).folder)
        shutil.rmtree(Store(TOUR_KEY).folder, ignore_errors=True)
    bench = open_path(folder / "model.onnx", for_tour=for_tour)
    if bench.synthetic:
        use_inputs(bench, spec_for(bench, folder / "inputs.npz"))
        use_holdout(bench, folder / "inputs_holdout.npz")
    return bench


def rename(store: Store, name: str) -> None:
    """An empty name brings back the model's own title."""
    with _lock:
        _, bench = _open.get(store.folder, (None, None))
    if bench:
        bench.configure(name=name)
    else:
        with store.lock:
            store.write("work.json", saved_work(store.key).model_copy(update={"name": name}))


@functools.cache
def warm_up() -> None:
    """Pay for the library's imports while the user is still choosing a model."""
    for sample in samples()[-1:]:
        core.summarise(core.resolve(core.open_model(sample.folder / "model.onnx")))


def saved_work(key: str) -> Work:
    work = Store(key).read("work.json", Work)
    if work is None:
        raise core.InputError("No saved work answers to this link. Choose a model on the Open page.")
    return work


def find(key: str) -> Bench | None:
    """The bench with this key, if it is open and its file is as it was."""
    folder = Store(key).folder
    stamp, bench = _open.get(folder, (None, None))
    return bench if bench and stamp == _stamp(bench.model) else None


def benches() -> list[Bench]:
    with _lock:
        return [bench for _, bench in _open.values()]


def close(folder: Path) -> None:
    """For work that is about to be deleted."""
    with _lock:
        _, bench = _open.pop(folder, (None, None))
    if bench:
        jobs.abandon(bench)
        if timing := bench.timing:
            timing.cancel()


def use_inputs(bench: Bench, spec: core.InputSpec) -> core.Preview:
    """Check the inputs against the model, and only then take them. Those that only lack a setting wait for it."""
    try:
        preview = core.preview_inputs(bench.model, confined(spec))
    except core.InputError as error:
        if error.lacks_setting:
            columns = cast(core.Diagnostic, error.message).arguments.get("columns")
            bench.configure(waiting=spec, waiting_columns=tuple(columns.split("\n")) if columns else ())
        raise
    if bench.activity and bench.activity.kind == "ranges" and samples_key(spec) != bench.samples:
        jobs.abandon(bench)
    with bench.lock:
        bench.configure(inputs=spec, waiting=None)
        bench.preview = bench.inputs, preview
    jobs.ensure_ranges(bench)
    return preview


def preview_of(bench: Bench) -> core.Preview:
    with bench.lock:
        key, spec, known = bench.inputs, bench.work.inputs, bench.preview
    if known is None or known[0] != key or bench.lacks_inputs:
        known = bench.preview = key, core.preview_inputs(bench.model, confined(spec))
    return known[1]


def spec_for(bench: Bench, path: Path | None) -> core.InputSpec:
    """The spec for the samples at `path`, with the processor and settings that are in use now.

    A shipped sample's inputs come with their labels. A language model's first real prompts are also continued.
    """
    present = bench.work.inputs
    if path is None or str(path) == present.path:
        return present if path else present.for_samples(None)
    spec, needs = present.for_samples(str(path)).changed(columns=()), core.input_needs(bench.model)
    is_shipped = path.name.startswith("inputs") and any(sample.folder == path.parent for sample in samples())
    if needs.can_generate and bench.synthetic and (is_shipped or path.suffix.lower() in needs.suffixes):
        spec = spec.model_copy(update={"generate": spec.generate or GENERATED})
    return spec.model_copy(update={"labels": str(path.with_name("labels.npz"))}) if is_shipped else spec


def start_from(bench: Bench, plan_path: Path | None, inputs_path: Path | None) -> tuple[str, ...]:
    """Take a locked plan and inputs together: if either is refused, nothing changes. Returns what to tell of them.

    A plan of another export is left in `bench.carrying`, for the user to accept.
    """
    plan = carrying.replay_or_offer(bench, plan_path, plan_path.name) if plan_path else None
    notes = use_inputs(bench, spec_for(bench, inputs_path)).notes if inputs_path else ()
    if plan:
        carrying.replay(bench, plan)
    return (*(plan.warnings[:2] if plan else ()), *notes)


def use_holdout(bench: Bench, path: Path | None) -> None:
    spec = core.InputSpec(path=str(path)) if path else None
    if spec:
        core.preview_inputs(bench.model, confined(bench.work.inputs.for_samples(spec.path)))
    bench.configure(holdout=spec)
