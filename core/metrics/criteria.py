"""Decides which checks an output must pass, by its kind and by the user's bounds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..data.roles import is_cache_output
from ..targets.lowtype import is_integer
from .bounds import BUILT_IN, KL, METRIC, Bounds, default_bound
from .figures import FIGURES, WORST_KL_FACTOR, Check, Figure, OutputError, figure_spec

# In any model, the worst of many rows has several times the error of the whole output. So a row counts as ruined
# only when its error is over both ROW_FACTOR times the bound and RUINED.
ROW_FACTOR, RUINED = 4, 4e-2
# Replaces RUINED for logits, whose rows the KL divergence covers, and for features: even a good conversion of a speech
# encoder has a frame that is 25% off.
_RUINED_FEATURES = 0.5
_NOTHING_LEFT = 1.0  # An error as large as the output itself.
_HARDER = 3  # Integer weights may harm the built-in inputs this many times as much as real ones, with no fault.
TIGHTEST = 1e-12  # Replaces a bound of 0, so that a figure can be divided by its bound.


@dataclass(frozen=True)
class Criteria:
    """The user's `bounds`, and a default for each figure that they do not name."""

    bounds: Bounds
    dtype: str
    made_up: bool = False  # The inputs are synthetic or built-in, so the defaults only catch gross faults.
    gross_only: bool = False  # A bound of the user's then holds only where it is looser than the default.
    slack: float = 1.0  # Widens every bound, for a search whose bounds cannot be met.

    def for_gross_faults(self) -> "Criteria":
        return replace(self, made_up=True, gross_only=True)

    @property
    def task_metrics(self) -> dict[str, float]:
        """The user's bounds on task metrics."""
        return {} if self.gross_only else {name: bound * self.slack for name, bound in self.bounds.task_metrics.items()}

    def _default(self, fine: float, gross: float, *, is_squared: bool = False) -> float:
        """A figure's default bound: `fine` on real inputs, and else `gross`, scaled by the user's (built-in) bound."""
        if not self.made_up:
            return fine
        usual = default_bound(self.dtype, synthetic=True)
        if (chosen := self.bounds.outputs.get(BUILT_IN, usual)) is None:
            return math.inf
        return chosen if gross == usual else gross * max(chosen / usual, 1) ** (1 + is_squared)

    def _beside_real(self, own: float | None, fine: float, *, is_squared: bool = False) -> float:
        """With `gross_only`, the least bound for a figure that real inputs hold to `own`, or else to `fine`."""
        if not self.gross_only or not is_integer(self.dtype):
            return own or 0
        return (fine if own is None else own) * _HARDER ** (1 + is_squared)

    def _is_left_to_kl(self, name: str, output: OutputError) -> bool:
        """Integer weights move logits and a KV cache far, also where the probabilities stay as they were."""
        return is_integer(self.dtype) and (output.family == "logits" or is_cache_output(name))

    def error_bound(self, name: str, output: OutputError) -> float | None:
        own = self.bounds.bound(name)
        if self.bounds.ignores(name) or name == METRIC:
            return own and own * self.slack
        if own is None or self.gross_only:
            # Task metrics decide for logits and classes. Made-up inputs give ties, so there classes use `error` alone.
            gross = default_bound(self.dtype, synthetic=True)
            fine = {"logits": gross, "classes": math.inf}.get(output.family, default_bound(self.dtype))
            own = max(self._beside_real(own, default_bound(self.dtype)), self._default(fine, gross))
            own = max(own, _NOTHING_LEFT * self._is_left_to_kl(name, output))
        return None if math.isinf(own) else own * self.slack

    def _answer_bound(self, figure: Figure, output: OutputError) -> float:
        rule, named = figure_spec(figure, self.dtype, output), self.bounds.outputs
        if figure == "worst_kl":
            return WORST_KL_FACTOR * max(self._answer_bound("kl", output), FIGURES["kl"].default)
        if figure == "kl" and output.family != "logits":  # They only look like logits, and may be any numbers.
            return math.inf
        own, default = named.get(rule.name), self._default(rule.default, rule.gross, is_squared=rule.is_squared)
        default = max(default, self._beside_real(own, rule.default, is_squared=rule.is_squared))
        if rule.name in named:
            return math.inf if own is None else default if self.gross_only else own
        kl = named.get(KL, 0) if "kl" in output.figures else 0
        may_change = kl is None or kl > FIGURES["kl"].default or (self.made_up and output.family == "classes")
        return math.inf if figure in ("changed", "parted") and may_change else default

    def checks(self, name: str, output: OutputError) -> Iterator[Check]:
        """The checks of the worst row and of each of `output.figures`. That of `error` is not among them."""
        has_rows = output.worst_row is not None and not self._is_left_to_kl(name, output)
        if (bound := self.error_bound(name, output)) is not None and has_rows:
            least = _RUINED_FEATURES if output.family in ("logits", "features") else RUINED
            # A default that is loose because task metrics decide must not loosen the rows too.
            is_own = self.made_up or self.bounds.bound(name) is not None
            bound = bound if is_own else default_bound(self.dtype) * self.slack
            yield Check(figure="row", value=output.value_of("row"), bound=max(ROW_FACTOR * bound, least * self.slack))
        for figure, value in output.figures.items():
            if math.isfinite(bound := self._answer_bound(figure, output)):
                yield Check(figure=figure, value=value, bound=bound * self.slack ** (1 + FIGURES[figure].is_squared))

    def applied(self, name: str, output: OutputError) -> OutputError:
        """`output` with its bounds, and whether it passes them. `Comparison.by` judges the `task_metrics`."""
        checks: tuple[Check, ...] = ()
        bound, passed = self.error_bound(name, output), None
        if not self.bounds.ignores(name):
            apart = {figure for figure, rule in FIGURES.items() if rule.name in self.task_metrics} - {"worst_kl"}
            checks = tuple(check for check in self.checks(name, output) if check.figure not in apart)
            is_within = math.isfinite(output.error) and (bound is None or output.error <= bound)
            passed = is_within and all(check.passed for check in checks)
            passed = None if passed and name == METRIC and bound is None else passed
        return output.model_copy(update={"bound": bound, "checks": checks, "passed": passed})

    def severity(self, name: str, output: OutputError) -> float:
        """By what factor the rounding error must shrink to pass the worst check. A search ranks candidates by it."""
        if math.isinf(output.error):
            return math.inf
        checks = list(self.checks(name, output))
        if (bound := self.error_bound(name, output)) is not None:
            checks.append(Check(figure="error", value=output.error, bound=bound))
        widened = (check if check.bound else check.model_copy(update={"bound": TIGHTEST}) for check in checks)
        return max((check.severity for check in widened), default=0.0)

    @property
    def is_smooth(self) -> bool:
        """Whether `severity` covers all that is bounded. It omits counted task metrics and a user's metric."""
        return self.task_metrics.keys() <= {KL} and self.bounds.outputs.get(METRIC) is None
