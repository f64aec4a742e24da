"""Writes a folder's export, whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from ..errors import InputError
from ..model.model import open_model
from ..progress import Progress
from ..rewrite.export import Written, is_export, write
from ..system.destinations import Destination, check_absent, check_destinations, write_errors
from ..system.files import atomic, encoded, replace_folder
from ..system.paths import StrPath, as_path, real
from ..system.scratch import Scratch
from .contents import Folder
from .layouts import CONFIG, config_for_transformers_js, file_names
from .plan import FolderPlan


def _inside(target: Path, path: StrPath) -> str | None:
    """The name of `path` within the folder `target`, if it lies there."""
    file = real(as_path(path))
    return file.relative_to(real(target)).as_posix() if file.parent.is_relative_to(real(target)) else None


def check_folder_output(
    folder: Folder,
    path: StrPath | None,
    others: Iterable[StrPath] = (),
    *,
    variant: str | None = None,
    reads: Iterable[StrPath] = (),
    replace: bool = True,
) -> None:
    """As `check_outputs`, for the export of a folder to `path`. `others` may lie inside that.

    The export replaces a folder that is there, so that may hold only an earlier export's files. `variant` is as
    `FolderPlan.variant`.
    """
    read, others = list(map(as_path, reads)), list(map(as_path, others))
    if path is not None:
        target = as_path(path)
        inner = [name for other in others if (name := _inside(target, other))]
        others = [other for other in others if not _inside(target, other)]
        _check_place(folder, target, read)
        own = [
            str(one)
            for file, data in file_names(folder, variant).values()
            for one in (file, PurePosixPath(file).with_name(data))
        ]
        names = [*own, *folder.copies, *inner]
        for name in (name for name in inner if names.count(name) > 1):
            raise InputError(f"{target / name} is one of the export's own files. Choose another name.")
        _check_replaceable(target, names, replace)
        others += [] if target.exists() else [target]
    check_destinations(
        (Destination(as_path(other)) for other in others), [*folder.files, *read], samples=read, replace=replace
    )


def _check_place(folder: Folder, target: Path, reads: list[Path]) -> None:
    place = real(target)
    if target.suffix.lower() == ".onnx" or (target.exists() and not target.is_dir()):
        raise InputError(f"The export of a folder is a folder, and {target} names a file. Name a new folder.")
    if place.is_relative_to(real(folder.path)):
        raise InputError(f"{target} would change the source folder, {folder.path}. Name a new folder outside it.")
    for file in (*folder.files, *reads, Path.cwd()):
        if real(file).is_relative_to(place):
            raise InputError(f"Writing {target} would replace {file}, which this work needs. Name a new folder.")
    with write_errors(target):
        if place.parent.is_dir():
            Scratch(place.parent).remove()


def _check_replaceable(target: Path, names: list[str], replace: bool) -> None:
    present = [
        Path(parent, name)
        for parent, folders, files in os.walk(target)
        for name in (*files, *(one for one in folders if Path(parent, one).is_symlink()))
    ]
    for file in sorted(present):
        is_ours = file.relative_to(target).as_posix() in names or file.name == ".DS_Store"
        if not is_ours or (file.suffix.lower() == ".onnx" and not _is_export(file)):
            raise InputError(
                f"{target} holds {file.relative_to(target)}, which is not from an earlier export of this folder and "
                "would be lost. Name a new folder."
            )
    if present and not replace:
        check_absent([target])


def _is_export(file: Path) -> bool:
    with contextlib.suppress(InputError):
        return is_export(open_model(file))
    return False


def write_folder(
    plan: FolderPlan, path: StrPath, progress: Progress, beside: Mapping[Path, str], replace: bool
) -> tuple[dict[str, Written], int]:
    """What was written for each component, and the size of the whole. The models are not run."""
    folder, target, written = plan.folder, as_path(path), dict[str, Written]()
    check_folder_output(folder, target, beside, variant=plan.variant, replace=replace)
    outside = {file: text for file, text in beside.items() if not _inside(target, file)}
    with write_errors(target), Scratch(real(target).parent) as scratch, contextlib.ExitStack() as texts:
        draft = scratch / "new"

        def place(name: str) -> Path:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            return draft / name

        for at, (name, (file, data)) in enumerate(file_names(folder, plan.variant).items()):
            step = progress.part(at / len(plan.plans), (at + 1) / len(plan.plans), f"Writing {file}")
            done = write(plan.plans[name], place(file), step, data_name=data)
            paths = {"path": str(target / file), "data_path": done.data_path and str((target / file).with_name(data))}
            written[name] = done.model_copy(update=paths)
        for name, source in folder.copies.items():
            progress.step(1, f"Copying {name}")
            shutil.copyfile(source, place(name))
        with_data = [one.path for one in written.values() if one.data_path]
        if plan.variant and (config := config_for_transformers_js(folder, plan.variant, with_data)):
            place(CONFIG).write_bytes(encoded(config))
        size = sum(file.stat().st_size for file in draft.rglob("*") if file.is_file())
        for other in beside.keys() - outside.keys():
            place(_inside(target, other) or "").write_bytes(encoded(beside[other]))
        streams = texts.enter_context(atomic(*outside, replace=replace)) if outside else []
        for stream, text in zip(streams, outside.values()):
            stream.write(encoded(text))
            stream.flush()
        check_folder_output(folder, target, beside, variant=plan.variant, replace=replace)  # Much time has passed.
        replace_folder(draft, real(target))
    return written, size
