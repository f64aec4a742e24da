"""Checks a command's output paths against its inputs and against each other."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from ..system.files import check_absent, check_place, check_target
from ..system.paths import StrPath, as_path, real
from .model import Model, graph_of
from .read import data_locations
from .save import MAX_INLINE_BYTES, total_size


def data_path(export: Path) -> Path:
    """The export's external data file, if it needs one."""
    return export.with_name(export.name + ".data")


def check_outputs(
    model: Model,
    export: StrPath | None = None,
    others: Iterable[StrPath] = (),
    *,
    reads: Iterable[StrPath] = (),
    replace: bool = True,
) -> None:
    """Check that `export`, its data file and `others` can be written without failing or destroying a file.

    None of them may be one of the model's files or of `reads`, a copy of one, or another of the outputs. If `reads`
    has a folder of samples besides its files, none may become one more sample. Without `replace`, none may exist. That
    is checked last, so that `replace` is suggested only where it would help.
    """
    read = list(map(as_path, reads))
    sources = [model.path, *model.data_files, *read]
    written: list[Path] = []
    if export:
        check_target(target := as_path(export), sources)
        written.append(target)
        if _may_be_split(model):
            _check_data_path(target, sources)
            written.append(data_path(target))
    for path in map(as_path, others):
        check_target(path, sources)
        check_place(path, written)
        written.append(path)
    _check_not_samples(written, read)
    if not replace:
        check_absent(written)


def _check_not_samples(written: list[Path], sources: list[Path]) -> None:
    folders = [real(source) for source in sources if source.is_dir()]
    for path in written:
        home = real(path.parent)
        alike = (source for source in sources if source.suffix.lower() == path.suffix.lower())
        if any(map(home.is_relative_to, folders)) and any(real(file.parent) == home for file in alike):
            raise InputError(f"{path} would lie among the samples, and be read as one next time. Choose another path.")


def _may_be_split(model: Model) -> bool:
    """Whether the export may need external data.

    It can outgrow its source, as a constant may be stored in two types.
    """
    graph = graph_of(model)
    return bool(model.data_files) or total_size(graph.proto, graph.weights) * 2 > MAX_INLINE_BYTES


def _check_data_path(export: Path, sources: list[Path]) -> None:
    """The data file may overwrite that of the model which `export` replaces, but not another model's."""
    data = data_path(export)
    check_place(data, sources)
    if not data.exists():
        return
    if not _keeps_weights_in(export, data):
        check_target(data, sources)
    for other in sorted(export.parent.glob("*.onnx")):
        if other.name != export.name and not other.is_symlink() and _keeps_weights_in(other, data):
            raise InputError(f"Writing {data} would overwrite the weights of {other.name}. Choose another path.")


def _keeps_weights_in(model: Path, data: Path) -> bool:
    with contextlib.suppress(InputError):
        return model.is_file() and any(real(model.parent / name) == real(data) for name in data_locations(model))
    return False
