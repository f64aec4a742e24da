"""Validates the options of a run before any work is done."""

from collections.abc import Iterable, Sequence

from ..data.inputs import Inputs
from ..data.spec import CLASS_KINDS
from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..metrics.answers.kinds import possible_kinds
from ..metrics.answers.matching import selections
from ..metrics.bounds import KL, MASKS, METRIC, TASK_METRICS, Bounds, MaxError, checked_bounds
from ..model.model import Model, graph_of
from ..runtime.providers import choose

# The kinds of output that give each task metric.
_KINDS = {
    "(labels)": CLASS_KINDS,
    KL: CLASS_KINDS,
    MASKS: {"mask"},
    "(boxes)": {"boxes"},
    "(cosine)": {"embedding"},
    "(neighbours)": {"embedding"},
}


def bounds_for(model: Model, max_error: MaxError, *, has_metric: bool) -> Bounds:
    """`max_error`, validated against the model's outputs."""
    return checked_bounds(max_error, [*(port.name for port in model.outputs), *[METRIC] * has_metric])


def check_run(
    model: Model, inputs: Inputs | None, max_error: MaxError, *, device: str = "cpu", has_metric: bool = False
) -> None:
    """Raises what `compare` would for these bounds and this device. Without `inputs`, less can be checked."""
    bounds = bounds_for(model, max_error, has_metric=has_metric)
    if device not in ("auto", "cpu"):
        choose(device)
    if inputs:
        check_task_metrics(model, inputs, bounds.task_metrics)


def check_task_metrics(model: Model, inputs: Inputs, task_metrics: Iterable[str]) -> None:
    """Raises if a task metric has a bound, and no run of the model on these inputs could give it."""
    kinds = set().union(*possible_kinds(model, inputs.spec.kinds).values())
    given = {"(text)": inputs.spec.generate, "(accuracy)": inputs.labels, "(rows)": graph_of(model).derived(selections)}
    possible = [metric for metric in TASK_METRICS if given.get(metric) or kinds.intersection(_KINDS.get(metric, ()))]
    for metric in sorted(set(task_metrics).difference(possible)):
        raise no_task_metric(metric, possible)


def no_task_metric(metric: str, possible: Sequence[str]) -> InputError:
    cause = "There is no {aim} to bound here. " + TASK_METRICS[metric]
    options = {name: Option(name) for name in ("generate", "labels")}
    remedy = "These inputs give {found}." if possible else "Bound the outputs' error."
    found = ", ".join(dict.fromkeys(possible))
    return InputError(Diagnostic("no_aim", cause, remedy, aim=metric, found=found, **options))
