"""The saved-work format. docs/workbench.md describes it, and every later version must read format 1."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

import core

FORMAT = 1
DEFAULT_BOUND = 1e-2


def now() -> datetime:
    return datetime.now(UTC)


class Choice(BaseModel):
    """What the user decided about a plan. With the model and its ranges, it gives the plan back."""

    model_config = ConfigDict(frozen=True)

    dtype: Literal["fp16", "bf16"] = "fp16"
    io: Literal["keep", "low"] = "keep"
    opset: int | None = None
    overrides: tuple[core.Override, ...] = ()
    repair: Literal["auto", "off"] = "auto"
    locked: str | None = None  # The stored plan that is replayed, until the next edit.

    @classmethod
    def of(cls, plan: core.Plan, locked: str | None = None) -> "Choice":
        return cls(
            dtype=plan.dtype, io=plan.io, opset=plan.opset, overrides=plan.overrides, repair=plan.repair, locked=locked
        )

    @property
    def options(self) -> dict[str, Any]:
        """For `resolve` and `Plan.edit`."""
        return {name: value for name, value in self if name != "locked"}


class Saved(BaseModel):
    """One file."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: int = FORMAT
    time: datetime = Field(default_factory=now)


class Work(Saved):
    """work.json: the model, the current plan and the settings."""

    model: str
    title: str
    choice: Choice = Choice()
    inputs: core.InputSpec = core.InputSpec()
    holdout: core.InputSpec | None = None
    bounds: core.Bounds = core.Bounds(default=DEFAULT_BOUND)
    device: str = "auto"
    latency: bool = True


class Measured(Saved):
    inputs: str  # A hash of the inputs that it was measured on.


class SavedRanges(Measured):
    """ranges.json."""

    ranges: core.Ranges


class Run(Measured):
    """runs/NUMBER.json."""

    number: int
    origin: Literal["compare", "blame", "tune"]
    plan: str  # The name of its locked plan in plans/.
    digest: str
    dtype: str
    overrides: int
    summary: core.Summary
    comparison: core.Comparison


class SavedBlame(Measured):
    """blame.json: the latest."""

    digest: str
    blame: core.Blame


class SavedTuning(Measured):
    """tuning.json: the latest."""

    bounds: core.Bounds
    tuning: core.Tuning
