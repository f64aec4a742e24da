"""What a measurement returns."""

import math
from collections.abc import Sequence
from typing import Literal

from ..record import Record
from ..targets import TARGET_LABELS, find_target
from ..text import format_bound, format_count, format_error, format_share
from .answers.records import Answers, Generation
from .bounds import AIMS, METRIC, Bounds, on_the_metric
from .folding import fold_names
from .inputs.spec import Provenance

_BLANKS = {"empty": "empty", "not_finite": "all NaN or Inf"}
# In any model, the worst of many rows has several times the error of the whole output. So a row counts as ruined
# only when its error is over both ROW_FACTOR times the bound and RUINED.
ROW_FACTOR, RUINED = 4, 4e-2
ENOUGH_EXAMPLES = 8  # Fewer say little about the next one.
SAFE_SHARE = 0.8  # Of its bound: the most that a fix may use, and on few examples, the most that is no narrow pass.


def _row_bound(bound: float) -> float:
    return max(ROW_FACTOR * bound, RUINED)


def _place(device: str) -> str:
    return "the CPU" if device == "CPU" else device


def _of_workers(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f" of {len(names)} workers"
    return f" of worker{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""


class Device(Record):
    """One place to run, and whether a real session ran there and obeyed its model's types."""

    name: str  # What `device=` takes: cpu, cuda, cuda:1, tensorrt, tensorrt:1, webgpu.
    label: str  # For people: the GPU's model and the provider.
    works: bool
    problem: str | None = None  # Why it does not work, and the command that fixes it.
    driver: str | None = None
    software: bool = False  # A WebGPU adapter that runs on the CPU: real error, and no GPU latency.


class OutputError(Record):
    """One output against fp32. `error` is infinite for a new NaN or Inf, a changed shape, or a failure for
    want of anything to compare."""

    error: float
    metric: str  # relative_l2, absolute_rms, mismatch_share, custom, or verdict for one such as (labels).
    max_abs: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    non_finite: int = 0  # NaN and Inf that fp32 does not have, over all samples.
    top1_agreement: float | None = None  # Only for outputs that look like logits.
    shape_changed: bool = False
    nothing_compared: Literal["empty", "not_finite"] | None = None  # What fp32 gives on every sample.
    reference_peak: float | None = None  # The largest finite magnitude in fp32.
    bound: float | None = None
    passed: bool | None = None  # None without a bound, or where the output is ignored.
    emulated_error: float | None = None  # Beside a GPU's figure: what emulation gives.
    # For plots, from the worst sample: up to 1,000 elements, the worst one among them.
    reference_values: tuple[float, ...] = ()
    mixed_values: tuple[float, ...] = ()
    worst_row: float | None = None  # The relative L2 error of the worst row or channel, over all samples.
    worst_row_at: str | None = None  # As numpy would index it.
    words: str | None = None  # Of a verdict: "the same label on 178 of 180 images".
    worst_input: str | None = None  # On the built-in inputs, the name of the one that it is worst on.

    @property
    def row_bound(self) -> float | None:
        """What the worst row may reach, given `bound`."""
        return None if self.bound is None else _row_bound(self.bound)

    @property
    def has_ruined_row(self) -> bool:
        return self.row_bound is not None and (self.worst_row or 0) > self.row_bound

    def over(self, bound: float, *, rows: bool) -> float:
        """The error divided by `bound`. With `rows`, the same ratio for the worst row, if that is larger."""
        return max(self.error / bound, (self.worst_row or 0) / _row_bound(bound) if rows else 0)

    @property
    def times_bound(self) -> float | None:
        """The error divided by its own bound, so that above 1 it fails. None for an output with no verdict."""
        if self.passed is None:
            return None
        return self.error / self.bound if self.bound else 0.0 if self.passed else math.inf

    @property
    def where(self) -> str:
        """For people: the words that name `worst_input`, with a space before them. Empty for other inputs."""
        return f" on the built-in input “{self.worst_input}”" if self.worst_input else ""

    @property
    def no_figure(self) -> str | None:
        """In two words, why `error` is not a measurement of the output's values."""
        return "shape changed" if self.shape_changed else "nothing compared" if self.nothing_compared else None

    @property
    def blank(self) -> str | None:
        """`nothing_compared` for people: the words that end "in fp32 it is …"."""
        return self.nothing_compared and _BLANKS[self.nothing_compared]


class Timing(Record):
    """Milliseconds a run, with inputs and outputs bound on the device."""

    median: float
    p90: float
    p99: float
    end_to_end: float  # The median with copies from and to the host.
    samples: tuple[float, ...]  # At most 500, evenly spread.


class Latency(Record):
    """Measured times of both models. On the CPU they say nothing about a GPU."""

    device: str  # For people: a named GPU, a software adapter, or "CPU".
    on_gpu: bool
    fp32: Timing
    mixed: Timing
    speedup: float
    interval: tuple[float, float]  # 95% confidence.
    verdict: Literal["faster", "slower", "no difference"]
    alternated: bool  # False where the two did not fit together and ran one after the other.
    on_target: bool = False  # The plan is made for this CPU, so its times are the ones that count.
    worker: str = ""  # The one that timed both models. Empty for the process that asked.

    @property
    def place(self) -> str:
        """`device`, to follow "on"."""
        return _place(self.device) + _of_workers([self.worker] if self.worker else [])


class KernelTime(Record):
    """One kernel as the runtime ran it, after its own fusions."""

    name: str
    op_type: str
    node_id: (
        str | None
    )  # The node that does most of its work. None for a Cast of ours, a change of layout or an engine.
    provider: str
    ms: float  # A run.


class ModelProfile(Record):
    kernels: tuple[KernelTime, ...]  # The slowest first.
    by_op: dict[str, float]
    by_node: dict[str, float]
    cast_share: float


class Deviation(Record):
    """A node that the runtime did not run as planned."""

    node_id: str
    op_type: str
    kind: Literal["provider", "type"]
    planned: str
    actual: str


class Profile(Record):
    """From onnxruntime's profiler, which slows a run: read shares here, and latency from `Latency`."""

    device: str
    on_gpu: bool
    fp32: ModelProfile
    mixed: ModelProfile
    deviations: tuple[Deviation, ...]

    @property
    def place(self) -> str:
        """`device`, to follow "on"."""
        return _place(self.device)


Standing = Literal["fails", "ruined_row", "no_verdict", "synthetic", "emulation_only", "passes"]


class Comparison(Record):
    """One run: a mixed model against fp32."""

    device: str  # cpu, cuda, tensorrt or webgpu.
    source: str  # For people: where the error figures came from.
    emulated: bool
    synthetic: bool
    samples: int
    outputs: dict[str, OutputError]
    error: float  # The worst of the outputs that are not ignored. With a metric, of it and the outputs with a verdict.
    passed: bool | None  # False for a new NaN or Inf or a changed shape, even with no bound; else None without one.
    latency: Latency | None = None
    profile: Profile | None = None
    environment: dict[str, str] = {}  # Versions; on a GPU also its name, the driver and the TF32 setting.
    notes: tuple[str, ...] = ()
    reference: str = "fp32"  # For people: what the errors are measured against.
    target: str | None = None  # That the verdict holds for. A run that an earlier release stored has none.
    software: bool = False  # Measured on a software adapter, and so not on a GPU.
    answers: Answers | None = None  # In the user's terms. None where the mixed model did not run to its end.
    generation: tuple[Generation, ...] = ()
    workers: tuple[str, ...] = ()  # Those that ran it, all on the device that `source` names. Empty for this process.
    speed_problem: str | None = None  # Why a latency or a profile that was asked for is missing. Also among `notes`.
    built_in: bool = False  # The inputs are the built-in ones. They are `synthetic` too.
    # Set by the check that an export must pass: the bound on the built-in inputs, and unless those are this run's own
    # inputs, the run on them. If that fails, so does this one.
    gross_bound: float | None = None
    on_built_in: "Comparison | None" = None

    @property
    def is_check(self) -> bool:
        """Whether the run covers all that an export must pass."""
        return self.gross_bound is not None

    @property
    def _built_in_failure(self) -> "Comparison | None":
        """The run on the built-in inputs, if it alone failed."""
        own = any(output.passed is False for output in self.outputs.values())
        return self.on_built_in if self.on_built_in and self.on_built_in.passed is False and not own else None

    @property
    def standing(self) -> Standing:
        """`passed`, with the reason why a pass is not the last word, if there is one. Only "passes" has none."""
        if self.passed is False:
            return "fails"
        if self.failure:
            return "ruined_row"
        if self.passed is None:
            return "no_verdict"
        return "synthetic" if self.synthetic else "emulation_only" if self.caveat else "passes"

    @property
    def deciding(self) -> tuple[str, OutputError] | None:
        """The output that is furthest over its own bound, or else nearest to it. None if no output has a verdict.

        With a bound for each output, this need not be the one whose `error` is the largest.
        """
        judged = (pair for pair in (self._built_in_failure or self).outputs.items() if pair[1].passed is not None)
        return max(judged, key=lambda pair: (pair[1].times_bound, pair[1].error), default=None)

    @property
    def times_bound(self) -> float | None:
        """That of the `deciding` output."""
        return self.deciding[1].times_bound if self.deciding else None

    @property
    def share_used(self) -> float:
        """The largest share of its bound that an output, or the worst row of one, reaches."""
        return max((one.over(one.bound, rows=True) for one in self.outputs.values() if one.bound), default=0.0)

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
        return f"{own} and {self.on_built_in.extent}" if self.on_built_in else own

    @property
    def provenance(self) -> Provenance:
        return "built-in" if self.built_in else "synthetic" if self.synthetic else "real"

    @property
    def about_examples(self) -> str:
        """For people: why an example's error exceeds the run's, if one does."""
        worst = max((score.error for score in self.answers.scores), default=0.0) if self.answers else 0.0
        why = "An example's error is of that example alone. The run's is of a batch as a whole, so it can be smaller."
        return why * (worst > 1.01 * max((output.error for output in self.outputs.values()), default=0.0))

    @property
    def caveat(self) -> str | None:
        """For an emulated run, what emulation misses of its target. It is among the `notes` too."""
        return (self.emulated and self.target and find_target(self.target).caveat) or None

    @property
    def origin(self) -> str:
        """For people: `source`, its workers, and for an emulated run the target that was emulated."""
        is_named, source = self.emulated and self.target not in (None, "cpu"), self.source + _of_workers(self.workers)
        return f"{source} for {TARGET_LABELS[self.target or '']}" if is_named else source

    @property
    def no_figure(self) -> str | None:
        """As `OutputError.no_figure`, of an output that failed."""
        failed = (output for output in self.outputs.values() if output.passed is False)
        return next((output.no_figure for output in failed if output.no_figure), None)

    @property
    def failure(self) -> str | None:
        """A sentence on the output that fails worst, or else on a ruined row."""
        if self._built_in_failure:
            return self._built_in_failure.failure
        failed = [pair for pair in self.outputs.items() if pair[1].passed is False or pair[1].has_ruined_row]
        if not failed:
            return None
        name, output = max(failed, key=lambda pair: (pair[1].passed is False, pair[1].times_bound or 0, pair[1].error))
        if output.words:
            return f"It gives {output.words}, and the bound on {name} is {format_bound(output.bound or 0)}."
        if output.nothing_compared:
            return f"In fp32 itself, '{name}' is {output.blank}."
        if not math.isfinite(output.error) or output.bound is None:
            return f"'{name}' {'changes shape' if output.shape_changed else 'has NaN or Inf'}{output.where}."
        if output.error > output.bound:
            error = format_error(output.error, output.bound)
            return f"'{name}' has an error of {error}{output.where}, over the bound of {format_bound(output.bound)}."
        off = format_share(output.worst_row or 0)
        return f"'{name}' is within the bound as a whole, but {output.worst_row_at} of it is {off} off."

    def folded(self) -> dict[str, OutputError]:
        """For tables and plots: outputs that differ only by a number under one label, with the worst one's figures."""

        def rank(output: OutputError) -> tuple[bool, bool, float, float]:
            return output.passed is False, output.has_ruined_row, output.times_bound or 0, output.error

        groups = fold_names(self.outputs).items()
        return {label: max(map(self.outputs.__getitem__, names), key=rank) for label, names in groups}

    def judged(self, bounds: Bounds, *, rows: bool = False) -> "Comparison":
        """The same measurement with the verdicts that `bounds` give, so a bound can move without a new run.

        With `rows`, a ruined row fails an output too.
        """
        own = {name: output for name, output in self.outputs.items() if name not in AIMS}
        counted = [name for name in own if not bounds.ignores(name)]
        has_metric = METRIC in counted
        if has_metric:
            bounds = on_the_metric(bounds)
        measured = [name for name in counted if name != METRIC] or list(own.keys() - {METRIC})
        checked = [name for name in measured if bounds.bound(name) is not None] or measured
        is_blind = all(self.outputs[name].nothing_compared for name in checked)

        outputs = {}
        for name, output in own.items():
            bound, error, passed = bounds.bound(name), output.error, None
            if output.nothing_compared:
                # Beside outputs that were compared, an empty one is normal: no detection, or an unused cache.
                is_demanded = name in bounds.outputs or output.nothing_compared != "empty"
                fails = name in counted and ((is_blind and name in checked) or (bound is not None and is_demanded))
                error, passed = (math.inf, False) if fails else (0.0, None)
            elif name in counted and (bound is not None or math.isinf(error)):
                passed = bound is not None and error <= bound
                if rows and output.model_copy(update={"bound": bound}).has_ruined_row:
                    passed = False
            outputs[name] = output.model_copy(update={"error": error, "bound": bound, "passed": passed})
        outputs |= self._aims(bounds)
        on_built_in = self.on_built_in and self.on_built_in.for_gross_faults(bounds, self.gross_bound or 0)
        verdicts = [output.passed for output in outputs.values() if output.passed is not None]
        verdicts += [False] * bool(on_built_in and on_built_in.passed is False)
        if has_metric:
            counted = [name for name in counted if name == METRIC or outputs[name].passed is not None]
        worst = max((outputs[name].error for name in counted), default=0.0)
        passed = all(verdicts) if verdicts else None
        if passed and bounds.aims.keys() - outputs.keys():  # This run did not measure all that is asked.
            passed = None
        return self.model_copy(
            update={"outputs": outputs, "error": worst, "passed": passed, "on_built_in": on_built_in}
        )

    def ignoring_blanks(self, bounds: Bounds) -> Bounds:
        """`bounds`, which also ignore each output that is empty or all NaN even in fp32."""
        blank = {name: None for name, output in self.outputs.items() if output.nothing_compared}
        return Bounds(default=bounds.default, outputs=bounds.outputs | blank)

    def for_gross_faults(self, bounds: Bounds, gross: float) -> "Comparison":
        """As `judged`, for inputs that Halfwise made up."""
        return self.judged(self.ignoring_blanks(bounds.for_built_in(gross)))

    def _aims(self, bounds: Bounds) -> dict[str, OutputError]:
        """The verdicts that have a bound, as if they were outputs. Each is that of its worst output."""
        agreements = sorted(self.answers.agreements if self.answers else (), key=lambda item: item.error)
        return {
            item.name: OutputError(
                error=item.error, metric="verdict", words=item.words, bound=bound, passed=item.error <= bound
            )
            for item in agreements
            if (bound := bounds.aims.get(item.name)) is not None
        }
