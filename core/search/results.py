"""What `blame`, `mend` and `tune` return."""

import itertools
import math
from typing import Literal

from ..evaluate.results import Comparison
from ..interop.foreign.mixed_file import RoundTrip
from ..metrics.bounds import Bounds
from ..plan.overrides import Override
from ..plan.result import WithPlan
from ..record import Record

StopReason = Literal["finished", "budget", "cancelled"]
FaultKind = Literal["overflow", "underflow", "non_finite", "shape", "rounding"]


class Suspect(Record):
    """A node, or a group led by one, that causes error."""

    id: str
    op_type: str
    kind: FaultKind
    explanation: str
    members: tuple[str, ...]
    error_alone: float  # The error of `output`, measured with only this group low.
    # Of each output's squared error, or of the figure that fails it, 0 to 1. Ignored outputs have none.
    shares: dict[str, float]
    fix: tuple[Override, ...]  # Add these to the plan: `plan.override(*suspect.fix)`.
    expected_error: float  # A prediction for the plan with this fix, and the fixes ranked above it.
    # Another fix, which keeps the nodes low in the other type. Empty where that has no kernel, or would not help.
    other_type_fix: tuple[Override, ...] = ()
    scope: str = ""  # The module that it belongs to. Empty if `id` already names that.
    in_source: tuple[str, ...] = ()  # From `blame_file`: the original's nodes that it is, or that a Cast lies between.
    output: str = ""  # The one that it harms most, relative to its bound. Empty in older saved rankings.
    expected_errors: dict[str, float] = {}  # By output. `expected_error` is the largest.
    # For each output that fails by another figure than its error: the predicted `Check.severity`. Above 1, it fails.
    expected_severities: dict[str, float] = {}
    layers: int = 1  # How many heavy nodes the group spans. More than one where blame did not split a stretch.

    @property
    def share(self) -> tuple[str, float]:
        """The output that it harms most, and its share of that one's error."""
        name = self.output or max(self.shares, key=self.shares.__getitem__)
        return name, self.shares[name]


class NodeError(Record):
    """Emulated, on the worst sample, from up to 2,048 elements of the node's first float output."""

    error: float  # Relative L2 at this node, with all that it inherits.
    local_error: float  # The part that its inputs did not already have.
    peak: float | None  # The largest finite magnitude in fp32, over all samples.


class Blame(Record):
    comparison: Comparison  # Of the plan as it is.
    nodes: tuple[Suspect, ...]  # The worst first.
    node_errors: dict[str, NodeError]  # The main graph's nodes, in graph order.
    evaluations: int
    notes: tuple[str, ...] = ()
    rescalings: tuple[str, ...] = ()  # For people: those that the plan holds, and those that would repair its faults.
    round_trips: tuple[RoundTrip, ...] = ()  # From `blame_file`: all of them, harmless ones too.
    reused: int = 0  # Of the evaluations, those that an earlier run had finished.
    stopped: StopReason = "finished"

    @property
    def urgent(self) -> tuple[Suspect, ...]:
        """The faults that do more harm than any rounding, or else the worst cause."""
        return tuple(itertools.takewhile(lambda item: item.kind != "rounding", self.nodes)) or self.nodes[:1]

    def sufficient(self, bounds: Bounds) -> tuple[Suspect, ...]:
        """The fewest causes, from the top, whose fixes are predicted to meet the bounds on outputs. Else empty."""
        run = self.comparison.judged(bounds)
        limits = {name: output.bound for name, output in run.outputs.items() if not bounds.ignores(name)}
        for at, suspect in enumerate(self.nodes):
            expected = suspect.expected_errors or dict.fromkeys(suspect.shares, suspect.expected_error)
            errors = ((error, limits[name]) for name, error in expected.items() if name in limits)
            is_within = all(error < math.inf and (limit is None or error <= limit) for error, limit in errors)
            if is_within and (run.passed or max(suspect.expected_severities.values(), default=0) <= 1):
                return self.nodes[: at + 1]
        return ()

    def needed(self, bounds: Bounds) -> tuple[Suspect, ...]:
        """The `sufficient` causes, or where no number of them is, every cause that is not mere rounding."""
        return self.sufficient(bounds) or tuple(suspect for suspect in self.nodes if suspect.kind != "rounding")


class FrontierPoint(WithPlan):
    """A plan that was really evaluated, and that no other beat in both error and cost."""

    error: float
    cost: float  # Estimated from compute and bytes moved, or in a search over integer weights, the size; fp32 is 1.
    heavy_low: int
    passed: bool
    # As `Comparison.times_bound`, and of the holdout where that was worse. None in a result that format 1 stored.
    times_bound: float | None = None
    size_bytes: int | None = None  # Of its export, estimated. None in a result that format 1 stored.
    headline: str = ""  # For people: the figure that is nearest to its bound, such as "KL divergence 1.9e-4".


class Mending(WithPlan):
    """Where the bound was not met, `plan` is the closest one."""

    met: bool  # On every sample, and with no gross fault on the built-in inputs.
    message: str  # What was wrong, and what came of the changes.
    before: Comparison  # Of the plan that was given.
    comparison: Comparison
    changes: tuple[Override, ...] = ()  # Those that the plan gained. Each one's note says why.
    is_changed: bool = False  # By those, or by a lower `longest_sum`.
    only_in_fp32: bool = False  # The changes leave no node and no weight low, so the plan gains nothing.
    evaluations: int
    stopped: StopReason = "finished"
    reused: int = 0  # Of the evaluations, those that an earlier run had finished.


class Tuning(WithPlan):
    """`plan` is the best one, or where the bound was not met, the closest."""

    met: bool  # On every sample and on the holdout, and with no gross fault on the built-in inputs.
    message: str  # The outcome in one or two sentences; where the bound was not met, why.
    comparison: Comparison
    holdout: Comparison | None
    frontier: tuple[FrontierPoint, ...]  # The cheapest first.
    self_error: dict[str, float]  # How far fp32 differs from itself when the runtime optimises it.
    evaluations: int
    stopped: StopReason
    warnings: tuple[str, ...] = ()  # The plan's, with the ranges that the search measured, and then the cautions.
    cautions: tuple[str, ...] = ()  # About how little the search had to go on.
    by_size: bool = False  # It searched over integer weights, so the frontier's cost is the export's size.
    stopped_short: bool = False  # It was stopped before it had verified any plan that lowers something. Not `met`.
    reused: int = 0  # Of the evaluations, those that an earlier run had finished.
