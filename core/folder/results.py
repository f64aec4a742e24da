"""What checking, fixing and writing a folder return."""

from ..evaluate.results import Comparison
from ..metrics.bounds import Bounds
from ..perf.results import Latency, Profile
from ..plan.overrides import Override
from ..record import Record
from ..search.results import StopReason


class FolderRun(Record):
    """One measurement: of several components that generate together, or of one by itself."""

    components: tuple[str, ...]
    is_end_to_end: bool
    comparison: Comparison
    takes_task_metrics: bool = True  # Whether a bound on one applies. If the chain generates, its runs take them all.
    ignored: tuple[str, ...] = ()  # The outputs that an end-to-end run covers instead.

    @property
    def title(self) -> str:
        return " → ".join(self.components) + (", end to end" if self.is_end_to_end else ", by itself")


class Culprit(Record):
    """What a failure comes from."""

    component: str
    node: str = ""  # Empty if no node of it could be blamed.
    explanation: str = ""

    @property
    def sentence(self) -> str:
        node = f", at '{self.node}'" * bool(self.node)
        return f"The cause is in {self.component}{node}. {self.explanation}".strip()


class Speed(Record):
    """Of one component, on its first sample."""

    latency: Latency | None = None
    profile: Profile | None = None
    problem: str | None = None


def own_bounds(
    bounds: Bounds, outputs: list[str], takes_task_metrics: bool = True, ignored: tuple[str, ...] = ()
) -> Bounds:
    """Those of a folder's bounds that apply to a run with these outputs. The other arguments are as in `FolderRun`."""
    fitted = bounds.fitted(outputs)
    kept = {key: one for key, one in fitted.outputs.items() if takes_task_metrics or key not in fitted.task_metrics}
    return Bounds(default=fitted.default, outputs=kept | dict.fromkeys(ignored))


class FolderComparison(Record):
    """A folder's mixed components against fp32. The end-to-end runs come first."""

    runs: tuple[FolderRun, ...]
    culprit: Culprit | None = None  # Of the run that fails.
    speeds: dict[str, Speed] = {}  # By component, if they were timed.
    notes: tuple[str, ...] = ()

    @property
    def deciding_run(self) -> FolderRun:
        """The first that fails, or else the first."""
        return next((run for run in self.runs if run.comparison.passed is False), self.runs[0])

    @property
    def deciding(self) -> Comparison:
        return self.deciding_run.comparison

    @property
    def passed(self) -> bool | None:
        """None if it did not measure all that has a bound."""
        verdicts = {run.comparison.passed for run in self.runs}
        return False if False in verdicts else None if None in verdicts else True

    @property
    def cause(self) -> Culprit | None:
        """If it fails: `culprit`, or without one, the component that fails by itself."""
        if self.passed is not False:
            return None
        run = self.deciding_run
        return self.culprit or (None if run.is_end_to_end else Culprit(component=run.components[0]))

    @property
    def failure(self) -> str | None:
        """If it fails: what is wrong, then the component, and then the node."""
        fault, cause = self.deciding.failure, self.cause
        return f"{fault} {cause.sentence}" if fault and cause else fault

    def judged(self, bounds: Bounds) -> "FolderComparison":
        """The same measurements judged by `bounds`."""
        runs = []
        for run in self.runs:
            own = own_bounds(bounds, list(run.comparison.outputs), run.takes_task_metrics, run.ignored)
            runs.append(run.model_copy(update={"comparison": run.comparison.judged(own)}))
        new = self.model_copy(update={"runs": tuple(runs)})
        is_alike = new.passed is False and new.deciding_run.components == self.deciding_run.components
        return new if is_alike else new.model_copy(update={"culprit": None})


class FolderMending(Record):
    """Where the bounds were not met, `plan_json` is the closest plan."""

    plan_json: str
    met: bool
    is_changed: bool
    message: str
    before: FolderComparison
    comparison: FolderComparison
    changes: dict[str, tuple[Override, ...]] = {}  # By component, the overrides that it gained.
    stopped: StopReason = "finished"
