"""Where a model will run, as data: kernels, fusions, the op table and costs."""

from ..errors import InputError
from .cpu import CPU
from .cuda import CUDA
from .target import Target

TARGETS = {target.name: target for target in (CUDA, CPU)}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"'{name}' is not a target. Use {' or '.join(TARGETS)}.")
    return TARGETS[name]
