"""Which float types onnxruntime's CUDA kernels take.

The registry cannot be read without a GPU, and every machine must decide alike, so `cuda_kernels.json` ships
with Halfwise. Its facts are from `docs/OperatorKernels.md` of onnxruntime 1.25.
"""

import functools
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..model.graph import Node
from ..model.schemas import Schema
from .lowtype import LowType


@functools.cache
def _table() -> dict[str, dict[str, list[dict[str, Any]]]]:
    return json.loads(Path(__file__).with_name("cuda_kernels.json").read_text(encoding="utf-8"))


def has_kernel(node: Node, schema: Schema, constraints: Collection[str], low: LowType) -> bool:
    """Whether CUDA runs the op with `constraints` bound to the low type."""
    for kernel in _table().get(node.domain or "ai.onnx", {}).get(node.op_type, ()):
        if kernel["since"] <= schema.since <= (kernel["until"] or schema.since):
            named = [types for name, types in kernel["types"].items() if name in constraints]
            if named:
                return all(low.element in types for types in named)
            return any(low.element in types for types in kernel["types"].values())
    # A Constant needs no kernel, and the runtime expands a function into ops that have theirs.
    return node.op == "Constant" or schema.has_function
