"""Reads prompts from text, JSON Lines and CSV files, and chooses the columns that hold them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from ...text import decode_json, format_count
from .. import tables
from ..labels import LABEL_COLUMNS
from ..spec import InputSpec, check_sample_count
from ..tables import TextTable, key_of

SUFFIXES = (".txt", ".jsonl", *tables.SUFFIXES)
_INSTRUCTION = ("instruction", "input"), ("instruction", "context")  # Each makes one prompt.
_PAIRS = (
    *_INSTRUCTION,
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("question", "context"),
    ("question", "sentence"),
    ("premise", "hypothesis"),
    ("query", "passage"),
    ("query", "document"),
)
_WHOLE = ("text", "prompt")  # A column with such a name is the whole input, and not half of a pair.
_SINGLE = (*_WHOLE, "sentence", "question", "query", "input", "content", "instruction")
_INPUTS = {*_SINGLE, *(name for pair in _PAIRS for name in pair), "system"}
_ANSWERS = {*LABEL_COLUMNS, "output", "response", "completion"}
_LOOKED_AT = 100  # How many rows are read to guess what a column holds.


class Prompt(NamedTuple):
    text: str  # For a chat, its last message.
    pair: str | None = None
    messages: list[dict[str, Any]] | None = None
    label: Any = None  # From the label column of the same row.


def _text_columns(table: TextTable, spec: InputSpec) -> list[int]:
    """One column, or the two of a pair. Raises if the choice is ambiguous."""
    if spec.columns:
        return [table.find(name, "column") for name in spec.columns]
    keys, rows = table.keys, table.rows[:_LOOKED_AT]
    free = [at for at, key in enumerate(keys) if key not in (*_ANSWERS, key_of(spec.label_column or "label"))]

    def often(at: int, pattern: str) -> bool:
        return 4 * sum(bool(re.search(pattern, row[at])) for row in rows) > len(rows)

    worded = [at for at in free if often(at, r"[^\W\d]")]  # Neither empty nor numbers.
    choices = (*_PAIRS, *((name,) for name in _SINGLE))
    names = next((names for names in choices if set(names) <= {keys[at] for at in free}), ())
    chosen = [keys.index(name) for name in names] or worded[:1]

    def may_be_input(at: int) -> bool:
        if not names or keys[at] in _INPUTS or keys[at].startswith(names[0]):
            return True
        return len(names) == 1 and names[0] not in _WHOLE and often(at, r"\S\s+\S")

    filled = [at for at in free if at in worded or (keys[at] in _INPUTS and any(row[at].strip() for row in rows))]
    if not chosen or any(may_be_input(at) for at in filled if at not in chosen):
        raise table.refusal("It is not plain which column holds the text, or which two hold a pair.", "column")
    return chosen


def _from_table(table: TextTable, spec: InputSpec, notes: set[str]) -> list[Prompt]:
    chosen, keys = _text_columns(table, spec), table.keys
    names = [table.quoted(at) for at in chosen]
    is_joined = tuple(keys[at] for at in chosen) in _INSTRUCTION
    how = f"the column {names[0]}" if len(names) == 1 else f"the columns {' and '.join(names)}"
    how += ", joined" if is_joined else ", as pairs" * (len(names) > 1)
    notes.add(f"The texts of {table.path.name} are {how}.")
    label = keys.index("label") if "label" in keys else None
    if spec.label_column and not spec.labels:
        label = table.find(spec.label_column, "label-column")
    prompts = []
    for row in table.rows:
        parts = [row[at] for at in chosen]
        parts = ["\n\n".join(part for part in parts if part.strip())] if is_joined else parts
        prompts.append(Prompt(parts[0], parts[1] if parts[1:] else None, label=None if label is None else row[label]))
    return prompts


def _from_csv(path: Path, spec: InputSpec, notes: set[str]) -> list[Prompt]:
    named = {key_of(name) for name in (*spec.columns, spec.label_column or "label")}
    table = tables.read_table(path, {*_INPUTS, *named})
    check_sample_count(len(table.rows))
    if len(table.header) > 1 or spec.columns or spec.label_column or key_of(table.header[0]) in LABEL_COLUMNS:
        return _from_table(table, spec, notes)
    first, words = table.header[0], key_of(table.header[0]).split("_")
    if len(first.split()) == 1 or (len(words) < 4 and not _INPUTS.isdisjoint(words)):
        return _from_table(table, spec.changed(columns=(first,)), notes)
    notes.add(f"{path.name} has no header, so its first row is a text too.")
    return [Prompt(text) for text in (first, *table.column(0))]


def _is_chat(fields: dict[str, Any]) -> bool:
    messages = fields.get("messages")
    return bool(messages) and isinstance(messages, list) and all(isinstance(message, dict) for message in messages)


def _from_jsonl(path: Path, lines: Sequence[tuple[int, str]], spec: InputSpec, notes: set[str]) -> list[Prompt]:
    """The objects that have the same fields are read as one table."""
    prompts: dict[int, Prompt] = {}
    alike: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for number, line in lines:
        row = decode_json(line, f"Line {number} of {path}", "Write one JSON object a line.")
        if isinstance(row, str):
            prompts[number] = Prompt(row)
        elif isinstance(row, dict) and _is_chat(row) and not spec.columns:
            prompts[number] = Prompt(str(row["messages"][-1].get("content", "")), messages=row["messages"])
        elif isinstance(row, dict) and any(isinstance(value, str) for value in row.values()):
            cells = {name: str(value) for name, value in row.items() if type(value) in (str, int, float)}
            alike[tuple(cells)][number] = list(cells.values())
        else:
            remedy = 'Write {"text": "…"}, or {"messages": […]} for a chat.'
            raise InputError(f"Line {number} of {path} has no text. {remedy}")
    for names, rows in alike.items():
        prompts.update(zip(rows, _from_table(TextTable(path, list(names), list(rows.values())), spec, notes)))
    return [prompts[number] for number in sorted(prompts)]


def read_prompts(path: Path, spec: InputSpec, notes: set[str]) -> list[Prompt]:
    suffix = path.suffix.lower()
    if suffix in tables.SUFFIXES:
        prompts = _from_csv(path, spec, notes)
    else:
        check_sample_count(len(lines := tables.lines_of(path)))
        prompts = [Prompt(line) for _, line in lines] if suffix == ".txt" else _from_jsonl(path, lines, spec, notes)
    kept = [prompt for prompt in prompts if prompt.text.strip()]
    if blank := len(prompts) - len(kept):
        notes.add(f"Left out, for having no text: {format_count(blank, 'row')} of {path.name}.")
    return kept
