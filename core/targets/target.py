"""What Halfwise knows of a place where models run. It is data, so every machine decides alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onnx import NodeProto

from .kernels import Kernels
from .op_table import Colour


@dataclass(frozen=True, eq=False)
class Target:
    name: str  # As `--target` and the plan spell it.
    label: str
    kernels: Kernels | None  # None where all arithmetic is in fp32.
    # For a node that has a kernel and still goes to the CPU, the attribute or input that sends it there.
    declines: Callable[[NodeProto], str | None]
    op_table: Mapping[str, Colour]
    fusions: Mapping[str, tuple[str, ...]]  # Each kernel that the runtime fuses nodes into, and in which precisions.
    mixed_fusions: Mapping[str, tuple[str, ...]]  # Norms whose input and scale may be one in fp32 and one in these.
    no_cast_before: frozenset[str]  # Fusions that a Cast on their input stops.
    # Costs are in bytes moved: what a launch is worth, and how many operations take as long as one byte.
    launch_bytes: float
    fp32_operations: float
    low_operations: float

    @property
    def computes_low(self) -> bool:
        """Otherwise the low type only stores weights."""
        return self.kernels is not None
