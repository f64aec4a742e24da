"""Reads the ground-truth labels of the examples, for accuracy."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from ...errors import InputError
from ...text import decode_json
from .media.texts import csv_column, csv_table, lines_of
from .readers import read_numpy, reading

Labels = list[Any]  # For each example: a class's number or its name, or an array with a number for each position.
_COLUMNS = ("label", "labels", "class", "target", "category", "y")


def read_labels(path: Path, names: Sequence[str], inputs_stem: str) -> Labels:
    """One label per example. `names` has each example's file name, or "" if it has none."""
    if not path.is_file():
        raise InputError(f"The labels {path} do not exist. Check the path.")
    found = _read(path, inputs_stem)
    if isinstance(found, dict):
        found = _by_file(path, found, names)
    if not isinstance(found, list | np.ndarray) or np.shape(found) == () or len(found) != len(names):
        count = len(found) if isinstance(found, list) or np.ndim(found) else 1
        raise InputError(
            f"{path} has {count:,} labels, and the inputs have {len(names):,} examples. Give one for each."
        )
    return [label.strip() if isinstance(label, str) else label for label in found]


def _read(path: Path, inputs_stem: str) -> Any:
    suffix = path.suffix.lower()
    if suffix in (".npz", ".npy"):
        arrays = read_numpy(path)
        keys = list(arrays) if len(arrays) == 1 else [key for key in (inputs_stem, *_COLUMNS) if key in arrays]
        if not keys:
            raise InputError(
                f"{path} holds {', '.join(arrays) or 'nothing'}. Save the labels as 'labels' or '{inputs_stem}'."
            )
        return arrays[keys[0]]
    if suffix == ".json":
        with reading(path):
            return decode_json(path.read_bytes(), f"The labels file {path}", "Save it again.")
    if suffix in (".csv", ".tsv"):
        header, rows = csv_table(path, _COLUMNS)
        files = csv_column(header, ("file", "filename", "file_name", "image", "path", "name"))
        at = csv_column(header, _COLUMNS)
        if at is None:  # No header: the label stands last, after the file's name if there is one.
            at, files = -1, 0 if len(rows[0]) > 1 else None
        return [row[at] for row in rows] if files is None else {row[files]: row[at] for row in rows}
    return [line for _, line in lines_of(path)]


def _by_file(path: Path, labels: dict[str, Any], names: Sequence[str]) -> Labels:
    by_path = {key.strip().replace("\\", "/"): label for key, label in labels.items()}
    known = {PurePath(key).name: label for key, label in by_path.items()} | by_path
    found = []
    for name in names:
        key = next((key for key in (name, PurePath(name).name, PurePath(name).stem) if key in known), None)
        if key is None:
            raise InputError(
                f"{path} has no label for {name}. Add a row for it."
                if name
                else f"{path} gives labels by file, and these inputs are tensors. List the labels in their order."
            )
        found.append(known[key])
    return found
