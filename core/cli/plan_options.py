"""The flags that choose a plan, and their way to `Options`.

A flag that is named as its field of `Options` needs only its declaration in `PlanOptions`.
"""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from .options import TRANSFER

if TYPE_CHECKING:
    from .. import Model, Planned

_SELECTOR = "A node id, a glob over ids, scope:GLOB or op:TYPE. May be repeated."
# The `Override` that each flag makes. Of two equally specific selectors the later wins, so `never` goes last.
_OVERRIDES: dict[str, dict[str, Any]] = {
    "always": {"colour": "always"},
    "fp16": {"colour": "always", "dtype": "fp16"},
    "bf16": {"colour": "always", "dtype": "bf16"},
    "follow": {"colour": "follow"},
    "never": {"colour": "never"},
}


@dataclass(frozen=True)
class PlanOptions:
    """Each field is a flag of every command that makes a plan."""

    plan_file: Annotated[
        Path | None, Option("--plan", metavar="F", help="Replay a locked plan. With another plan option, resolve anew.")
    ] = None
    transfer: Annotated[bool, Option("--transfer", help=TRANSFER)] = False
    dtype: Annotated[Literal["fp16", "bf16"] | None, Option(help="The low type.  [default: fp16]")] = None
    io: Annotated[
        list[str] | None,
        Option(metavar="[GLOB=]keep|low", help="The type of inputs and outputs. May be repeated.  [default: keep]"),
    ] = None
    opset: Annotated[int | None, Option(metavar="N", help="Upgrade the model to this opset first.")] = None
    target: Annotated[
        Literal["cuda", "tensorrt", "webgpu", "cpu"] | None,
        Option(help="Where the model will run. On cpu, only weights go low.  [default: cuda]"),
    ] = None
    weights: Annotated[
        Literal["keep", "low"] | None, Option(help="low: store the weights of fp32 nodes low too.  [default: keep]")
    ] = None
    freeze: Annotated[bool, Option("--freeze", help="Make constants of the weights that are listed as inputs.")] = False
    repair: Annotated[
        Literal["auto", "off"] | None,
        Option(help="Rescale what would overflow, clamp mask constants, and rewrite norms.  [default: auto]"),
    ] = None
    skip_repairs: Annotated[
        list[str] | None,
        Option("--skip-repair", metavar="NAME", help="Leave out one repair, or one kind. May be repeated."),
    ] = None
    always: Annotated[list[str] | None, Option(metavar="S", help=f"Compute in the low type. {_SELECTOR}")] = None
    fp16: Annotated[list[str] | None, Option(metavar="S", help="Compute in fp16, whatever --dtype is.")] = None
    bf16: Annotated[list[str] | None, Option(metavar="S", help="Compute in bf16, whatever --dtype is.")] = None
    follow: Annotated[list[str] | None, Option(metavar="S", help="Go low only where the inputs already are.")] = None
    never: Annotated[list[str] | None, Option(metavar="S", help="Compute in fp32.")] = None

    @property
    def given(self) -> dict[str, Any]:
        """The flags that the user gave, by field."""
        return {one.name: value for one in fields(self) if (value := getattr(self, one.name)) != one.default}

    @property
    def only_target(self) -> bool:
        """Whether no flag other than --target was given."""
        return self.given.keys() <= {"target"}

    def plan(self, model: "Model") -> "Planned":
        from .. import Override, make_plan

        given = self.given
        overrides = [Override(one, **made) for flag, made in _OVERRIDES.items() for one in given.pop(flag, ())]
        if overrides:
            given["overrides"] = overrides
        for glob, equals, choice in (text.rpartition("=") for text in given.pop("io", ())):
            if equals:
                given.setdefault("io_by_port", []).append((glob, choice))
            else:
                given["io"] = choice
        return make_plan(model, **given)
