"""Finding a model's bench: the one that is open, the saved one, or a new one."""

import functools
import threading
from pathlib import Path

import core

from ..wording import in_app
from . import jobs
from .access import confined
from .activity import Outcome
from .bench import Bench
from .records import Choice, Work
from .sources import samples
from .store import Store, recent

OPEN_AT_ONCE = 6
_lock = threading.RLock()
_open: dict[Path, tuple[object, Bench]] = {}  # By the store's folder, the least recently used first.


def _stamp(model: core.Model) -> object:
    try:
        return [(file.stat().st_mtime_ns, file.stat().st_size) for file in (Path(model.path), *model.data_files)]
    except OSError:
        return None


def _title(path: Path) -> str:
    for sample in samples():
        if sample.folder == path.parent:
            return sample.title
    if path.stem == "model" and "uploads" not in path.parts:
        return path.parents[1].name if path.parent.name == "onnx" else path.parent.name or path.name
    return path.name


def _inherited(model: core.Model, work: Work) -> tuple[Work, Outcome | None]:
    """A file that was exported again keeps the overrides and settings of the one that it replaced, if they fit."""
    before = next((saved for _, saved in recent() if saved.model == work.model), None)
    if before is None:
        return work, None
    choice = Choice(**before.choice.options)
    try:
        core.resolve(model, **choice.options)
        core.load_inputs(model, confined(before.inputs))
    except core.InputError:
        return work, Outcome(
            "open", "warn", "The file has changed, and the earlier work does not fit it. This is a new start."
        )
    outputs = {port.name for port in model.outputs}
    bounds = {name: bound for name, bound in before.bounds.outputs.items() if name in outputs}
    work = before.model_copy(
        update={"choice": choice, "bounds": core.Bounds(default=before.bounds.default, outputs=bounds)}
    )
    return work, Outcome("open", "info", "The file has changed. Your overrides were carried over; its runs start anew.")


def _new_bench(model: core.Model, store: Store, path: Path) -> Bench:
    work, outcome = Work(model=str(path), title=_title(path)), None
    if store.stamp("work.json") is None:
        work, outcome = _inherited(model, work)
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
    converted = [warning for warning in bench.plan.warnings if getattr(warning, "code", "") == "already_converted"]
    bench.outcome = outcome or (Outcome("open", "warn", in_app(converted[0])) if converted else None)
    return bench


def open_path(path: Path) -> Bench:
    with _lock:
        for stamp, bench in list(_open.values()):
            if (
                bench.work.model == str(path)
                and stamp == _stamp(bench.model)
                and bench.store.folder == Store(bench.store.key).folder
            ):
                bench.configure()
                return bench
        model = core.open_model(path)
        store = Store.of(model)
        if store.folder in _open:  # The same content in another file: the tabs on it go along.
            _, bench = _open.pop(store.folder)
            bench.model = model
        else:
            bench = _new_bench(model, store, path)
        bench.configure(model=str(path), title=_title(path))
        _open[store.folder] = _stamp(model), bench
        for folder in [folder for folder, (_, old) in _open.items() if not old.activity][:-OPEN_AT_ONCE]:
            del _open[folder]
        return bench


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


def use_inputs(bench: Bench, spec: core.InputSpec) -> core.Inputs:
    """Check the inputs against the model, and only then take them."""
    inputs = core.load_inputs(bench.model, confined(spec))
    if bench.activity and bench.activity.kind == "ranges" and spec != bench.work.inputs:
        jobs.abandon(bench)
    bench.configure(inputs=spec)
    jobs.ensure_ranges(bench)
    return inputs


def start_from(bench: Bench, plan_path: Path | None, inputs_path: Path | None) -> tuple[str, ...]:
    """Take a locked plan and inputs together: if either is refused, nothing changes. Returns what to tell of them."""
    plan = core.load_plan(bench.model, plan_path) if plan_path else None
    notes = use_inputs(bench, core.InputSpec(path=str(inputs_path))).notes if inputs_path else ()
    if plan:
        bench.replay(plan.to_json())
    return (*(plan.warnings[:2] if plan else ()), *notes)


def use_holdout(bench: Bench, path: Path | None) -> None:
    spec = core.InputSpec(path=str(path)) if path else None
    if spec:
        core.load_inputs(bench.model, confined(spec))
    bench.configure(holdout=spec)
