"""Measures a plan, fixes it if it may be changed, and decides whether it may be written."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..diagnostics import Diagnostic, Option, cause_of
from ..errors import NOT_RUNNABLE, DeviceError, HalfwiseError, InputError
from ..evaluate.results import Comparison
from ..evaluate.suggested_bounds import passing_bounds
from ..metrics.bounds import Bounds, MaxError, checked_bounds
from ..model.model import Model
from ..plan.idle import why_idle
from ..plan.plan import Plan, lowers_something
from ..plan.warnings.converted import refuse_converted
from ..progress import Progress
from ..rewrite.export import valid_graph
from ..search.deadline import Deadline
from ..search.results import Mending
from .planning import Planned

if TYPE_CHECKING:
    from ..data.inputs import Inputs
    from ..inputs.load import InputSource

_OPTIONS: dict[str, Any] = {name: Option(name) for name in ("inputs", "unchecked", "budget")}
UNUSED = Diagnostic("unused_inputs", "With {unchecked} nothing is run, so the inputs were not used.", **_OPTIONS)
UNSEEN = Diagnostic(
    "no_ranges",
    "No activation range was checked, so an overflow would go unseen.",
    "Leave out {unchecked}.",
    **_OPTIONS,
)
BUILT_IN_ALONE = Diagnostic(
    "built_in_alone", "The bound was checked on made-up inputs alone.", "Gate on real ones, with {inputs}.", **_OPTIONS
)


@dataclass(frozen=True)
class Conversion:
    """From `prepare`: all of a conversion but the writing."""

    planned: Planned
    comparison: Comparison | None = None  # Of `plan`. None if it was not run.
    mending: Mending | None = None
    refusal: Diagnostic | None = None  # Why it must not be written, with the remedy.
    cautions: tuple[str, ...] = ()

    @property
    def plan(self) -> Plan:
        return self.planned.plan

    @property
    def warnings(self) -> tuple[str, ...]:
        unseen = self.plan.warning("no_ranges")
        own = [one for one in self.planned.warnings if one is not unseen]
        return (*own, *[UNSEEN] * bool(unseen and not self.comparison and not self.refusal), *self.cautions)


def prepare(
    start: Planned | Plan,
    inputs: "Inputs | InputSource" = None,
    max_error: MaxError = None,
    *,
    unchecked: bool = False,
    budget: float | None = None,
    progress: Progress | None = None,
) -> Conversion:
    """The result of `make_plan` gets its ranges, and is fixed if it fails. A `Plan` is checked, and never changed.

    It runs on `inputs` and on the built-in ones, by emulation. A replayed plan runs only with inputs or a bound.
    A model with nothing to convert is not run, and its plan has the warning that says so.
    """
    planned = start if isinstance(start, Planned) else Planned(start)
    model, plan = planned.plan.model, planned.plan
    bounds = checked_bounds(max_error, [port.name for port in model.outputs])
    if runs_nothing(plan.replayed, inputs is not None, bounds, unchecked, budget):
        return Conversion(planned, cautions=() if inputs is None else (UNUSED,))
    if bounds.given:
        refuse_converted(model, lowers_more=lowers_something(plan))
    if why_idle(plan) and not plan.options.fuse and plan.options.opset in (None, model.opset):  # No node changes.
        return Conversion(planned)
    progress = progress or Progress()
    progress.step(0, "Preparing the inputs")
    try:
        return _checked(planned, isinstance(start, Planned), as_inputs(model, inputs), bounds, budget, progress)
    except (InputError, DeviceError) as error:
        if error.code not in NOT_RUNNABLE:
            raise
        valid_graph(plan)  # A damaged file is bad input, and would not be written without a check either.
        return Conversion(planned, refusal=cannot_run(error))


def runs_nothing(is_replay: bool, has_inputs: bool, bounds: Bounds, unchecked: bool, budget: float | None) -> bool:
    """Whether a conversion writes its plan as it is. Options that contradict each other are refused."""
    Deadline(budget)  # Refuses a wrong budget before any work. The clock starts after the ranges.
    if unchecked and bounds.given:
        cause = "{unchecked} runs nothing, so it cannot check {bound}."
        raise InputError(Diagnostic("unchecked_bound", cause, "Drop one.", bound=Option("max-error"), **_OPTIONS))
    return unchecked or (is_replay and not has_inputs and not bounds.given)


def cannot_run(error: HalfwiseError) -> Diagnostic:
    """The refusal for an error whose code is among `NOT_RUNNABLE`."""
    remedy = "Give real inputs with {inputs}, or write" if error.code == "cannot_run" else "Write"
    remedy += " it without a check with {unchecked}."
    return Diagnostic(error.code, "{why}", remedy, why=cause_of(error.message), **_OPTIONS)


def as_inputs(model: Model, source: "Inputs | InputSource") -> "Inputs":
    # Imported here, so that a conversion that runs nothing does not wait for them.
    from ..data.inputs import Inputs
    from ..inputs.load import load_inputs

    return source if isinstance(source, Inputs) else load_inputs(model, source)


def _checked(
    planned: Planned, may_change: bool, inputs: "Inputs", bounds: Bounds, budget: float | None, progress: Progress
) -> Conversion:
    from ..search.mend import DEFAULT_BUDGET, Fixer

    fixer = Fixer(planned.plan, inputs, bounds, "cpu")
    if may_change:
        planned = planned.with_ranges(inputs, progress.part(0, 0.04))
        result = fixer.fix(planned.plan, Deadline(budget or DEFAULT_BUDGET), progress)
    else:
        result = fixer.keep(planned.plan, progress)
    if result.only_in_fp32 and result.met and (bounds.given or result.stopped != "finished"):
        # An all-fp32 export is no conversion, so what is reported is the failure of the plan before the search.
        return Conversion(planned, result.before, result, _refusal(result, result.before, bounds, may_change))
    planned, comparison = planned.with_plan(result.plan), result.comparison
    cautions = [*comparison.notes, *[BUILT_IN_ALONE] * (bounds.given and inputs.synthetic and result.met)]
    cautions += [f"The export is all fp32. {result.message}"] * (result.only_in_fp32 and result.met)
    refusal = None if result.met else _refusal(result, comparison, bounds, may_change)
    return Conversion(planned, comparison, result, refusal, tuple(cautions))


def _refusal(result: Mending, failed: Comparison, bounds: Bounds, may_change: bool) -> Diagnostic:
    is_frozen = not may_change and not result.plan.replayed
    return refusal_of(result.message, failed, bounds, result.stopped == "budget", is_frozen)


def refusal_of(why: str, failed: Comparison, bounds: Bounds, ran_out: bool, is_frozen: bool) -> Diagnostic:
    """The cause, and each bound or option with which the same conversion would be written.

    `ran_out` says that the search's time did, and `is_frozen` that the caller gave a plan which is no replay.
    """
    remedies = ["let the search go on with a longer {budget}"] * ran_out
    remedies += ["give the model in place of the plan, which lets it be fixed"] * is_frozen
    if failed.no_figure == "nothing compared" or (failed.synthetic and math.isfinite(failed.error)):
        remedies.append(f"give {'real' if failed.synthetic else 'other'} inputs with {{inputs}}")
    passing = {f"bound{at}": Option("max-error", text) for at, text in enumerate(passing_bounds(failed, bounds))}
    remedies += ["accept that error with " + " ".join(f"{{{key}}}" for key in passing)] * bool(passing)
    remedies.append("write it without a check with {unchecked}")
    remedy = "To go on, " + ", or ".join(remedies) + "."
    return Diagnostic("check_failed", "{why}", remedy, why=why, **passing, **_OPTIONS)
