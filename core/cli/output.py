"""Prints results and messages. Text from a model stays text: no markup is read, and no control code passes."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .. import Progress

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_QUIET_SECONDS = 5


def plain(text: str) -> str:
    text = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(plain(text))


def warn(messages: Iterable[str], label: str = "warning") -> None:
    with contextlib.suppress(OSError):
        sys.stdout.flush()  # So that a log of both streams has them in order.
    for message in messages:
        print(f"{label}: {plain(message)}", file=sys.stderr)


def fail(message: str, status: int, as_json: bool) -> int:
    if as_json:
        print_json({"error": message})
    else:
        warn([message], "error")
    return status


def print_json(value: dict[str, Any]) -> None:
    """NaN and Inf, which JSON does not have, become null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


def table(rows: Sequence[Mapping[str, str]]) -> None:
    """A row maps headings to cells. Empty columns are left out. Nothing is cut or wrapped, so ids can be copied."""
    headings = rows[0].keys() if rows else ()
    cells = [[plain(cell) for cell in row] for row in (headings, *(row.values() for row in rows))]
    widths = {at: max(map(len, column)) for at, column in enumerate(zip(*cells)) if any(column[1:])}
    for row in cells:
        print("  " + "  ".join(row[at].ljust(width) for at, width in widths.items()).rstrip())


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar on a terminal, and in a log a line every few seconds."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def log(fraction: float, message: str) -> None:
            nonlocal last
            if time.monotonic() - last > _QUIET_SECONDS:
                last = time.monotonic()
                with contextlib.suppress(OSError):  # The work is worth more than a log that nobody reads now.
                    print(f"{fraction:4.0%} {plain(message)}", file=sys.stderr)

        yield Progress(log)
        return

    import rich.console
    import rich.progress

    columns = (
        rich.progress.BarColumn(20),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
    )
    with rich.progress.Progress(*columns, console=rich.console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=1)
        yield Progress(lambda fraction, message: bar.update(task, completed=fraction, description=plain(message)))
