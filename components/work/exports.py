"""What leaves the workbench: the model, its plan, and the command that makes one from the other."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import core
from core import internal

from . import protection
from .bench import Bench
from .bench.queue import Outcome
from .files.sources import is_upload
from .jobs import measuring, placing, worker
from .wording import in_app

DOWNLOAD_LIMIT = 2**31  # A download passes through memory; larger models go to a path.


def stem(bench: Bench) -> str:
    """The export's name without an ending, safe in any shell and file system."""
    name = re.sub(r"[^\w.-]+", "_", bench.work.name or Path(bench.model.path).stem).lstrip("-.")
    return f"{name or 'model'}.{bench.plan.dtype}"


def command(bench: Bench) -> str:
    """An uploaded model goes by its own name, since the user does not know where the server keeps it."""
    name, model = stem(bench), bench.work.model
    model = f"./{Path(model).name}" if is_upload(model) else model
    words = "halfwise", "convert", model, "--plan", f"{name}.plan.json", "-o", f"{name}.onnx"
    return " ".join(map(internal.quoted, words))


@dataclass
class Download:
    """A converted model, ready for the browser. With external data it is two files, and comes as one zip."""

    digest: str
    stem: str
    name: str = ""
    data: bytes | None = None  # None until the worker is done, or if it failed.

    def is_of(self, bench: Bench) -> bool:
        return (self.digest, self.stem) == (bench.plan.digest, stem(bench))


def has_passed(bench: Bench) -> bool:
    """Whether the current plan has passed its check, as it must for the command to write it."""
    check = bench.runs.check()
    return check is not None and check.failure is None


def ensure_check(bench: Bench) -> None:
    """Run a plan that has no current check. It is tried once, as the run may be cancelled, or be impossible."""
    with bench.lock:
        place = placing.deciding(bench)
        subject = bench.plan.digest, bench.inputs.key, bench.work.bounds.task_metrics.keys(), place.device
        if bench.runs.check() is None and not bench.jobs.busy and bench.jobs.check_requested != subject:
            bench.jobs.check_requested = subject
            measuring.run(bench, place, times_later=False)  # The export would have to wait for that.


def _require_pass(bench: Bench, anyway: bool) -> None:
    if not anyway and not has_passed(bench):
        raise core.InputError("This plan has not passed its check, so nothing was written. Fix it, or export anyway.")


def _convert(bench: Bench, path: Path, then: Callable[[core.Export], Outcome | None], **fields: Any) -> core.Task:
    """With no inputs and no bounds, the job writes the plan as it is."""
    fields |= {"inputs": core.InputSpec(), "max_error": core.Bounds(), "output": str(path)}
    return worker.start(bench, "convert", lambda export, *_: then(export), **fields)


def prepare(bench: Bench, *, anyway: bool) -> Download:
    """Start converting the current plan. Without `anyway`, it must have passed its check."""
    _require_pass(bench, anyway)
    download, folder = Download(bench.plan.digest, stem(bench)), core.Scratch()

    def then(export: core.Export) -> Outcome | None:
        path = Path(export.path)
        if export.data_path:
            with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
                for file in (path, Path(export.data_path)):
                    archive.write(file, file.name)
            path = path.with_suffix(".zip")
        download.name, download.data = path.name, path.read_bytes()
        return Outcome("convert", "warn", " ".join(map(in_app, export.notes))) if export.notes else None

    _convert(bench, folder.path / f"{stem(bench)}.onnx", then).on_done(lambda _: folder.remove())
    return download


def save(bench: Bench, path: Path, *, replace: bool, anyway: bool) -> None:
    """Write the model to `path`, and its locked plan beside it. Without `anyway`, it must have passed its check."""
    if internal.as_path(path).suffix != ".onnx":
        raise core.InputError(f"Name a file that ends in .onnx, such as {path / (stem(bench) + '.onnx')}.")
    plan_path = path.with_suffix(".plan.json")
    protection.check_export(bench, path, plan_path, replace=replace)
    _require_pass(bench, anyway)

    def then(export: core.Export) -> Outcome:
        data = f", its weights as {Path(export.data_path).name}" if export.data_path else ""
        words = f"Saved {export.path}{data}, and its plan as {plan_path.name}."
        return Outcome("convert", "warn" if export.notes else "good", " ".join((words, *map(in_app, export.notes))))

    _convert(bench, path, then, save_plan=str(plan_path), replace=replace)
