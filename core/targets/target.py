"""The description of a runtime. It is static data, so plans do not depend on the machine that makes them."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from onnx import NodeProto

from .intermediates import Intermediate
from .kernels import Kernels
from .lowtype import DType
from .op_table import TAME, Colour, OpGroup
from .sums import Summation

WRITTEN = "written"  # In `Target.fusions`, it stands for the fused ops that `--fuse` writes into the file.


@dataclass(frozen=True, eq=False)
class Target:
    name: str  # As in the target option and the plan file. The device that runs it has the same name.
    label: str
    kernels: Kernels | None  # None where all arithmetic is in fp32.
    # For a node that the provider rejects despite having a kernel: the attribute or input that causes it.
    declines: Callable[[NodeProto], str | None]
    groups: tuple[OpGroup, ...]  # The op table. If two groups list an op, the later takes precedence.
    fusions: Mapping[str, tuple[str, ...]]  # Each fused kernel, and the precisions in which it is fused.
    # Fused norms that accept one of input and scale in fp32, and the other in one of these types.
    mixed_fusions: Mapping[str, tuple[str, ...]]
    no_cast_before: frozenset[str]  # Fusions that a Cast on their input prevents.
    # Costs are in bytes moved: the cost of one kernel launch, and the operations that take as long as moving one byte.
    launch_bytes: float
    fp32_operations: float
    low_operations: float
    # By op, the intermediate values that its kernel stores in the low type, in the worst of its implementations.
    intermediates: Mapping[str, tuple[Intermediate, ...]]
    # For a node whose low kernel is listed, but fails as it runs: the op with the attribute that causes it.
    fails_low: Callable[[NodeProto], str | None] = lambda _: None
    no_neighbours: frozenset[str] = frozenset()  # Fusions that do not absorb a region's `neighbours`.
    # For `--fuse`: each kind of fusion that is not written for it, with a clause that says why.
    never_fused: Mapping[str, str] = field(default_factory=dict)
    fuses_itself: bool = False  # It has no use for `--fuse` at all.
    low_types: tuple[DType, ...] = ("fp16", "bf16")
    low_sums: frozenset[str] = frozenset()  # Ops that may accumulate in the low type, and so stay fp32.
    # How the node's low kernel sums. None if it sums in fp32, or sums nothing.
    summation: Callable[[NodeProto], Summation | None] = lambda _: None
    # Norms whose low kernels round their statistics to the low type, and then every step that applies them.
    low_norms: frozenset[str] = frozenset()
    # Ops whose low kernels compute an element's position in the low type, so that a long result is wrong.
    low_positions: frozenset[str] = frozenset()
    blur_small_values: frozenset[str] = frozenset()  # Ops whose low kernels are inaccurate near zero.
    keeps_subnormals: bool = True  # Else its low kernels may flush a value below the smallest normal one to zero.
    # The attribute of that name on the MatMulNBits nodes that are written for it. None if it has no such kernel.
    accuracy_level: int | None = 0
    caveat: str = ""  # A warning about how emulation differs from this target.

    @property
    def computes_low(self) -> bool:
        """False if the low type is used only to store weights."""
        return self.kernels is not None

    @functools.cached_property
    def op_table(self) -> Mapping[str, Colour]:
        return MappingProxyType({op: colour for colour, _, listed in self.groups for op in sorted(listed)})

    @property
    def fp32_inside(self) -> frozenset[str]:
        return TAME - self.low_sums

    def table_reason(self, op: str, colour: Colour) -> str:
        """Why the op table gives `op` this colour, without a full stop."""
        whys = (why for given, why, ops in reversed(self.groups) if given == colour and op in ops)
        return f"{op} {why}" if (why := next(whys, None)) else f"The op table makes {op} {colour}"
