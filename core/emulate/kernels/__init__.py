"""Emulates the kernels that compute in the low type all through, as `Target.summation` and `low_norms` describe them.

A handler is a module whose `compute` emits nodes in the place of a widened one.

To describe another kernel, give the target a `Summation` for it, write its handler, and hold that against the provider
in tests/runtime/test_webgpu_emulation.py. The errors are random draws, so they agree in size and not bit for bit.
"""

from types import ModuleType

from onnx import NodeProto

from ...model.walk import op_of
from ...targets.target import Target
from . import norms, products, reductions


def handler_for(node: NodeProto, target: Target) -> ModuleType | None:
    if op_of(node) in target.low_norms:
        return norms
    return next((one for one in (products, reductions) if target.summation(node) and one.is_supported(node)), None)
