"""The real models: build them, then time each tool's conversion and judge its result."""

import contextlib
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests import cuda_stub

from ..make_models import SAMPLE_FILES
from .environments import MODEL_BUILDER
from .judge import Calibration, Conversion, Json, describe_sources, examine
from .processes import Finished, run_all
from .tools import TOKEN_MODELS, Tool, empty_target

MAKE_MODELS = Path(__file__).resolve().parents[1] / "make_models.py"
TOKENS = 8, 128
MOST_RUNS = 3
NO_MORE_RUNS_AFTER_SECONDS = 20


@dataclass(frozen=True)
class ModelResult:
    """One tool on one model. What could not be measured is None, and `problem` says why."""

    model: str
    tool: str
    with_data: bool
    problem: str | None
    valid: bool
    run_seconds: list[float]
    seconds: float | None
    peak_bytes: float | None
    source_bytes: int
    file_bytes: int | None
    heavy_nodes: int
    heavy_low: int | None
    casts_added: int | None
    comparison: Json | None
    census: Json | None
    """What the CUDA provider makes of the file: nodes after fusion, and for token models kernels and traffic."""
    source_census: Json | None


def build_missing(names: Sequence[str], work: Path) -> None:
    folder = work / "models"
    files = ("model.onnx", *SAMPLE_FILES)
    if missing := [name for name in names if not all((folder / name / file).exists() for file in files)]:
        subprocess.run([MODEL_BUILDER.prepare(work), MAKE_MODELS, folder, *missing], check=True, stdout=sys.stderr)


def run_model(name: str, tools: Sequence[Tool], work: Path, device: str, timeout: int) -> list[ModelResult]:
    source = work / "models" / name / "model.onnx"
    (original,) = describe_sources([source], timeout)  # This also warms the page cache, for the first tool as for all.
    results, before = [], _census(source, name)
    for tool in tools:
        for with_data in tool.data_modes:
            folder = work / "converted" / name / (f"{tool.name}-with-data" if with_data else tool.name)
            conversion, runs = _convert(tool, with_data, source, folder, work, timeout)
            (evidence,) = examine([conversion], device, timeout)
            after = None if conversion.failure else _census(conversion.target, name)
            results.append(_result(tool, with_data, conversion, runs, original, evidence, (before, after)))
    return results


def _census(model: Path, name: str) -> Json | None:
    """None without the stub libraries, which `make stub` builds."""
    if not cuda_stub.is_built():
        return None
    with contextlib.closing(cuda_stub.Census()) as census:
        return census(model, TOKENS if name in TOKEN_MODELS else None)


def _convert(
    tool: Tool, with_data: bool, source: Path, folder: Path, work: Path, timeout: int
) -> tuple[Conversion, list[Finished]]:
    runs: list[Finished] = []
    while True:
        target = empty_target(folder)
        runs += run_all(tool.python(work), [tool.command(source, target, with_data)], timeout)
        if runs[-1].failure or len(runs) == MOST_RUNS or sum(run.seconds for run in runs) > NO_MORE_RUNS_AFTER_SECONDS:
            return Conversion(source, target, source.with_name("inputs_holdout.npz"), runs[-1].failure), runs


def _result(
    tool: Tool,
    with_data: bool,
    conversion: Conversion,
    runs: list[Finished],
    original: Json,
    evidence: Calibration,
    censuses: tuple[Json | None, Json | None],
) -> ModelResult:
    written, description = not conversion.failure, evidence.description
    return ModelResult(
        model=conversion.source.parent.name,
        tool=tool.name,
        with_data=with_data,
        problem=evidence.problem,
        valid=description is not None and not (description["checker_error"] or description["load_error"]),
        run_seconds=[run.seconds for run in runs],
        seconds=statistics.median(run.seconds for run in runs) if written else None,
        peak_bytes=statistics.median(run.peak_bytes for run in runs) if written else None,
        source_bytes=conversion.source.stat().st_size,
        file_bytes=sum(file.stat().st_size for file in conversion.target.parent.iterdir()) if written else None,
        heavy_nodes=len(original["heavy"]),
        heavy_low=sum(node["low"] for node in description["heavy"]) if description else None,
        casts_added=description["casts"] - original["casts"] if description else None,
        comparison=evidence.comparison,
        census=censuses[1],
        source_census=censuses[0],
    )
