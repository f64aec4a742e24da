"""Where a model will run, as data: kernels, fusions, the op table and costs."""

from types import MappingProxyType

from ..diagnostics import Diagnostic, Option
from ..errors import InputError
from .cpu import CPU
from .cuda import CUDA
from .target import Target
from .tensorrt import TENSORRT
from .webgpu import WEBGPU

TARGETS = {target.name: target for target in (CUDA, TENSORRT, WEBGPU, CPU)}
# Each target's display name, keyed by the name that `target=` takes.
TARGET_LABELS = MappingProxyType({name: target.label for name, target in TARGETS.items()})


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"'{name}' is not a target. Use one of {', '.join(TARGETS)}.")
    return TARGETS[name]


def require_low_type(target: Target, low: str, chosen_as: str = "target") -> None:
    if low not in target.low_types:
        cause, remedy = "{label} has no {low}.", "Use {other} for every node, or another {option}."
        words = {"label": target.label, "low": low, "other": target.low_types[0], "option": Option(chosen_as)}
        raise InputError(Diagnostic("no_low_type", cause, remedy, **words))
