"""All that a user chooses about a plan."""

import difflib
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import Field, ValidationError, model_validator

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from ..passes import PASSES
from ..passes.blocks import SHORTEST
from ..passes.repair import Repair
from ..record import Record
from ..targets import find_target, require_low_type
from ..targets.lowtype import DType, is_integer, low_type
from .overrides import Override

RepairMode = Literal["auto", "off"]
IO = Literal["keep", "low"]
WeightMode = Literal["keep", "low", "int8", "int4"]
_AFTER_RULES = ("overrides", "io", "io_by_port", "weights")  # Changing one of these needs no new guards or repairs.
_CHOICES = {
    "dtype": "a low type. Use fp16 or bf16",
    "io": "an I/O choice. Use keep or low",
    "io_by_port": "an I/O choice. Use keep or low",
    "weights": "a choice for weights. Use keep, low, int8 or int4",
    "repair": "a choice of repairs. Use auto or off",
}


class Options(Record):
    """Every option of a plan. `resolve`, `Plan.edit` and `convert` take these fields as keywords.

    The plan file, saved work and transfer all follow from these fields. A tuple adds to a locked plan's.
    """

    dtype: DType = Field(default="fp16", description="The low type.")
    io: IO = Field(default="keep", description="The type of the inputs and outputs that io_by_port does not match.")
    opset: int | None = Field(default=None, description="The opset to upgrade to first; null keeps the model's.")
    overrides: tuple[Override, ...] = ()
    repair: RepairMode = Field(
        default="auto", description="Whether an edit looks for repairs. Replay makes those listed."
    )
    target: str = Field(default="cuda", description="Where the model will run.")
    skip_repairs: tuple[str, ...] = Field(
        default=(), description="The repairs that an edit leaves out, by name or by kind."
    )
    freeze: bool = Field(default=False, description="Whether weights that the source lists as inputs become constants.")
    weights: WeightMode = Field(
        default="keep",
        description="Unless it is keep, an edit stores the weights of fp32 nodes low, as it always does for a CPU. "
        "From format 3, int8 or int4 is the narrowest type that a weight matrix may get.",
    )
    io_by_port: tuple[tuple[str, IO], ...] = Field(
        default=(), description="Names or globs of ports that depart from io."
    )
    longest_sum: int = Field(
        default=2048,
        ge=SHORTEST,
        description="From format 3: an edit sums a layer with more terms in blocks, on a target that needs it.",
    )
    fuse: bool = Field(default=False, description="From format 3: whether the export has onnxruntime's fused ops.")
    skip_fusions: tuple[tuple[str, str], ...] = Field(
        default=(), description="From format 3: nodes that are left unfused, each with a clause that says why."
    )

    @model_validator(mode="after")
    def _check(self) -> "Options":
        require_low_type(find_target(self.target), low_type(self.dtype).name)
        asked = filter(is_integer, (self.weights, *(override.weights for override in self.overrides)))
        if (dtype := next(asked, None)) and (target := find_target(self.target)).accuracy_level is None:
            cause, remedy = "{label} has no kernels for {dtype} weights.", "Leave them out, or choose another {target}."
            words = {"label": target.label, "dtype": dtype, "target": Option("target")}
            raise InputError(Diagnostic("no_integer_kernels", cause, remedy, **words))
        for name in self.skip_repairs:
            if name.partition(":")[0] not in PASSES:
                kinds = ", ".join(PASSES)
                raise InputError(f"'{name}' is not a repair. Give the name of one, or a kind: {kinds}.")
        return self

    def changed(self, **changes: Any) -> "Options":
        """A copy with these fields replaced. A wrong value raises `InputError`."""
        if unknown := changes.keys() - Options.model_fields.keys():
            raise TypeError(f"'{min(unknown)}' is not a plan option. They are: {', '.join(Options.model_fields)}.")
        fields = dict(self) | changes
        ports, skipped = fields["io_by_port"], fields["skip_repairs"]
        fields["io_by_port"] = tuple(ports.items() if isinstance(ports, Mapping) else ports)
        fields["skip_repairs"] = tuple(dict.fromkeys([skipped] if isinstance(skipped, str) else skipped))
        try:
            return Options.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            wanted = _CHOICES.get(name, f"a value for {name}. {first['msg']}")
            raise InputError(f"'{first['input']}' is not {wanted}.") from None

    @property
    def for_rules(self) -> tuple[object, ...]:
        """The options that guards and repairs depend on."""
        return tuple(value for name, value in self if name not in _AFTER_RULES)

    @property
    def stores_low(self) -> bool:
        return self.weights != "keep" or not find_target(self.target).computes_low

    def allows(self, repair: Repair) -> bool:
        return repair.kind not in self.skip_repairs and repair.name not in self.skip_repairs

    def low_ports(self, ports: Collection[str]) -> frozenset[str]:
        """Which of these fp32 inputs and outputs go low.

        A name takes precedence over a glob, and the later wins a tie.
        """
        chosen = dict.fromkeys(ports, self.io)
        for glob, choice in sorted(self.io_by_port, key=lambda pair: pair[0] in ports):
            matched = [glob] if glob in ports else [port for port in ports if fnmatchcase(port, glob)]
            if not matched:
                near = difflib.get_close_matches(glob, ports, 5, 0.4) or list(ports)[:5]
                remedy = f"Try {', '.join(map(repr, near))}, or a glob." if near else "The model has none."
                raise InputError(f"'{glob}' matches no fp32 input or output. {remedy}")
            chosen |= dict.fromkeys(matched, choice)
        return frozenset(port for port, choice in chosen.items() if choice == "low")
