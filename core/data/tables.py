"""Reads lines of text, and CSV and TSV files with their header."""

import csv
import io
import itertools
import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from .readers import reading

SUFFIXES = (".csv", ".tsv")
_TITLE_ROWS = 5  # A spreadsheet's header may stand this far down.
_HEAD_ROWS = 20  # The rows that the layout is read from.
_NO_DELIMITER = "\x1f"  # For a table of one column, whose commas are text.
_LISTED = 12


class TextTable(NamedTuple):
    path: Path
    header: list[str]  # As they are written. Where a file has no header, this is its first row.
    rows: list[list[str]]  # Each as wide as the header.

    @property
    def keys(self) -> list[str]:
        """The header in the form that names are matched in."""
        return list(map(key_of, self.header))

    def quoted(self, at: int) -> str:
        """A column's name, for a message."""
        return f"'{self.header[at].strip()[:40]}'"

    def column(self, at: int) -> list[str]:
        return [row[at] for row in self.rows]

    def find(self, name: str, option: str) -> int:
        """The column that the user named with `option`."""
        if key_of(name) not in self.keys:
            raise self.refusal(f"There is no column '{name}'.", option)
        return self.keys.index(key_of(name))

    def refusal(self, why: str, option: str) -> InputError:
        """Lists the columns, for the user to name one with `option`."""
        names = [" ".join(name.split()) for name in self.header]
        words: dict[str, Any] = {
            "path": str(self.path),
            "listed": ", ".join(f"'{name[:40]}'" for name in names[:_LISTED]) + ", …" * bool(names[_LISTED:]),
            "columns": "\n".join(names),  # For a front end to offer.
            "why": why,
            "option": Option(option),
        }
        cause = "{path} has the columns {listed}. {why}"
        return InputError(Diagnostic("no_column", cause, "Name it with {option}.", **words))


def key_of(name: str) -> str:
    """A column's name for comparing: "File Name" is file_name."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _text(path: Path) -> str:
    with reading(path):
        data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from None
    return text.removesuffix("\x1a")


def lines_of(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    return [(number, line) for number, line in enumerate(re.split(r"\r\n|\r|\n", _text(path)), 1) if line.strip()]


def read_table(path: Path, known: Collection[str]) -> TextTable:
    """`known` has the `key_of` each column name that the caller expects, which tells a header from a title."""
    text = re.sub(r"\Asep=.\r?\n", "", _text(path))
    csv.field_size_limit(2**31 - 1)
    is_tsv = path.suffix.lower() == ".tsv"
    delimiter, start = _layout(path, text, "\t,;|" if is_tsv else ",;\t|", known)
    rows = _rows(path, text, delimiter, is_raw=delimiter == "\t" or (is_tsv and delimiter == _NO_DELIMITER))[start:]
    if not rows:
        raise InputError(f"{path} is empty. Give a file with one row for each example.")
    is_short = any(len(row) < len(rows[0]) for row in rows)
    if delimiter == "\t" and is_short and any(cell.startswith('"') for row in rows for cell in row):
        rows = _rows(path, text, delimiter, is_raw=False)[start:]  # Not every line is a row, so quotes do span lines.
    header, *body = rows
    for row in body:
        if "".join(row[len(header) :]).strip():
            named = "a tab" if delimiter == "\t" else f"'{delimiter}'"
            raise InputError(
                f"In {path}, the row that starts with '{row[0][:40]}' has more cells than the header. "
                f"Give a CSV with quotes round a text that holds {named}, or a .txt with one text a line."
            )
    return TextTable(path, header, [[*row, *[""] * len(header)][: len(header)] for row in body])


def _rows(path: Path, text: str, delimiter: str, *, is_raw: bool, head: int | None = None) -> list[list[str]]:
    """The rows that are not blank. With `head` only that many, and a stray quote is tolerated.

    With `is_raw`, a quote does not span lines. In TSV data sets it is mostly text, and need not be closed.
    """
    quoting: Any = csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=not head)
    rows, line = list[list[str]](), 1
    try:
        for row in itertools.islice(reader, head):
            rows += [list(map(_unquoted, row)) if is_raw else row] * bool("".join(row).strip(",;\t| "))
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = 'Close the quote, and write a quote inside a cell as "". Or give a .txt with one text a line.'
        raise InputError(f"The row at line {line} of {path} is not valid CSV: {error}. {remedy}") from None
    return rows


def _unquoted(cell: str) -> str:
    """Removes the quotes that a spreadsheet puts round a whole cell."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell


def _layout(path: Path, text: str, delimiters: str, known: Collection[str]) -> tuple[str, int]:
    """The delimiter, and the number of title rows above the header. A title has text in its first cell alone."""

    def is_named(row: list[str]) -> bool:
        return any(key_of(cell) in known for cell in row)

    layouts = []  # Each with its score: whether it has an expected name, then whether its rows have one width.
    for delimiter in delimiters:
        rows = _rows(path, text, delimiter, is_raw=delimiter == "\t", head=_HEAD_ROWS)
        titles = len(list(itertools.takewhile(lambda row: not "".join(row[1:]).strip(), rows[:_TITLE_ROWS])))
        named = [at for at, row in enumerate(rows[: titles + 1]) if is_named(row)]
        if wide := [at for at in named if len(rows[at]) > 1]:
            start = wide[-1]
        else:
            start = titles if titles < min(len(rows), _TITLE_ROWS) else 0
        is_even = len({len(row) for row in rows[start:]}) == 1
        if rows and len(rows[start]) > 1 and (wide or not start or (is_even and not named)):
            layouts.append(((bool(wide), is_even), delimiter, start))
    if layouts:
        return max(layouts, key=lambda layout: layout[0])[1:]
    # One column. A first row of one word is its header, and a longer one may be a title above that.
    rows = _rows(path, text, _NO_DELIMITER, is_raw=False, head=_HEAD_ROWS)[:_TITLE_ROWS]
    first = next((at for at, row in enumerate(rows) if is_named(row) or len(row[0].split()) == 1), 0)
    return _NO_DELIMITER, first if rows and is_named(rows[first]) else 0
