"""What leaves the workbench: the model or the folder, its plan, and the command that makes one from the other."""

import contextlib
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import core
from core import internal

from . import protection
from .bench import Bench
from .bench.queue import Outcome
from .files.sources import SAMPLES, is_upload
from .jobs import measuring, placing, worker
from .wording import in_app, narrowest_held

DOWNLOAD_LIMIT = 2**31  # A download passes through memory; larger models go to a path.
Export = core.Export | core.FolderExport


def _own_name(bench: Bench) -> str:
    """As the strip names it, without an owner. So a model.onnx goes by its repository or its folder."""
    if (folder := bench.model.path.parent).parent == SAMPLES:  # Its title is a description.
        return folder.name
    return bench.work.title.rpartition("/")[2].removesuffix(".onnx")


def stem(bench: Bench) -> str:
    """The export's name without an ending, safe in any shell and file system."""
    own = _own_name(bench)
    name = re.sub(r"[^\w.-]+", "_", bench.work.name or own).lstrip("-.")
    integers = (dtype for plan in bench.plans for dtype in plan.integer_weights.values())
    return f"{name or 'model'}.{narrowest_held(integers, bench.plan.dtype)}"


def file_name(bench: Bench) -> str:
    """Of the exported model, or of the exported folder."""
    return stem(bench) + ".onnx" * (bench.folder is None)


def variant(bench: Bench) -> str | None:
    """For a folder in the layout of transformers.js: that library's name for its types, such as q4."""
    return bench.whole.variant if isinstance(bench.whole, core.FolderPlan) else None


def command(bench: Bench) -> str:
    """An uploaded model goes by its own name, since the user does not know where the server keeps it."""
    model = bench.work.model
    if is_upload(model):
        model = "FOLDER" if bench.folder else f"./{Path(model).name}"
    words = "halfwise", "convert", model, "--plan", f"{stem(bench)}.plan.json", "-o", file_name(bench)
    return " ".join(map(internal.quoted, words))


@dataclass
class Download:
    """A converted model, ready for the browser. A folder comes as a zip, and so does a model with external data."""

    digest: str
    stem: str
    variant: str | None
    name: str = ""
    data: bytes | None = None  # None until the worker is done, or if it failed.

    def is_of(self, bench: Bench) -> bool:
        return (self.digest, self.stem, self.variant) == (bench.whole.digest, stem(bench), variant(bench))


def has_passed(bench: Bench) -> bool:
    """Whether the current plan has passed its check, as it must for the command to write it."""
    check = bench.runs.check()
    return check is not None and check.failure is None


def ensure_check(bench: Bench) -> None:
    """Run a plan that has no current check. It is tried once, as the run may be cancelled, or be impossible."""
    with bench.lock:
        place = placing.deciding(bench)
        subject = bench.whole.digest, bench.inputs.key, bench.work.bounds.task_metrics.keys(), place.device
        if bench.runs.check() is None and not bench.jobs.busy and bench.jobs.check_requested != subject:
            bench.jobs.check_requested = subject
            measuring.run(bench, place, times_later=False)  # The export would have to wait for that.


def _require_pass(bench: Bench, anyway: bool) -> None:
    if not anyway and not has_passed(bench):
        raise core.InputError("This plan has not passed its check, so nothing was written. Fix it, or export anyway.")


def _convert(bench: Bench, path: Path, then: Callable[[Export], Outcome | None], **fields: Any) -> core.Task:
    """With no inputs and no bounds, the job writes the plan as it is."""
    fields |= {"inputs": core.InputSpec(), "max_error": core.Bounds(), "output": str(path)}
    return worker.start(bench, "convert", lambda export, *_: then(export), **fields)


def _zipped(home: Path, files: list[Path], path: Path) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        for file in files:
            archive.write(file, file.relative_to(home))
    return path


def _notes(bench: Bench, export: Export) -> list[str]:
    """Without those on what a folder leaves out, which the Export page shows anyway."""
    return [in_app(note) for note in export.notes if not bench.folder or note not in bench.folder.notes]


def prepare(bench: Bench, *, anyway: bool) -> Download:
    """Start converting the current plan. Without `anyway`, it must have passed its check."""
    _require_pass(bench, anyway)
    download, folder = Download(bench.whole.digest, stem(bench), variant(bench)), core.Scratch()

    def then(export: Export) -> Outcome | None:
        path, archive = Path(export.path), folder.path / f"{download.stem}.zip"
        if isinstance(export, core.FolderExport):
            path = _zipped(path.parent, sorted(filter(Path.is_file, path.rglob("*"))), archive)
        elif export.data_path:
            path = _zipped(path.parent, [path, Path(export.data_path)], archive)
        download.name, download.data = path.name, path.read_bytes()
        return Outcome("convert", "warn", " ".join(notes)) if (notes := _notes(bench, export)) else None

    _convert(bench, folder.path / file_name(bench), then).on_done(lambda _: folder.remove())
    return download


@contextlib.contextmanager
def _made_unless_refused(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for missing in reversed([one for one in (folder, *folder.parents) if not one.exists()]):
            missing.mkdir()
            undo.callback(missing.rmdir)
        yield
        undo.pop_all()


def save(bench: Bench, path: Path, *, replace: bool, anyway: bool) -> None:
    """Write the export to `path`, and its locked plan beside it. Without `anyway`, it must have passed its check."""
    if internal.as_path(path).suffix != ".onnx" and not bench.folder:
        names_a_folder = path.is_dir() or not (path.suffix or path.exists())
        example = (path if names_a_folder else path.parent) / file_name(bench)
        raise core.InputError(f"Name a file that ends in .onnx, such as {example}.")
    plan_path = path.parent / f"{path.name if bench.folder else path.stem}.plan.json"
    with _made_unless_refused(path.parent):
        protection.check_export(bench, path, plan_path, replace=replace)
        _require_pass(bench, anyway)

    def then(export: Export) -> Outcome:
        data_path, notes = isinstance(export, core.Export) and export.data_path, _notes(bench, export)
        data = f", its weights as {Path(data_path).name}" if data_path else ""
        words = f"Saved {export.path}{data}, and its plan as {plan_path.name}."
        return Outcome("convert", "warn" if notes else "good", " ".join((words, *notes)))

    _convert(bench, path, then, save_plan=str(plan_path), replace=replace)
