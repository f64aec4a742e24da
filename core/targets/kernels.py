"""Whether a target runs a node on the GPU, falls back to the CPU, or has no kernel for it."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from ..model.schemas import Schema

Placement = Literal["gpu", "cpu", "nowhere"]
IOTypes = Sequence[str | None]  # Of a node's inputs or outputs. None where omitted or unknown.
_NEED_NO_KERNEL = ("Constant", "CastLike")  # Constant becomes an initializer, and CastLike a Cast.


class Kernels(Protocol):
    def placement(self, op: str, schema: Schema, inputs: IOTypes, outputs: IOTypes, declined: bool) -> Placement:
        """Where a node with these types runs. `declined` means that its attributes rule out the GPU."""


@functools.cache
def read_table(file: str) -> dict[str, Any]:
    return json.loads(Path(__file__).with_name(file).read_text(encoding="utf-8"))


def bound_types(schema: Schema, inputs: IOTypes, outputs: IOTypes) -> dict[str, str]:
    """A node's element types, by type constraint and by formal parameter. A kernel may name either."""
    bound: dict[str, str] = {}
    for formal_at, types in ((schema.input, inputs), (schema.output, outputs)):
        for at, type_string in enumerate(types):
            if type_string and type_string.startswith("tensor("):
                for key in (formal_at(at).constraint, formal_at(at).name):
                    bound.setdefault(key, type_string[7:-1])
    return bound


class Registry:
    """A copy of a provider's kernel registry, looked up as onnxruntime looks it up. `make kernels` writes the file."""

    def __init__(self, file: str, section: str = "gpu") -> None:
        # The CPU's kernels are copied along with CUDA's.
        self._tables = {"gpu": (file, section), "cpu": ("cuda_kernels.json", "cpu")}

    def placement(self, op: str, schema: Schema, inputs: IOTypes, outputs: IOTypes, declined: bool) -> Placement:
        bound = bound_types(schema, inputs, outputs)
        if op in _NEED_NO_KERNEL or (not declined and self._matches("gpu", op, schema.since, bound)):
            return "gpu"
        # onnxruntime casts fp16 to fp32 for a CPU kernel that lacks fp16. It does not do that for bf16.
        widened = {key: "float" if element == "float16" else element for key, element in bound.items()}
        if any(self._matches("cpu", op, schema.since, types) for types in (bound, widened)):
            return "cpu"
        # With no kernel, it expands the op's function body, but many of the resulting ops lack bf16 kernels too.
        return "gpu" if schema.has_function and "bfloat16" not in bound.values() else "nowhere"

    def _matches(self, device: str, op: str, version: int, bound: dict[str, str]) -> bool:
        """A kernel with an open version range matches only its first version, as later ones may change the op."""
        file, section = self._tables[device]
        return any(
            first <= version <= (last or first)
            and all(bound[name] in allowed.split() for name, allowed in types.items() if name in bound)
            for first, last, types in read_table(file)[section].get(op, ())
        )
