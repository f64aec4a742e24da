"""What the speed and quality benchmarks share."""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from .peers.machine import describe_machine
from .peers.models import build_missing
from .peers.processes import Finished, run_all
from .peers.tools import HALFWISE_SCRIPT

Rows = Iterator[Sequence[str]]


@contextlib.contextmanager
def fresh(work: Path) -> Iterator[Path]:
    """An empty folder, which is also this process's cache: nothing is resumed from an earlier run."""
    with tempfile.TemporaryDirectory(dir=work) as folder, mock.patch.dict(os.environ, HALFWISE_CACHE_DIR=folder):
        yield Path(folder)


def process(*command: str | Path, timeout: int = 900) -> Finished:
    """A Python script in a process of its own, with an empty cache. Gives its time and its peak memory."""
    (finished,) = run_all(Path(sys.executable), [command], timeout=timeout)
    if finished.failure:
        raise RuntimeError(f"{command}: {finished.failure} {finished.stdout[:300]}")
    return finished


def halfwise(*arguments: str | Path) -> Finished:
    return process(HALFWISE_SCRIPT, *arguments)


def compared(*arguments: str | Path) -> dict[str, Any]:
    """The JSON of `halfwise compare`, whether the model passes or fails."""
    (finished,) = run_all(Path(sys.executable), [[HALFWISE_SCRIPT, "compare", *arguments, "--json"]], timeout=900)
    if finished.status not in (0, 1):
        raise RuntimeError(f"{arguments}: {finished.failure} {finished.stdout[:300]}")
    return json.loads(finished.stdout)


def real_model(name: str, work: Path) -> Path:
    build_missing([name], work)
    return work / "models" / name / "model.onnx"


def run(description: str | None, header: Sequence[str], parts: Mapping[str, Callable[[Path], Rows]]) -> None:
    """Prints one Markdown table, a row at a time."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work", help="default: benchmarks/work")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    print("; ".join(f"{key}: {value}" for key, value in describe_machine().items()), end="\n\n")
    print("|", " | ".join(header), "|\n|" + "---|" * len(header))
    for name in arguments.only:
        with fresh(arguments.work.resolve()):
            for row in parts[name](arguments.work.resolve()):
                print("|", " | ".join(row), "|", flush=True)
