"""The saved-work format. docs/workbench.md describes it, and every later version must read format 1."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

import core

FORMAT = 1


def now() -> datetime:
    return datetime.now(UTC)


class Choice(core.Options):
    """A plan's options, and the stored plan that they came from. With the model and its ranges, they give the plan."""

    locked: str | None = None  # The stored plan that is replayed, until the next edit.
    basis: str | None = None  # The stored plan that edits started from. Its op table and its evidence still apply.
    since: datetime | None = None  # When the first of those edits was made.

    @classmethod
    def replaying(cls, plan: core.Plan, name: str) -> "Choice":
        return cls().like(plan).model_copy(update={"locked": name})

    def edited(self, **fields: Any) -> "Choice":
        start = {"basis": self.locked, "since": now(), "locked": None} if self.locked else {}
        return self.model_copy(update=start | fields)

    def like(self, plan: core.Plan) -> "Choice":
        """With the options and overrides of `plan`."""
        return self.edited(**dict(plan.options))

    @property
    def options(self) -> dict[str, Any]:
        """For `resolve` and `Plan.edit`."""
        return {name: getattr(self, name) for name in core.Options.model_fields}


class Saved(BaseModel):
    """One file."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: int = FORMAT
    time: datetime = Field(default_factory=now)


class Work(Saved):
    """work.json: the model, the current plan and the settings."""

    model: str
    title: str
    name: str = ""  # The user's own title for it, if any.
    about: str = ""  # The model's size and outputs, which tell apart models with one title.
    choice: Choice = Choice()
    inputs: core.InputSpec = core.InputSpec()
    holdout: core.InputSpec | None = None
    waiting: core.InputSpec | None = None  # Inputs that cannot be used until the user names a processor or a column.
    waiting_columns: tuple[str, ...] = ()  # Of a table that waits: those to choose among.
    bounds: core.Bounds = core.Bounds()  # Those that the user typed.
    device: str = "auto"
    latency: bool = True
    mixed: str | None = None  # The path of another converter's file, which is looked into beside the plan.
    blame_budget: float | None = None  # Seconds.

    @property
    def label(self) -> str:
        return self.name or self.title

    @property
    def specs(self) -> list[core.InputSpec]:
        return [spec for spec in (self.inputs, self.holdout, self.waiting) if spec]

    def uses(self, folder: Path) -> bool:
        """Whether it names a file in `folder`."""
        named = (path for spec in self.specs for path in (spec.path, spec.labels, spec.processor))
        return any(Path(path).is_relative_to(folder) for path in (self.model, self.mixed, *named) if path)


class SavedResources(Saved):
    """resources.json, beside the folders of all work: the arguments of `core.Resources`."""

    jobs: int = 1
    cluster: str = ""
    memory: str = ""

    @property
    def options(self) -> dict[str, Any]:
        return {"jobs": self.jobs, "cluster": self.cluster, "memory": self.memory}


class SavedView(Saved):
    """view.json: how the graph was last looked at, so that a reload shows the same."""

    graph: str = ""  # The graph that `excerpt` refers to.
    colouring: str = "Intent"
    converted: bool = False
    shapes: bool = False
    excerpt: tuple[int, int] | None = None
    mixed: str | None = None  # The converted file that the view was last turned to.
    tour_step: int = 0


class SavedTransfer(Saved):
    """transfer.json: the plan of another export that the Transfer tab shows, until the user closes it."""

    source: str  # What the user knows that plan as.
    plan: str  # Its text.
    overrides: tuple[core.Override, ...] | None = None  # In place of its own.
    options: core.Options | None = None  # In place of its other options.
    can_replay: bool = False  # It has this model's graph, and only other weights.
    basis: str | None = None  # The name of the stored plan that it gave, once it was carried over.


class Measured(Saved):
    inputs: str  # A hash of the inputs that it was measured on.


class SavedRanges(Measured):
    """ranges.json, from the latest real inputs; synthetic_ranges.json, from the latest made-up ones."""

    ranges: core.Ranges


class Run(Measured):
    """runs/NUMBER.json."""

    number: int
    origin: Literal["compare", "blame", "tune", "mend"]
    plan: str  # The name of its locked plan in plans/.
    digest: str
    dtype: str
    overrides: int
    summary: core.Summary
    comparison: core.Comparison
    set_aside: bool = False  # A fix that was not applied, since the user had edited the plan meanwhile.

    @property
    def is_proposal(self) -> bool:
        """Whether its plan was only offered. Such a run says nothing about the user's plan until it is applied."""
        return self.origin == "tune" or self.set_aside


class Ranked(Measured):
    blame: core.Blame
    # Those that weighed its outputs. None in older saved work, which weighed all alike.
    bounds: core.Bounds | None = None

    def is_for(self, bounds: core.Bounds) -> bool:
        """Whether the ranking holds for these bounds. Any single bound for all outputs gives the same ranking."""
        return self.bounds in (None, bounds) or not (bounds.outputs or (self.bounds and self.bounds.outputs))


class SavedBlame(Ranked):
    """blame.json: the latest."""

    digest: str


class SavedFileBlame(Ranked):
    """file_blame.json: the latest of another converter's file."""

    file: str  # A hash of that file's path, size and time.


class SavedTuning(Measured):
    """tuning.json: the latest."""

    bounds: core.Bounds
    tuning: core.Tuning
