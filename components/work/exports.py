"""What leaves the workbench: the model, its plan, and the command that makes one from the other."""

import re
import shlex
import shutil
import tempfile
import zipfile
from pathlib import Path

import core

from . import jobs
from .activity import Outcome
from .bench import Bench
from .store import write_whole

DOWNLOAD_LIMIT = 2**31  # A download passes through memory; larger models go to a path.


def stem(bench: Bench) -> str:
    """The export's name without an ending, safe in any shell and file system."""
    name = re.sub(r"[^\w.-]+", "_", Path(bench.model.path).stem).lstrip("-.")
    return f"{name or 'model'}.{bench.plan.dtype}"


def command(bench: Bench) -> str:
    name = stem(bench)
    return shlex.join(["halfwise", "convert", bench.work.model, "--plan", f"{name}.plan.json", "-o", f"{name}.onnx"])


def is_archive(bench: Bench) -> bool:
    """A model with external data is two files, and downloads as one zip."""
    return bool(bench.model.data_files)


def model_bytes(bench: Bench) -> bytes:
    """Convert the current plan in the worker, and wait for it."""
    folder = Path(tempfile.mkdtemp(prefix="halfwise-"))
    try:
        export = jobs.convert(bench, folder / f"{stem(bench)}.onnx", lambda *_: None).result()
        if not is_archive(bench):
            return Path(export.path).read_bytes()
        with zipfile.ZipFile(folder / "all.zip", "w") as archive:
            for file in filter(None, (export.path, export.data_path)):
                archive.write(file, Path(file).name)
        return (folder / "all.zip").read_bytes()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def save(bench: Bench, path: Path, *, replace: bool) -> None:
    """Write the model to `path`, and its locked plan beside it."""
    if path.suffix != ".onnx":
        raise core.InputError(f"Name a file that ends in .onnx, such as {path / (stem(bench) + '.onnx')}.")
    if not path.parent.is_dir():
        raise core.InputError(f"The folder {path.parent} does not exist. Create it, or choose another.")
    plan_path = path.with_suffix(".plan.json")
    for file in (path, plan_path):
        if file.exists() and not replace:
            raise core.InputError(f"{file} exists. Tick 'Replace existing files', or choose another name.")

    def then(export: core.Export, plan: core.Plan) -> Outcome:
        write_whole(plan_path, plan.to_json().encode())
        data = f", its weights as {Path(export.data_path).name}" if export.data_path else ""
        return Outcome("convert", "good", f"Checked and saved {export.path}{data}, and its plan as {plan_path.name}.")

    jobs.convert(bench, path, then)
