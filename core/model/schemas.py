"""Op schemas from onnx, and from onnxruntime for its contrib ops."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import onnx

from ..system import sessions


@dataclass(frozen=True)
class Formal:
    name: str
    constraint: str  # A type variable such as T, or a fixed type.
    allowed: frozenset[str]
    shared: bool  # False for a variadic whose members may differ in type, such as Loop's.


@dataclass(frozen=True, eq=False)
class Schema:
    since: int
    inputs: tuple[Formal, ...]
    outputs: tuple[Formal, ...]
    least_inputs: int
    has_function: bool
    native: onnx.defs.OpSchema | None  # None for an op that only onnxruntime defines.

    def input(self, position: int) -> Formal:
        return _at(self.inputs, position)

    def output(self, position: int) -> Formal:
        return _at(self.outputs, position)


def _at(formals: tuple[Formal, ...], position: int) -> Formal:
    return formals[min(position, len(formals) - 1)] if formals else Formal("", "", frozenset(), False)


@functools.cache
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    try:
        native = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        known = [schema for schema in _runtime_schemas().get((domain, op_type), ()) if schema.since_version <= opset]
        if not known:
            return None
        return _describe(max(known, key=lambda schema: schema.since_version), "typeStr", "isHomogeneous", None)
    return _describe(native, "type_str", "is_homogeneous", native)


def _describe(schema: Any, constraint: str, homogeneous: str, native: onnx.defs.OpSchema | None) -> Schema:
    def formals(parameters: Any) -> tuple[Formal, ...]:
        return tuple(
            Formal(item.name, getattr(item, constraint), frozenset(item.types), getattr(item, homogeneous))
            for item in parameters
        )

    has_function = native is not None and (schema.has_function or schema.has_context_dependent_function)
    return Schema(
        schema.since_version, formals(schema.inputs), formals(schema.outputs), schema.min_input, has_function, native
    )


@functools.cache
def _runtime_schemas() -> dict[tuple[str, str], list[Any]]:
    schemas = defaultdict(list)
    for schema in sessions.ort().capi._pybind_state.get_all_operator_schema():
        schemas[schema.domain, schema.name].append(schema)
    return schemas
