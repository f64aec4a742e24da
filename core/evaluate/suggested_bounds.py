"""The bounds with which a run that failed would pass."""

import math

from ..metrics.bounds import BUILT_IN, KL, SHARES, TASK_METRICS, Bounds, default_bound
from ..metrics.criteria import ROW_FACTOR
from ..metrics.figures import WORST_KL_FACTOR, Check
from ..text import passing_bound
from .results import Comparison

_MARGIN = 1.01  # A suggested bound is this much above the measured figure.


def passing_bounds(failed: Comparison, bounds: Bounds) -> list[str]:
    """The values of --max-error to add to `bounds`, as a user types them. Empty after a NaN or a changed shape."""
    wanted: dict[str, float] = {}

    def want(name: str, value: float) -> None:
        wanted[name] = max(wanted.get(name, 0.0), value)

    plain = [name for name, one in failed.outputs.items() if not one.words and not bounds.has_own(name)]
    for name, output in failed.outputs.items():
        if output.passed is False and math.isinf(output.error):
            return []
        for check in (check for check in output.all_checks if output.passed is False and not check.passed):
            if metric := check.name:
                worst = max((item.error for item in failed.agreements if item.name == metric), default=0.0)
                want(metric, max(worst, _on_its_own_bound(check)))
            else:
                want("" if name in plain else name, max(output.error, _on_its_own_bound(check)))
    if "" in wanted:  # That one number replaces the default of every output, and some defaults are looser.
        for output in map(failed.outputs.__getitem__, plain):
            want("", output.error)
    for metric in ("(labels)", "(text)") if KL in wanted else ():  # A looser KL divergence lets predictions change.
        if metric not in bounds.outputs:
            wanted.pop(metric, None)
    if (extremes := failed.on_built_in) and extremes.passed is False:
        for output in (output for output in extremes.outputs.values() if output.passed is False):
            if math.isinf(output.error):
                return []
            gross = bounds.outputs.get(BUILT_IN) or default_bound(failed.dtype, synthetic=True)
            want(BUILT_IN, max(output.error, *(gross * check.severity for check in output.all_checks)))

    def typed(name: str, value: float) -> str:
        lead = f"{name.strip('()') if name in (*TASK_METRICS, BUILT_IN) else name}=" * bool(name)
        bound = float(passing_bound(_MARGIN * value))
        return lead + Bounds.typed(min(bound, 1) if name in SHARES else bound, name)

    return [typed(name, value) for name, value in wanted.items()]


def _on_its_own_bound(check: Check) -> float:
    """The bound that the user must give for `check` to pass. A worst row or position gets a multiple of it."""
    return check.value / {"row": ROW_FACTOR, "worst_kl": WORST_KL_FACTOR}.get(check.figure, 1)
