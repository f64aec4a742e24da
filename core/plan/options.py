"""What the user chooses for a plan as a whole."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from ..errors import InputError
from ..repairs.repair import REPAIR_KINDS, Repair
from ..targets import find_target, require_low_type
from ..targets.lowtype import DType, low_type

RepairMode = Literal["auto", "off"]
IO = Literal["keep", "low"]
PortChoices = Mapping[str, IO] | Iterable[tuple[str, IO]]


@dataclass(frozen=True)
class Options:
    """The arguments of `resolve`, which describes them."""

    dtype: DType
    io: IO
    opset: int | None
    target: str
    repair: RepairMode
    io_by_port: tuple[tuple[str, IO], ...]
    weights: IO
    freeze: bool
    skip_repairs: tuple[str, ...]

    def __post_init__(self) -> None:
        pairs = self.io_by_port.items() if isinstance(self.io_by_port, Mapping) else self.io_by_port
        skipped = [self.skip_repairs] if isinstance(self.skip_repairs, str) else self.skip_repairs
        object.__setattr__(self, "io_by_port", tuple((glob, choice) for glob, choice in pairs))
        object.__setattr__(self, "skip_repairs", tuple(dict.fromkeys(skipped)))
        require_low_type(find_target(self.target), low_type(self.dtype).name)
        for choice in (self.io, *(choice for _, choice in self.io_by_port)):
            if choice not in ("keep", "low"):
                raise InputError(f"'{choice}' is not an I/O choice. Use keep or low.")
        if self.weights not in ("keep", "low"):
            raise InputError(f"'{self.weights}' is not a choice for weights. Use keep or low.")
        if self.repair not in ("auto", "off"):
            raise InputError(f"'{self.repair}' is not a choice of repairs. Use auto or off.")
        for name in self.skip_repairs:
            if name.partition(":")[0] not in REPAIR_KINDS:
                kinds = ", ".join(REPAIR_KINDS)
                raise InputError(f"'{name}' is not a repair. Give the name of one, or a kind: {kinds}.")

    @property
    def for_rules(self) -> tuple[object, ...]:
        """The options that guards and repairs depend on."""
        return self.dtype, self.opset, self.target, self.repair, self.freeze, self.skip_repairs

    @property
    def stores_low(self) -> bool:
        return self.weights == "low" or not find_target(self.target).computes_low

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
