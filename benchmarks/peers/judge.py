"""Judge converted models, by the same means whichever tool made them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import SCRIPTS, Finished, run_all
from .tools import HALFWISE_IMPORTS, HALFWISE_PYTHON, HALFWISE_SCRIPT

Json = dict[str, Any]


@dataclass(frozen=True)
class Conversion:
    source: Path
    target: Path
    inputs: Path
    """The sample on which the error is measured."""
    failure: str | None


@dataclass(frozen=True)
class Calibration:
    """What is known about a conversion. Each step needs the one before it; `problem` says where that stopped."""

    problem: str | None
    description: Json | None = None
    """From scripts/describe.py."""
    comparison: Json | None = None
    """From `halfwise compare`."""


def describe_sources(models: Sequence[Path], timeout: int) -> list[Json]:
    descriptions = _describe(models, timeout)
    for model, description in zip(models, descriptions):
        if "error" in description:
            raise RuntimeError(f"{model} cannot be read: {description['error']}")
    return descriptions


def examine(conversions: Sequence[Conversion], device: str, timeout: int) -> list[Calibration]:
    written = [conversion for conversion in conversions if not conversion.failure]
    descriptions = dict(zip(written, _describe([conversion.target for conversion in written], timeout)))
    loading = [each for each in written if "error" not in descriptions[each] and not descriptions[each]["load_error"]]
    comparisons = dict(zip(loading, _compare(loading, device, timeout)))
    return [_evidence(each, descriptions.get(each), comparisons.get(each)) for each in conversions]


def _evidence(conversion: Conversion, description: Json | None, comparison: Json | None) -> Calibration:
    if description is None:
        return Calibration(f"conversion failed: {conversion.failure}")
    if "error" in description:
        return Calibration(f"does not load: {description['error']}")
    if comparison is None:
        return Calibration(f"does not load: {description['load_error']}", description)
    if "outputs" not in comparison:
        return Calibration(f"could not be measured: {comparison['error']}", description)
    checker_error = description["checker_error"]
    return Calibration(f"fails the checker: {checker_error}" if checker_error else None, description, comparison)


def _describe(models: Sequence[Path], timeout: int) -> list[Json]:
    commands = [[SCRIPTS / "describe.py", model] for model in models]
    return [_json(process) for process in run_all(HALFWISE_PYTHON, commands, timeout, ("onnx", "onnxruntime"))]


def _compare(conversions: Sequence[Conversion], device: str, timeout: int) -> list[Json]:
    commands: list[list[str | Path]] = [
        [HALFWISE_SCRIPT, "compare", each.source, "--mixed", each.target, "--inputs", each.inputs]
        for each in conversions
    ]
    commands = [[*command, "--device", device, "--json"] for command in commands]
    preload = HALFWISE_IMPORTS if device == "cpu" else ()  # A GPU run gets a process that was never forked.
    return [_json(process) for process in run_all(HALFWISE_PYTHON, commands, timeout, preload)]


def _json(process: Finished) -> Json:
    try:
        return json.loads(process.stdout)
    except ValueError:
        return {"error": process.failure or "no JSON was printed"}
