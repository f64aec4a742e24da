"""The saved-work format. docs/workbench.md describes it, and every later version must read format 1."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

import core
from core.internal import Layout

FORMAT = 1
HASH_LENGTH = 16
ALONE = ""  # In place of a component's name, for a file that was opened alone.


def now() -> datetime:
    return datetime.now(UTC)


def device_kind(name: str) -> str:
    """Such as "cuda", for "cuda:1". A target's own device has the target's name as its kind."""
    return name.partition(":")[0]


class PlanChoice(BaseModel, frozen=True):
    """A plan's options, and the stored plan that they came from. With the model and its ranges, they give the plan.

    In work.json, the fields of `options` stand beside the others. A folder's choice is only `components` and `layout`.
    """

    options: core.Options = core.Options()
    locked: str | None = None  # The stored plan that is replayed, until the next edit.
    basis: str | None = None  # The stored plan that edits started from. Its op table and its ranges still apply.
    since: datetime | None = None  # When the first of those edits was made.
    components: dict[str, "PlanChoice"] = {}
    layout: Layout | None = None  # Of a folder's export. None is that of the source.

    @model_validator(mode="before")
    @classmethod
    def _nested(cls, fields: Any) -> Any:
        return {"options": fields, **fields}

    @model_serializer(mode="wrap")
    def _flat(self, dump: Any) -> dict[str, Any]:
        fields = dump(self)
        options = fields.pop("options", {})  # pydantic calls this twice for a model that holds its own kind.
        return options | {key: value for key, value in fields.items() if value or key not in ("components", "layout")}

    @classmethod
    def of(cls, parts: dict[str, "PlanChoice"], layout: Layout | None = None) -> "PlanChoice":
        """The choice that has these parts, by component."""
        return parts[ALONE] if ALONE in parts else cls(components=parts, layout=layout)

    def part(self, component: str) -> "PlanChoice":
        return self if component == ALONE else self.components.get(component, PlanChoice())

    @property
    def parts(self) -> list["PlanChoice"]:
        return list(self.components.values()) or [self]

    def edited(self, options: core.Options) -> "PlanChoice":
        """A replay ends with its first edit, and becomes the basis."""
        if self.locked:
            return PlanChoice(options=options, basis=self.locked, since=now())
        return self.model_copy(update={"options": options})


class Saved(BaseModel):
    """One file."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: int = FORMAT
    time: datetime = Field(default_factory=now)


class SavedWork(Saved):
    """work.json: the model, the current plan and the settings."""

    model: str  # The path of its file, or of its folder.
    title: str
    name: str = ""  # The user's own title for it, if any.
    about: str = ""  # The model's size and outputs, which tell apart models with one title.
    choice: PlanChoice = PlanChoice()
    inputs: core.InputSpec = core.InputSpec()
    holdout: core.InputSpec | None = None
    waiting: core.InputSpec | None = None  # Inputs that cannot be used until the user names a processor or a column.
    waiting_columns: tuple[str, ...] = ()  # Of a table that waits: those to choose among.
    bounds: core.Bounds = core.Bounds()  # Those that the user typed.
    device: str = "auto"
    latency: bool = True
    mixed: str | None = None  # The path of another converter's file, which the File tab shows.
    blame_budget: float | None = None  # Seconds.

    @property
    def label(self) -> str:
        return self.name or self.title

    @property
    def edited_inputs(self) -> core.InputSpec:
        """The inputs that the Inputs page edits: those that wait, or else those in use."""
        return self.waiting or self.inputs

    @property
    def unchosen_columns(self) -> tuple[str, ...]:
        return self.waiting_columns if self.waiting else ()

    @property
    def specs(self) -> list[core.InputSpec]:
        return [spec for spec in (self.inputs, self.holdout, self.waiting) if spec]

    def uses(self, folder: Path) -> bool:
        """Whether it names `folder`, or a file in it."""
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
    """view.json: how the graph was last shown, so that a reload shows the same."""

    graph: str = ""  # The graph that `excerpt` refers to.
    colouring: str = "Intent"
    converted: bool = False
    shapes: bool = False
    excerpt: tuple[int, int] | None = None
    mixed: str | None = None  # The converted file that the view last switched to.
    tour_step: int = 0
    component: str = ALONE


class SavedTransfer(Saved):
    """transfer.json: the plan of another export that the Transfer tab shows, until the user closes it."""

    source: str  # What the user knows that plan as.
    plan: str  # Its text.
    overrides: tuple[core.Override, ...] | None = None  # In place of its own.
    options: core.Options | None = None  # In place of its other options.
    can_replay: bool = False  # It has this model's graph, and only other weights.
    basis: str | None = None  # The name of the stored plan that it gave, once it was carried over.


class Measured(Saved):
    inputs: str  # A hash of the samples, then one of any columns, labels, tokens to generate and kinds.

    @property
    def samples(self) -> str:
        """The part of `inputs` that stays when only the way of judging the outputs changes."""
        return self.inputs[:HASH_LENGTH]


class SavedRanges(Measured):
    """ranges.json, from the latest real inputs; synthetic_ranges.json, from the latest made-up ones."""

    ranges: core.Ranges


class SavedRun(Measured):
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
    device: str = ""  # The one that its job asked for, which may be "auto". Empty in older saved work.
    folder: core.FolderComparison | None = None  # All that was measured of a folder. `comparison` is what decides.

    @property
    def device_name(self) -> str:
        """What a job must ask for to run where this run did. A comparison alone lacks the GPU's number."""
        return self.device if device_kind(self.device) == self.comparison.device else self.comparison.device

    @property
    def component(self) -> str:
        """The first of the components that `comparison` is of."""
        return self.folder.deciding_run.components[0] if self.folder else ALONE

    def narrowed(self, part: core.FolderRun) -> "SavedRun":
        """As if a folder's run had made only this one of its measurements."""
        return self.model_copy(update={"comparison": part.comparison, "folder": core.FolderComparison(runs=(part,))})

    @property
    def is_proposal(self) -> bool:
        """Whether its plan was only offered. Such a run says nothing about the user's plan until it is applied."""
        return self.origin == "tune" or self.set_aside


class BlameRecord(Measured):
    blame: core.Blame
    # The bounds by which blame weighted the outputs. None in older saved work, which weighted all alike.
    bounds: core.Bounds | None = None

    def is_for(self, bounds: core.Bounds) -> bool:
        """Whether the ranking holds for these bounds. Any single bound for all outputs gives the same ranking."""
        return self.bounds in (None, bounds) or not (bounds.outputs or (self.bounds and self.bounds.outputs))


class SavedBlame(BlameRecord):
    """blame.json: the latest."""

    digest: str


class SavedFileBlame(BlameRecord):
    """file_blame.json: the latest of another converter's file."""

    file: str  # A hash of that file's path, size and time.


class SavedTuning(Measured):
    """tuning.json: the latest."""

    bounds: core.Bounds
    tuning: core.Tuning
