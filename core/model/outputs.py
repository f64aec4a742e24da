"""Which files the export of a model writes, and which it must not overwrite."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError
from ..system.destinations import Destination, check_destinations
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
    has a folder of samples besides its files, none may become one more sample. Without `replace`, none may exist.
    """
    read = list(map(as_path, reads))
    sources = [model.path, *model.data_files, *read]
    check_destinations(_destinations(model, export, others), sources, samples=read, replace=replace)


def _destinations(model: Model, export: StrPath | None, others: Iterable[StrPath]) -> Iterator[Destination]:
    """Lazy, because the data file can be looked up only once the export's own path has passed."""
    if export:
        yield Destination(target := as_path(export))
        if _may_be_split(model):
            yield _data_destination(target)
    yield from (Destination(as_path(other)) for other in others)


def _may_be_split(model: Model) -> bool:
    """Whether the export may need external data.

    It can outgrow its source, as a constant may be stored in two types.
    """
    graph = graph_of(model)
    return bool(model.data_files) or total_size(graph.proto, graph.weights) * 2 > MAX_INLINE_BYTES


def _data_destination(export: Path) -> Destination:
    """The data file may overwrite that of the model which `export` replaces, but not another model's."""
    data = as_path(data_path(export))
    if not data.exists():
        return Destination(data)
    others = (one for one in sorted(export.parent.glob("*.onnx")) if one.name != export.name and not one.is_symlink())
    owner = next((other.name for other in others if _keeps_weights_in(other, data)), "")
    return Destination(data, may_equal_source=_keeps_weights_in(export, data), weights_of=owner)


def _keeps_weights_in(model: Path, data: Path) -> bool:
    with contextlib.suppress(InputError):
        return model.is_file() and any(real(model.parent / name) == real(data) for name in data_locations(model))
    return False
