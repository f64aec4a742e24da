"""From a user's options, and perhaps a locked plan, to the plan that a conversion or a measurement starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..interop.transfer import transfer_file
from ..interop.transfer.results import Transfer
from ..model.model import Model
from ..plan.file.reading import read_file
from ..plan.file.schema import PlanFile
from ..plan.options import Options
from ..plan.plan import Plan, resolve
from ..plan.replay import replay
from ..progress import Progress
from ..system.paths import StrPath
from ..targets.op_table import Colour

if TYPE_CHECKING:
    from ..data.inputs import Inputs


@dataclass(frozen=True)
class Planned:
    """A plan, and where it came from."""

    plan: Plan
    transfer: Transfer | None = None
    notes: tuple[str, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        """Warnings about where the plan came from, and then the plan's own."""
        return (*(self.transfer.warnings(self.plan) if self.transfer else self.notes), *self.plan.warnings)

    def with_plan(self, plan: Plan) -> "Planned":
        return replace(self, plan=plan)

    def with_ranges(self, inputs: "Inputs | None", progress: Progress) -> "Planned":
        """With the ranges that a conversion would measure: on `inputs` if they are real, and on the built-in ones."""
        from ..evaluate.calibration import calibrated
        from ..inputs.built_in.choose import built_in_inputs

        if not self.plan.replayed and (inputs is None or inputs.synthetic):
            inputs = built_in_inputs(self.plan.model, inputs)
        return self.with_plan(calibrated(self.plan, inputs, progress)) if inputs else self


def make_plan(
    model: Model,
    *,
    plan_file: StrPath | None = None,
    transfer: bool = False,
    op_table: Mapping[str, Colour] | None = None,
    **options: Any,
) -> Planned:
    """`options` are fields of `Options`. The model is not run, so a wrong one is refused at once.

    A `plan_file` alone is replayed. With other options it is resolved anew, and with `transfer` it is carried over
    from another export.
    """
    check_plan_source(plan_file, transfer, op_table)
    if plan_file is None:
        return Planned(resolve(model, op_table=op_table, **_over(Options(), options)))
    return from_locked(model, read_file(plan_file, model), str(plan_file), transfer, options)


def check_plan_source(plan_file: StrPath | None, transfer: bool, op_table: Mapping[str, Colour] | None) -> None:
    if transfer and not plan_file:
        cause, remedy = "{transfer} carries a locked plan over to this model.", "Name that plan with {plan}."
        raise InputError(Diagnostic("no_plan", cause, remedy, transfer=Option("transfer"), plan=Option("plan")))
    if plan_file is not None and op_table is not None:
        raise InputError("A locked plan has its own op table. Leave out `op_table`, or the plan.")


def from_locked(model: Model, file: PlanFile, named: str, transfer: bool, options: Mapping[str, Any]) -> Planned:
    """`named` is what the user knows the file as."""
    if transfer:
        carried = transfer_file(model, file)
        return Planned(carried.plan.edit(**_over(carried.plan.options, options)), carried)
    locked = replay(model, file)
    if not options:
        return Planned(locked)
    note = f"With another plan option, {named} is not replayed: its overrides are resolved anew."
    return Planned(locked.edit(**_over(locked.options, options)), notes=(note,))


def _over(old: Options, options: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that `options` make to `old`."""
    new = Options().changed(**options)
    if options.get("target") == "cpu" and options.get("weights") == "keep":
        cause = "{cpu} only stores weights low, so {keep} would leave nothing to do."
        cpu, keep = Option("target", "cpu"), Option("weights", "keep")
        raise InputError(Diagnostic("nothing_to_do", cause, "Drop one.", cpu=cpu, keep=keep))
    changes = {**options, **{name: value + getattr(new, name) for name, value in old if isinstance(value, tuple)}}
    if options.get("repair") == "auto":  # It turns on again what the locked plan left out.
        changes["skip_repairs"] = new.skip_repairs
    elif any((one.selector, one.colour, one.dtype) == ("*", "always", None) for one in new.overrides):
        changes["skip_repairs"] += ("rescale",) * ("repair" not in options)  # So that overflows show.
    return changes
