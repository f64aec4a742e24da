"""What a measurement returns."""

import math
from typing import Any, Literal

from ..data.spec import Provenance
from ..metrics.answers.records import Agreement, Answers, Generation, agreements_of
from ..metrics.bounds import KL, METRIC, SHARES, TASK_METRICS, Bounds, on_the_metric
from ..metrics.criteria import Criteria
from ..metrics.figures import FIGURES, Headline, OutputError
from ..metrics.folding import fold_names
from ..perf.results import Latency, Profile, of_workers
from ..record import Record
from ..targets import TARGET_LABELS, find_target
from ..text import format_count, format_share

ENOUGH_EXAMPLES = 8  # With fewer, a result says little about unseen examples.
# The share of a bound that leaves a safe margin. A fix aims below it, and above it a pass on few examples is narrow.
SAFE_SHARE = 0.8

# How a note begins in saved WebGPU runs whose emulation summed in fp32. Their figures keep that caveat.
_WITHOUT_LOW_SUMS = "Emulation is too hopeful for WebGPU"


def _rank(output: OutputError) -> tuple[bool, float, float]:
    return output.passed is False, output.times_bound or 0, output.error


def _too_few(item: Agreement, bound: float) -> str | None:
    """A note if one changed answer is already more than the bound allows, or else None."""
    if item.name not in SHARES or not item.total or not 0 < bound * item.total < 1:
        return None
    return (
        f"The examples are too few to resolve a bound of {format_share(bound)} on {item.name}: "
        f"one of {item.total:,} is {format_share(1 / item.total)}. It takes at least {math.ceil(1 / bound):,}."
    )


Standing = Literal["fails", "no_verdict", "synthetic", "emulation_only", "passes"]


class Comparison(Record):
    """One run: a mixed model against fp32."""

    device: str  # cpu, cuda, tensorrt or webgpu.
    source: str  # For people: where the error figures came from.
    emulated: bool
    synthetic: bool
    samples: int
    outputs: dict[str, OutputError]
    error: float  # The worst of the outputs that are not ignored. For a user's metric, see docs/library.md.
    passed: bool | None  # None if the run did not measure all that has a bound.
    latency: Latency | None = None
    profile: Profile | None = None
    environment: dict[str, str] = {}  # Versions; on a GPU also its name, the driver and the TF32 setting.
    notes: tuple[str, ...] = ()
    reference: str = "fp32"  # For people: what the errors are measured against.
    target: str | None = None  # The target that the verdict holds for. None in runs saved by early releases.
    software: bool = False  # Measured on a software adapter, and so not on a GPU.
    answers: Answers | None = None  # Task metrics and examples. None if the mixed model did not run to its end.
    generation: tuple[Generation, ...] = ()
    workers: tuple[str, ...] = ()  # The workers that ran it, each on the device in `source`. Empty if none did.
    speed_problem: str | None = None  # Why a latency or a profile that was asked for is missing. Also among `notes`.
    built_in: bool = False  # The inputs are the built-in ones. They are `synthetic` too.
    dtype: str = "fp16"  # The plan's narrowest type, which sets the default bounds.
    is_check: bool = False  # It is the whole check that an export must pass, which includes the built-in inputs.
    # The check's run on the built-in inputs, unless this run is on those. If it fails, so does this run.
    on_built_in: "Comparison | None" = None
    too_few: tuple[str, ...] = ()  # A note for each bound that needs more examples. Also among `notes`.
    # In a check: by node id, the plan's fusions that differ from the source in fp32, and how. Any fails the run.
    wrong_fusions: dict[str, str] = {}

    @property
    def _built_in_failure(self) -> "Comparison | None":
        """The run on the built-in inputs, if it alone failed."""
        own = any(output.passed is False for output in self.outputs.values())
        return self.on_built_in if self.on_built_in and self.on_built_in.passed is False and not own else None

    @property
    def decided_by(self) -> "Comparison":
        """The run that the `headline` is from: this one, or the emulated one on the built-in inputs."""
        return self._built_in_failure or self

    @property
    def standing(self) -> Standing:
        """The verdict in detail. "synthetic" and "emulation_only" are passes with a caveat."""
        if self.passed is False:
            return "fails"
        if self.passed is None:
            return "no_verdict"
        return "synthetic" if self.synthetic else "emulation_only" if self.caveat else "passes"

    @property
    def deciding(self) -> tuple[str, OutputError] | None:
        """The output that is furthest over its own bound, or else nearest to it. None if no output has a verdict.

        Each kind of output has bounds of its own, so this need not be the one whose `error` is the largest.
        """
        judged = (pair for pair in self.decided_by.outputs.items() if pair[1].passed is not None)
        return max(judged, key=lambda pair: _rank(pair[1]), default=None)

    @property
    def times_bound(self) -> float | None:
        """The `deciding` output's figure, divided by its bound."""
        return self.deciding[1].times_bound if self.deciding else None

    @property
    def share_used(self) -> float:
        """The largest share of its bound that any figure reaches."""
        checks = (check for one in self.outputs.values() if one.passed is not None for check in one.all_checks)
        return max((check.times_bound for check in checks if check.bound), default=0.0)

    @property
    def is_narrow(self) -> bool:
        """Whether it passes so narrowly, on so few real examples, that the next one may well fail."""
        is_few = not self.synthetic and self.answers is not None and self.answers.count < ENOUGH_EXAMPLES
        return is_few and bool(self.passed) and SAFE_SHARE < self.share_used <= 1

    @property
    def extent(self) -> str:
        """For people: what it was measured on, such as "180 real images and 3 built-in inputs"."""
        count, noun = self.samples, "input" if self.built_in else "sample"
        count, noun = (self.answers.count, self.answers.noun) if self.answers else (count, noun)
        own = format_count(count, f"{self.provenance} {noun}")
        joint = "and" if self.emulated else "and, by emulation,"
        return f"{own} {joint} {self.on_built_in.extent}" if self.on_built_in else own

    @property
    def provenance(self) -> Provenance:
        return "built-in" if self.built_in else "synthetic" if self.synthetic else "real"

    @property
    def about_examples(self) -> str:
        """For people: why an example's error exceeds the run's, if one does."""
        worst = max((score.error for score in self.answers.scores), default=0.0) if self.answers else 0.0
        why = "An example's error is of that example alone. The run's also sees the others, so it can be smaller."
        return why * (worst > 1.01 * max((output.error for output in self.outputs.values()), default=0.0))

    @property
    def caveat(self) -> str | None:
        """For an emulated run, what emulation misses of its target. It is among the `notes` too."""
        stored = next((note for note in self.notes if note.startswith(_WITHOUT_LOW_SUMS)), None)
        return (self.emulated and self.target and (find_target(self.target).caveat or stored)) or None

    @property
    def origin(self) -> str:
        """For people: `source`, its workers, and for an emulated run the target that was emulated."""
        is_named, source = self.emulated and self.target not in (None, "cpu"), self.source + of_workers(self.workers)
        return f"{source} for {TARGET_LABELS[self.target or '']}" if is_named else source

    @property
    def no_figure(self) -> str | None:
        """As `OutputError.no_figure`, of an output that failed."""
        failed = (output for output in self.outputs.values() if output.passed is False)
        return next((output.no_figure for output in failed if output.no_figure), None)

    @property
    def headline(self) -> Headline:
        """The figure of the `deciding` output, or with no verdict, the largest error."""
        return Headline.of(*self.deciding or max(self.outputs.items(), key=lambda pair: pair[1].error))

    def headline_after(self, before: "Comparison") -> Headline:
        """The figure that `before` led with, as it is in this run. Only that shows whether a change has helped."""
        name, was = before.deciding or ("", None)
        same_inputs = self if before.decided_by is before else self.on_built_in
        if not (was and same_inputs and name in same_inputs.outputs):
            return self.headline
        return Headline.of(name, same_inputs.outputs[name], was.deciding if math.isfinite(was.error) else None)

    @property
    def failure(self) -> str | None:
        """If it fails, a sentence on the output that fails worst, or on a fusion that is wrong."""
        for node, why in self.wrong_fusions.items():
            return f"The fusion at '{node}' is wrong: {why}."
        return self.headline.sentence if self.passed is False else None

    @property
    def agreements(self) -> tuple[Agreement, ...]:
        """Every task metric that was measured."""
        counted = self.answers.agreements if self.answers else ()
        return (*counted, *(item for item in agreements_of(self.outputs) if item not in counted))

    @property
    def findings(self) -> tuple[Agreement, ...]:
        """For people: the task metrics that add something to the `headline`."""
        lead = self.headline
        said = (KL, lead.output) if lead.title == FIGURES["kl"].title else None
        return tuple(item for item in self.answers.distinct if (item.name, item.output) != said) if self.answers else ()

    def folded(self) -> dict[str, OutputError]:
        """For tables and plots: outputs that differ only by a number under one label, with the worst one's figures."""
        groups = fold_names(self.outputs).items()
        return {label: max(map(self.outputs.__getitem__, names), key=_rank) for label, names in groups}

    def judged(self, bounds: Bounds) -> "Comparison":
        """The same measurement judged by `bounds`, so that a bound can change without a new run."""
        is_on_metric = METRIC in self.outputs and not bounds.ignores(METRIC)
        return self.by(Criteria(on_the_metric(bounds) if is_on_metric else bounds, self.dtype, self.synthetic))

    def by(self, criteria: Criteria) -> "Comparison":
        """As `judged`, with explicit criteria. It is not part of the public API."""
        bounds = criteria.bounds
        own = {name: output for name, output in self.outputs.items() if name not in TASK_METRICS}
        counted = [name for name in own if not bounds.ignores(name)]
        measured = [name for name in counted if name != METRIC] or list(own.keys() - {METRIC})
        checked = [name for name in measured if bounds.bound(name) is not None] or measured
        has_no_data = all(own[name].nothing_compared for name in checked)

        outputs = {name: criteria.applied(name, output) for name, output in own.items()}
        for name, output in own.items():
            if output.nothing_compared:
                # Beside outputs that were compared, an empty one is normal: no detection, or an unused cache.
                is_demanded = bounds.bound(name) is not None and (name in bounds.outputs or output.blank != "empty")
                is_required = is_demanded or (has_no_data and name in checked)
                fails = is_required and name in counted and not criteria.gross_only
                update = {"error": math.inf, "passed": False} if fails else {"error": 0.0, "passed": None}
                outputs[name] = outputs[name].model_copy(update=update)
        task_metrics, too_few = criteria.task_metrics, {}
        for item in sorted(self.agreements, key=lambda item: item.error):  # The worst output's comes last, and stays.
            if (bound := task_metrics.get(item.name)) is not None:
                figures: dict[str, Any] = {"error": item.error, "bound": bound, "passed": item.error <= bound}
                outputs[item.name] = OutputError(metric="verdict", words=item.words, **figures)
                too_few[item.name] = _too_few(item, bound)

        on_built_in = self.on_built_in and self.on_built_in.by(criteria.for_gross_faults())
        verdicts = [output.passed for output in outputs.values() if output.passed is not None]
        verdicts += [False] * bool(self.wrong_fusions or (on_built_in and on_built_in.passed is False))
        passed = all(verdicts) if verdicts else None
        if passed and task_metrics.keys() - outputs.keys():  # This run did not measure all that is asked.
            passed = None
        if METRIC in counted:  # It stands in for the outputs that have no bound of their own, unless they fail.
            failed = {name for name in counted if outputs[name].passed is False}
            counted = [name for name in counted if name == METRIC or bounds.has_own(name) or name in failed]
        cautions = tuple(filter(None, too_few.values()))
        notes = (*(note for note in self.notes if note not in self.too_few), *cautions)
        error = max((outputs[name].error for name in counted), default=0.0)
        verdict = {"outputs": outputs, "error": error, "passed": passed, "on_built_in": on_built_in}
        return self.model_copy(update=verdict | {"too_few": cautions, "notes": notes})
