"""Measures a folder's plan, fixes it if it may be changed, and writes it if it passes."""

from dataclasses import dataclass

from pydantic import SkipValidation

from ..data.inputs import Inputs
from ..diagnostics import Diagnostic
from ..errors import NOT_RUNNABLE, DeviceError, InputError
from ..inputs.load import InputSource
from ..metrics.bounds import MaxError
from ..pipeline.conversion import BUILT_IN_ALONE, UNSEEN, UNUSED, cannot_run, refusal_of, runs_nothing
from ..pipeline.export import Texts, raise_refusal
from ..plan.plan import lowers_something
from ..progress import Progress
from ..record import Record
from ..rewrite.export import Written, valid_graph
from ..search.deadline import Deadline
from ..search.mend import DEFAULT_BUDGET
from ..system.paths import StrPath, as_path
from .check import FolderCheck, folder_bounds
from .feeding import FolderInputs, as_folder_inputs, with_ranges
from .fixing import fix_folder
from .layouts import missing_for_transformers_js
from .plan import FolderPlan, merged
from .results import FolderComparison, FolderMending
from .tracing import traced
from .writing import write_folder


@dataclass(frozen=True)
class FolderConversion:
    """From `prepare_folder`: all of a conversion but the writing."""

    plan: FolderPlan
    comparison: FolderComparison | None = None  # Of `plan`. None if it was not run.
    mending: FolderMending | None = None
    refusal: Diagnostic | None = None  # Why it must not be written, with the remedy.
    cautions: tuple[str, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        own = [one for one in self.plan.warnings if getattr(one, "code", "") != "no_ranges"]
        is_unseen = len(own) < len(self.plan.warnings) and not self.comparison and not self.refusal
        missing = missing_for_transformers_js(self.plan.folder) if self.plan.layout else []
        return tuple(dict.fromkeys((*own, *[UNSEEN] * is_unseen, *missing, *self.cautions)))


class FolderExport(Record):
    """A folder that was written."""

    path: str
    size_bytes: int  # Of all its files.
    components: dict[str, Written]
    plan_json: str
    comparison: FolderComparison | None = None  # The check that it passed. None if it was not run.
    notes: tuple[str, ...] = ()  # What was left out, which onnxruntime it needs, and checks that could not be made.
    warnings: SkipValidation[tuple[str, ...]] = ()


def prepare_folder(
    plan: FolderPlan,
    inputs: FolderInputs | Inputs | InputSource = None,
    max_error: MaxError = None,
    *,
    unchecked: bool = False,
    may_change: bool = True,
    budget: float | None = None,
    device: str = "cpu",
    progress: Progress | None = None,
) -> FolderConversion:
    """As `prepare`, for a folder. With `may_change`, the plan gets its ranges, and is fixed if it fails."""
    bounds, progress = folder_bounds(plan.folder, max_error), progress or Progress()
    if runs_nothing(plan.replayed, inputs is not None, bounds, unchecked, budget):
        return FolderConversion(plan, cautions=() if inputs is None else (UNUSED,))
    progress.step(0, "Preparing the inputs")
    try:
        fed = as_folder_inputs(plan.folder, inputs)
        fed.generate(progress.part(0, 0.05))
        checker = FolderCheck(fed, bounds, device, plan.target, plan.narrowest)
        return _checked(plan, checker, may_change and not plan.replayed, budget, progress)
    except (InputError, DeviceError) as error:
        if error.code not in NOT_RUNNABLE:
            raise
        for one in plan.plans.values():
            valid_graph(one)
        return FolderConversion(plan, refusal=cannot_run(error))


def _checked(
    plan: FolderPlan, checker: FolderCheck, may_change: bool, budget: float | None, progress: Progress
) -> FolderConversion:
    def checked(plan: FolderPlan, step: Progress) -> FolderComparison:
        return traced(checker, checker.run(plan.plans, step.part(0, 0.8)), plan.plans, step.part(0.8, 1))

    bounds, mending = checker.bounds, None
    if may_change:
        start = with_ranges(plan, checker.inputs, progress.part(0.05, 0.4))
        plan, mending = fix_folder(start, checker, Deadline(budget or DEFAULT_BUDGET), progress.part(0.4, 1))
        found, why = mending.comparison, mending.message
        if mending.is_changed and not any(map(lowers_something, plan.plans.values())):  # That is no conversion.
            plan, found = start, checked(start, progress.part(1, 1))
            why = f"{found.failure} Of the plans that were tried, only the one with everything in fp32 passes."
    else:
        found = checked(plan, progress.part(0.05, 1))
        why = f"{found.failure}" + " A locked plan is replayed as it is, so nothing was changed." * plan.replayed
    cautions = [note for run in found.runs for note in run.comparison.notes if note not in found.notes]
    if found.passed is not False:
        is_made_up = bounds.given and found.deciding.synthetic
        return FolderConversion(plan, found, mending, None, (*cautions, *[BUILT_IN_ALONE] * is_made_up))
    ran_out, is_frozen = bool(mending and mending.stopped == "budget"), not may_change and not plan.replayed
    return FolderConversion(
        plan, found, mending, refusal_of(why, found.deciding, bounds, ran_out, is_frozen), tuple(cautions)
    )


def export_folder(
    conversion: FolderConversion,
    path: StrPath,
    progress: Progress | None = None,
    *,
    beside: Texts | None = None,
    replace: bool = True,
) -> FolderExport:
    """Write the result of `prepare_folder`. This is the gate: one with a refusal raises `CheckFailed`."""
    raise_refusal(conversion.refusal)
    plan, texts = conversion.plan, {as_path(file): text for file, text in (beside or {}).items()}
    written, size = write_folder(plan, path, progress or Progress(), texts, replace)
    return FolderExport(
        path=str(as_path(path)),
        size_bytes=size,
        components=written,
        plan_json=plan.to_json(),
        comparison=conversion.comparison,
        notes=(
            *(conversion.comparison or plan.folder).notes,
            *merged({name: one.notes for name, one in written.items()}),
        ),
        warnings=conversion.warnings,
    )
