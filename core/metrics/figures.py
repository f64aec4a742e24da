"""The figures by which one output is compared with fp32's, and their checks against bounds."""

import math
from typing import Literal, NamedTuple

from ..record import Record
from ..text import format_bound, format_error, format_share
from .bounds import KL, MASKS, TASK_METRICS

_BLANKS = {"empty": "empty", "not_finite": "all NaN or Inf"}
_LOOSE = 0.1  # A bound on the error from here up only catches gross faults.

Figure = Literal["error", "row", "kl", "worst_kl", "changed", "parted", "overlap", "cosine", "boxes"]
# What decides an output's default bounds: scores that a softmax turns into probabilities, the classes that were chosen
# from such scores, features in which no single position is an answer, or any other values.
Family = Literal["logits", "classes", "features", "values"]


class FigureSpec(NamedTuple):
    title: str
    name: str = ""  # The name that a user bounds it by. Empty if that is the output's own name.
    default: float = 0.0
    gross: float = math.inf  # The default on made-up inputs.
    is_squared: bool = False  # It grows with the square of the rounding error.
    is_backstop: bool = False  # It catches what another figure can miss, and is the headline only if it alone fails.


WORST_KL_FACTOR = 200  # One position may have this many times the bound on the mean.
FIGURES: dict[Figure, FigureSpec] = {
    "error": FigureSpec("error"),
    "row": FigureSpec("error of the worst row", is_backstop=True),
    "kl": FigureSpec("KL divergence", KL, 5e-3, 5e-2, is_squared=True),
    "worst_kl": FigureSpec("largest KL divergence", KL, is_squared=True, is_backstop=True),
    "changed": FigureSpec("share of clearly changed predictions", "(labels)", 2e-2, 2e-1),
    "parted": FigureSpec("share of clearly changed texts", "(text)", is_backstop=True),
    "overlap": FigureSpec("IoU loss", MASKS, 2e-2, 2e-1),
    "cosine": FigureSpec("cosine distance", "(cosine)", 1e-3, is_squared=True),
    "boxes": FigureSpec("IoU loss of the worst box", "(boxes)", 2.5e-1, is_backstop=True),
}
# With integer weights, these replace a figure's `default` and `gross`. The two lie close, since a conversion with no
# inputs must be usable too.
_ANY_TEXT = math.inf, math.inf  # Integer weights change some greedy texts, whatever the mix.
_WITH_INTEGERS: dict[str, dict[Figure, tuple[float, float]]] = {
    "int8": {"kl": (1e-2, 2e-2), "parted": _ANY_TEXT, "cosine": (2e-3, 1e-2)},
    "int4": {
        "kl": (2e-2, 1e-1),
        "changed": (5e-2, 4e-1),
        "parted": _ANY_TEXT,
        "overlap": (5e-2, 2e-1),
        "cosine": (2e-2, 1e-1),
    },
}
# Many next tokens are about as good as the best, which does not hold for labels.
_FOR_TOKENS: dict[str, dict[Figure, tuple[float, float]]] = {
    "int4": {"kl": (1.5e-1, 2.5e-1), "changed": (2.5e-1, 4e-1)}
}
# On token ids that are no text, a language model's KL divergence can be over ten times that on text.
_FOR_NONSENSE: dict[str, dict[Figure, tuple[float, float]]] = {"int8": {"kl": (1e-2, 1e-1)}}


def figure_spec(figure: Figure, dtype: str, output: "OutputError") -> FigureSpec:
    """With the defaults for that output of a plan whose narrowest type is `dtype`."""
    spec, own = FIGURES[figure], _WITH_INTEGERS.get(dtype, {})
    if output.of_tokens:
        own = own | _FOR_TOKENS.get(dtype, {}) | (_FOR_NONSENSE.get(dtype, {}) if output.on_nonsense else {})
    default, gross = own.get(figure, (spec.default, spec.gross))
    return spec._replace(default=default, gross=gross)


class Check(Record):
    """One figure of an output, with its bound."""

    figure: Figure
    value: float
    bound: float

    @property
    def passed(self) -> bool:
        return self.value <= self.bound

    @property
    def title(self) -> str:
        return FIGURES[self.figure].title

    @property
    def against(self) -> str:
        """For people, as in "≤ 5.0e-3"."""
        return f"{'≤' if self.passed else '>'} {format_bound(self.bound)}"

    @property
    def words(self) -> str:
        return f"{self.title} {format_error(self.value, self.bound)} {self.against}"

    @property
    def name(self) -> str:
        """As `FigureSpec.name`."""
        return FIGURES[self.figure].name

    @property
    def is_backstop(self) -> bool:
        return FIGURES[self.figure].is_backstop

    @property
    def times_bound(self) -> float:
        return self.value / self.bound if self.bound else 0.0 if self.passed else math.inf

    @property
    def severity(self) -> float:
        """As `times_bound`, on a scale that grows in step with the rounding error."""
        return math.sqrt(self.times_bound) if FIGURES[self.figure].is_squared else self.times_bound

    def at(self, value: float) -> "Check":
        return self.model_copy(update={"value": value})


class OutputError(Record):
    """One output against fp32.

    `error` is infinite for a new NaN or Inf, for a changed shape, and if it fails because nothing could be compared.
    """

    error: float
    metric: str  # relative_l2, absolute_rms, mismatch_share, custom, or "verdict" for a task metric.
    max_abs: float | None = None
    cosine: float | None = None
    snr_db: float | None = None
    non_finite: int = 0  # NaN and Inf that fp32 does not have, over all samples.
    top1_agreement: float | None = None  # Only for outputs that look like logits.
    shape_changed: bool = False
    nothing_compared: Literal["empty", "not_finite"] | None = None  # What fp32 gives on every sample.
    reference_peak: float | None = None  # The largest finite magnitude in fp32.
    bound: float | None = None  # On `error`.
    passed: bool | None = None  # None where the output is ignored, or nothing in it was compared.
    emulated_error: float | None = None  # For a run on a device, the error that emulation gives.
    # For plots, from the worst sample: up to 1,000 elements, the worst one among them.
    reference_values: tuple[float, ...] = ()
    mixed_values: tuple[float, ...] = ()
    worst_row: float | None = None  # The relative L2 error of the worst row or channel, over all samples.
    worst_row_at: str | None = None  # As numpy would index it.
    words: str | None = None  # Of a task metric: "the same label on 178 of 180 images".
    worst_input: str | None = None  # On the built-in inputs, the name of the one that it is worst on.
    family: Family = "values"
    of_tokens: bool = False  # It scores or names a token at each position.
    on_nonsense: bool = False  # The inputs were made-up numbers, and no text, image or clip.
    figures: dict[Figure, float] = {}  # Its task metrics, such as the KL divergence of logits.
    checks: tuple[Check, ...] = ()  # The checks that it must pass besides `bound`.

    @property
    def all_checks(self) -> tuple[Check, ...]:
        own = () if self.bound is None else (Check(figure="error", value=self.error, bound=self.bound),)
        return (*own, *self.checks)

    def value_of(self, figure: Figure) -> float:
        """0 for a figure that it does not have, and infinite for any if it is broken."""
        if math.isinf(self.error) or figure == "error":
            return self.error
        return self.worst_row or 0.0 if figure == "row" else self.figures.get(figure, 0.0)

    @property
    def shown_checks(self) -> tuple[Check, ...]:
        """`checks`, without the backstops that pass."""
        return tuple(check for check in self.checks if not (check.passed and check.is_backstop))

    @property
    def deciding(self) -> Check | None:
        """The check that is furthest over its bound, or else nearest to it. A backstop only if it alone fails."""
        if math.isinf(self.error):
            return Check(figure="error", value=self.error, bound=self.bound or 0)

        has_kl = any(check.figure == "kl" for check in self.checks)

        def rank(check: Check) -> tuple[bool, bool, float]:
            # The KL divergence comes before changed labels, and before the error unless that has a tight bound.
            is_second = check.figure == "changed" or (check.figure == "error" and check.bound >= _LOOSE)
            return not check.passed, not (check.is_backstop or (has_kl and is_second)), check.times_bound

        return max(self.all_checks, key=rank, default=None)

    @property
    def times_bound(self) -> float | None:
        """The `deciding` figure divided by its bound, so that above 1 it fails. None for an output with no verdict."""
        return None if self.passed is None or self.deciding is None else self.deciding.times_bound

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


class Headline(NamedTuple):
    """The one figure that every front end leads with, worded for people."""

    output: str
    title: str  # Such as "KL divergence".
    figure: str  # Such as "1.9e-4", "NaN/Inf" or "shape changed".
    bound: str  # Such as "≤ 5.0e-3". Empty where the figure is no number, or has no bound.
    sentence: str

    @property
    def named(self) -> str:
        """The figure after its title, or after the name of the task metric that it is: "(kl) 1.9e-4"."""
        return f"{self.output if self.output in TASK_METRICS else self.title} {self.figure}"

    @classmethod
    def of(cls, name: str, output: OutputError, figure_of: Check | None = None) -> "Headline":
        """Of the output's deciding check, or else of its check of the same figure as `figure_of`."""
        alike = (check for check in output.all_checks if figure_of and check.figure == figure_of.figure)
        check = next(alike, output.deciding)
        if output.no_figure or math.isinf(output.error):
            fault = "changes shape" if output.shape_changed else "has NaN or Inf"
            broken = f"'{name}' {fault}{output.where}."
            sentence = f"In fp32 itself, '{name}' is {output.blank}." if output.blank else broken
            return cls(name, "error", output.no_figure or format_error(output.error), "", sentence)
        if check is None:
            figure = format_error(output.error)
            return cls(name, "error", figure, "", f"The error of '{name}' is {figure}.")
        figure, bound = format_error(check.value, check.bound), format_bound(check.bound)
        against = f"{'within' if check.passed else 'over the bound of'} {bound}"
        if output.words:
            sentence = f"It gives {output.words}, so {name} is {figure}, {against}."
        elif check.figure == "parted":
            sentence = f"Of the texts, {format_share(check.value)} part from fp32's where it has no near tie."
        elif check.figure == "row" and not check.passed:
            off = format_share(check.value)
            sentence = f"'{name}' is within the bound as a whole, but {output.worst_row_at} of it is {off} off."
        else:
            where = output.where if check.figure == "error" else output.where and " on the built-in inputs"
            sentence = f"The {check.title} of '{name}' is {figure}{where * (not check.passed)}, {against}."
        return cls(name, check.title, figure, check.against, sentence)
