"""Reads prompts from text, JSON Lines and CSV files."""

import csv
import io
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ....errors import InputError
from ....text import decode_json
from ..readers import reading

SUFFIXES = (".txt", ".jsonl", ".csv", ".tsv")
_SINGLE = ("text", "prompt", "sentence", "question", "query", "input", "content")
_PAIRS = (
    ("text", "text_pair"),
    ("sentence1", "sentence2"),
    ("question", "context"),
    ("premise", "hypothesis"),
    ("query", "passage"),
)
_KNOWN = (*_SINGLE, *(first for first, _ in _PAIRS))
_TITLE_ROWS = 5  # A spreadsheet's header may stand this far down.


class Prompt(NamedTuple):
    text: str  # For a chat, its last message.
    pair: str | None = None
    messages: list[dict[str, Any]] | None = None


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


def csv_column(header: Sequence[str], names: Collection[str]) -> int | None:
    return next((header.index(name) for name in names if name in header), None)


def csv_table(path: Path, names: Collection[str]) -> tuple[list[str], list[list[str]]]:
    """The header (the row that holds one of `names`) and the rows below it. Without a header, [] and all rows."""
    text = re.sub(r"\Asep=.\r?\n", "", _text(path))
    tables = {}
    for delimiter in ",;\t|":
        try:
            rows = list(csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path} is not valid CSV: {error}. Save it again.") from None
        rows = tables[delimiter] = [row for row in rows if "".join(row).strip(",;\t| ")]
        for at, row in enumerate(rows[:_TITLE_ROWS]):
            header = [cell.strip().lower() for cell in row]
            if csv_column(header, names) is not None:
                return header, [_to_width(path, cells, len(header), delimiter) for cells in rows[at + 1 :]]
    if not tables[","]:
        raise InputError(f"{path} is empty. Give a file with one row for each example.")
    even = [rows for rows in tables.values() if len({len(row) for row in rows}) == 1 and len(rows[0]) > 1]
    return [], even[0] if even else [[",".join(row)] for row in tables[","]]


def _to_width(path: Path, cells: list[str], width: int, delimiter: str) -> list[str]:
    if "".join(cells[width:]).strip():
        raise InputError(
            f"In {path}, the row that starts with '{cells[0][:40]}' has more cells than the header. "
            f"Put quotes round a text that holds '{delimiter}', or give a .txt with one text a line."
        )
    return [*cells, *[""] * width][:width]


def _prompt(fields: Mapping[str, Any]) -> Prompt | None:
    for first, second in _PAIRS:
        if isinstance(fields.get(first), str) and isinstance(fields.get(second), str):
            return Prompt(fields[first], fields[second])
    return next((Prompt(fields[name]) for name in _SINGLE if isinstance(fields.get(name), str)), None)


def _from_json(path: Path, number: int, line: str) -> Prompt:
    row = decode_json(line, f"Line {number} of {path}", "Write one JSON object a line.")
    if isinstance(row, str):
        return Prompt(row)
    fields = row if isinstance(row, dict) else {}
    messages = fields.get("messages")
    if messages and isinstance(messages, list) and all(isinstance(message, dict) for message in messages):
        return Prompt(str(messages[-1].get("content", "")), messages=messages)
    if prompt := _prompt(fields):
        return prompt
    raise InputError(f'Line {number} of {path} has no text. Write {{"text": "…"}}, or {{"messages": […]}} for a chat.')


def read_prompts(path: Path) -> list[Prompt]:
    suffix = path.suffix.lower()
    if suffix == ".txt":
        return [Prompt(line) for _, line in lines_of(path)]
    if suffix == ".jsonl":
        return [_from_json(path, number, line) for number, line in lines_of(path)]
    header, rows = csv_table(path, _KNOWN)
    if not header and len(rows[0]) > 1:
        raise InputError(f"{path} has no column of text. Name it 'text' or 'prompt' in the first row.")
    prompts = (_prompt(dict(zip(header or ["text"], row))) for row in rows)
    return [prompt for prompt in prompts if prompt and prompt.text.strip()]
