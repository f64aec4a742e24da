"""Reads the ground-truth labels of the examples, for accuracy."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..text import decode_json
from . import tables
from .readers import read_numpy, reading
from .tables import TextTable, key_of

Labels = list[Any]  # For each example: a class's number or its name, or an array with a number for each position.
LABEL_COLUMNS = ("label", "labels", "class", "target", "category", "y")
_FILE_COLUMNS = ("file", "filename", "file_name", "image", "path")
_Parts = tuple[str, ...]


class LabelledExamples(NamedTuple):
    """What the labels are for."""

    names: Sequence[str]  # Each example's file, relative to `source`; or its text; or "" for tensors.
    are_files: bool
    source: Path  # The inputs' file or folder.


def read_labels(path: Path, examples: LabelledExamples, column: str | None, notes: set[str]) -> Labels:
    """One label per example. `column` is the one that the user named, if any."""
    if not path.is_file():
        raise InputError(f"The labels {path} do not exist. Check the path.")
    suffix = path.suffix.lower()
    if suffix in tables.SUFFIXES:
        found = _from_table(path, examples, column, notes)
    elif suffix in (".npz", ".npy"):
        found = _from_arrays(path, examples.source.stem)
    elif suffix == ".json":
        found = _from_json(path, examples)
    else:
        found = [line for _, line in tables.lines_of(path)]
    if len(found) != len(examples.names):
        counts = f"{len(found):,} labels, and the inputs have {len(examples.names):,} examples"
        raise InputError(f"{path} has {counts}. Give one for each.")
    return [label.strip() if isinstance(label, str) else label for label in found]


def _from_arrays(path: Path, inputs_stem: str) -> Labels:
    arrays = read_numpy(path)
    keys = list(arrays) if len(arrays) == 1 else [key for key in (inputs_stem, *LABEL_COLUMNS) if key in arrays]
    if not keys:
        raise InputError(
            f"{path} holds {', '.join(arrays) or 'nothing'}. Save the labels as 'labels' or '{inputs_stem}'."
        )
    return list(np.atleast_1d(arrays[keys[0]]))


def _from_json(path: Path, examples: LabelledExamples) -> Labels:
    with reading(path):
        found = decode_json(path.read_bytes(), f"The labels file {path}", "Save it again.")
    if isinstance(found, dict):
        found = _by_file(path, list(found), list(found.values()), examples)
    for number, label in enumerate(found := found if isinstance(found, list) else [found], 1):
        if not all(isinstance(item, str | int | float) for item in (label if isinstance(label, list) else [label])):
            raise InputError(f"Label {number} of {path} is no class. Give its number or name, or a flat list of those.")
    return found


def _from_table(path: Path, examples: LabelledExamples, column: str | None, notes: set[str]) -> Labels:
    table = tables.read_table(path, {*LABEL_COLUMNS, *_FILE_COLUMNS, key_of(column or "label")})
    keys = table.keys
    named = ["label"] if "label" in keys else [key for key in LABEL_COLUMNS if key in keys]
    is_data = not column and not named and _is_data(table, examples)
    if is_data:
        table = table._replace(rows=[table.header, *table.rows])
    matches = [_matches(table.column(at), examples) for at in range(len(keys))]
    rest = [at for at, count in enumerate(matches) if len(keys) == 1 or count < max(matches) or not any(count)]
    if column or len(named) == 1:
        at = table.find(column or named[0], "label-column")
    elif len(rest) == 1:
        at = rest[0]
    elif is_data:
        raise InputError(
            f"{path} has no header, so it is not plain which column holds the label. Add one with 'label'."
        )
    else:
        raise table.refusal("It is not plain which holds the label.", "label-column")
    titles = [f"number {other + 1}" if is_data else table.quoted(other) for other in range(len(keys))]
    lead = f"The labels are {'column' if is_data else 'the column'} {titles[at]} of {path.name}"
    others = [other for other in range(len(keys)) if other != at]
    by = max(others, key=matches.__getitem__, default=None)
    if by is not None and not any(matches[by]):
        by = next((other for other in others if keys[other] in _FILE_COLUMNS and not any(examples.names)), None)
    if by is None and others and examples.are_files:
        cause = f"No column of {path} names the inputs' files, such as {examples.names[0]}."
        raise InputError(f"{cause} Add one, or leave only the labels, in the files' order.")
    if by is None:
        notes.add(f"{lead}, in their order.")
        return table.column(at)
    notes.add(f"{lead}, matched to the files by {titles[by]}.")
    return _by_file(path, table.column(by), table.column(at), examples)


def _is_data(table: TextTable, examples: LabelledExamples) -> bool:
    """Whether the first row is data and not a header. The caller has found no label column's name in it."""
    if len(table.header) == 1:
        return len(table.rows) != len(examples.names)
    return any(_matches(table.header, examples)) or any(cell.strip().isdecimal() for cell in table.header)


def _parts(name: str) -> _Parts:
    return tuple(part for part in name.strip().replace("\\", "/").split("/") if part not in ("", "."))


def _matches(cells: Iterable[str], examples: LabelledExamples) -> tuple[int, int]:
    """How many of the examples' files these cells name: with their ending, and without it."""
    if not examples.are_files:
        return 0, 0
    given = {part for cell in cells for part in _parts(cell)[-1:]}
    own = [_parts(name)[-1] for name in examples.names]
    return sum(name in given for name in own), sum(os.path.splitext(name)[0] in given for name in own)


def _by_file(path: Path, files: Sequence[str], labels: Labels, examples: LabelledExamples) -> Labels:
    """A row may give more of a file's path than the inputs do, or less, as long as only one file can be meant."""
    if not examples.are_files:
        raise InputError(f"{path} gives labels by file, and these inputs are no files. List the labels in their order.")
    whole: dict[_Parts, list[int]] = defaultdict(list)  # The rows by their path, and by each tail of it.
    ending: dict[_Parts, list[int]] = defaultdict(list)
    for row, parts in enumerate(map(_parts, files)):
        whole[parts].append(row)
        for at in range(len(parts)):
            ending[parts[at:]].append(row)

    def rows_for(parts: _Parts) -> list[int]:
        longer = ending.get((examples.source.name, *parts)) or ending.get(parts)
        shorter = (whole[parts[at:]] for at in range(1, len(parts)) if parts[at:] in whole)
        return whole.get(parts) or longer or next(shorter, [])

    found, owners = [], dict[int, str]()
    for name in examples.names:
        rows = rows_for(_parts(name)) or rows_for(_parts(os.path.splitext(name)[0]))
        if not rows:
            raise InputError(f"{path} has no label for {name}. Add a row for it.")
        if len(different := list(dict.fromkeys(str(labels[row]).strip() for row in rows))) > 1:
            cause = f"{path} gives {name} conflicting labels: '{different[0]}' and '{different[1]}'."
            raise InputError(f"{cause} Keep one row for it.")
        if (other := owners.setdefault(rows[0], name)) != name:
            cause = f"In {path}, the row for '{files[rows[0]]}' could mean {other} or {name}."
            raise InputError(f"{cause} Give each file's path, with its folder and its ending.")
        found.append(labels[rows[0]])
    return found
