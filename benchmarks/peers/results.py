"""Everything that one run of the benchmark measured, and the figures derived from it."""

import json
from dataclasses import asdict, dataclass

from .models import ModelResult
from .tools import BASELINE
from .traps import TrapResult


@dataclass(frozen=True)
class Results:
    date: str
    machine: dict[str, str]
    versions: dict[str, dict[str, str]]
    """By tool, then by package."""
    models: list[ModelResult]
    traps: list[TrapResult]

    def ratio(self, row: ModelResult, figure: str) -> float | None:
        """One of the row's figures over the baseline tool's on the same model."""
        baseline = next((each for each in self.models if (each.model, each.tool) == (row.model, BASELINE.name)), None)
        value, base = getattr(row, figure), getattr(baseline, figure, None)
        return value / base if value and base else None

    def passes(self, tool: str, kind: str | None = None) -> tuple[int, int]:
        """How many trap cases the tool passed, and of how many."""
        traps = [trap for trap in self.traps if trap.tool == tool and kind in (None, trap.kind)]
        return sum(trap.problem is None for trap in traps), len(traps)

    def to_json(self) -> str:
        record = asdict(self)
        for row, fields in zip(self.models, record["models"]):
            fields["error"] = worst_error(row)
            fields["time_ratio"] = self.ratio(row, "seconds")
            fields["memory_ratio"] = self.ratio(row, "peak_bytes")
        record["trap_passes"] = {trap.tool: self.passes(trap.tool)[0] for trap in self.traps}
        return json.dumps(record, indent=2, allow_nan=False) + "\n"


def breakage(row: ModelResult) -> str | None:
    """Why a model that ran has no error figure."""
    outputs = row.comparison["outputs"].values() if row.comparison else ()
    if any(output["shape_changed"] for output in outputs):
        return "shape changes"
    if any(output["non_finite"] or output["error"] is None for output in outputs):
        return "NaN or Inf"
    return None


def worst_error(row: ModelResult) -> float | None:
    if not row.comparison or breakage(row):
        return None
    return max(output["error"] for output in row.comparison["outputs"].values())
