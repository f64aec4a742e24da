"""Prints `core/targets/webgpu_kernels.json`. Run `make kernels`.

A plugin's kernel registry cannot be read from Python. So this loads a model of one node for each version of each op
in each type, and notes those that the WebGPU provider takes. Any adapter will do, a software one too.
"""

import itertools
import json
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from onnx import AttributeProto, ValueInfoProto, helper

from core.model.schemas import find_schema
from core.model.types import type_proto
from core.runtime.devices import choose
from core.runtime.devices.plugins import WEBGPU
from core.system import sessions
from tests import software_vulkan
from tools.cuda_kernels import DOMAINS, merged

ELEMENTS = ("float", "float16", "int64", "int32", "bool", "uint8", "int8", "uint32", "double", "int4", "uint4")
OLDEST = 7  # onnxruntime loads no older opset.
# Values for required attributes. They need only pass type inference, since a kernel is chosen before it is constructed.
ATTRIBUTES: dict[int, Any] = {
    AttributeProto.INT: 1,
    AttributeProto.INTS: [1, 1],
    AttributeProto.FLOAT: 1.0,
    AttributeProto.STRING: "a",
}
NAMED: dict[str, Any] = {
    "equation": "ab->ab",
    "direction": "LEFT",
    "pads": [0, 0, 0, 0],
    "scales": [1.0, 1.0],
    "bits": 4,
}


def bindings(schema: Any) -> Iterator[dict[str, str]]:
    """Each combination of types for the constraints of the required inputs; for a Cast, of its output too."""
    formals = [*schema.inputs[: max(schema.min_input, 1)], *(schema.outputs if schema.name == "Cast" else ())]
    used = {formal.typeStr for formal in formals}
    choices = {
        one.type_param_str: [element for element in ELEMENTS if f"tensor({element})" in one.allowed_type_strs]
        for one in schema.type_constraints
        if one.type_param_str in used
    }
    return (dict(zip(choices, elements)) for elements in itertools.product(*choices.values()))


def opset_of(schema: Any) -> int:
    return schema.since_version if schema.domain else max(schema.since_version, OLDEST)


def one_node(schema: Any, bound: dict[str, str]) -> bytes:
    inputs = [
        helper.make_value_info(f"in{at}", type_proto(f"tensor({bound[key]})" if key in bound else key))
        for at, key in enumerate(formal.typeStr for formal in schema.inputs[: max(schema.min_input, 1)])
    ]
    attributes = {
        name: NAMED.get(name, ATTRIBUTES.get(int(about.type)))
        for name, about in schema.attributes.items()
        if about.required
    }
    if schema.name == "Cast" and "T2" in bound:
        attributes["to"] = type_proto(f"tensor({bound['T2']})").tensor_type.elem_type
    if schema.name == "Resize" and schema.min_input == 1:  # It needs scales or sizes.
        inputs += [helper.make_value_info(name, type_proto("tensor(float)")) for name in ("roi", "scales")]
    outputs = [f"out{at}" for at in range(max(schema.min_output, 1))]
    if schema.name == "Split" and "num_outputs" in schema.attributes:
        attributes["num_outputs"] = 1
    if schema.name == "If":
        branch = helper.make_graph([helper.make_node("Not", ["in0"], ["b"])], "b", [], [ValueInfoProto(name="b")])
        attributes = {"then_branch": branch, "else_branch": branch}
    node = helper.make_node(
        schema.name, [one.name for one in inputs], outputs, "tested", domain=schema.domain, **attributes
    )
    graph = helper.make_graph([node], "g", inputs, [ValueInfoProto(name=name) for name in outputs])
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 21} | {schema.domain: opset_of(schema)}).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def open_on_gpu(model: bytes) -> Any:
    """A session, unless a node would fall back to the CPU."""
    options = sessions.session_options(optimise=False)
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return choose("webgpu").backend.open(model, options)


def is_taken(model: bytes) -> bool:
    try:
        session = open_on_gpu(model)
    except Exception as error:  # The runtime's errors share no base class.
        return "webgpu/" in str(error)  # The kernel was found, and refused the made-up attributes.
    # An op with no kernel may have been expanded into simpler ones.
    return any(
        node.name == "tested" for part in session.get_provider_graph_assignment_info() for node in part.get_nodes()
    )


def kernels_of(schema: Any) -> list[dict[str, str]]:
    """The supported types of each constraint. Also empty if no valid test node could be built, as for Loop."""
    taken = [bound for bound in bindings(schema) if is_taken(one_node(schema, bound))]
    kernels = [{name: frozenset([element]) for name, element in bound.items()} for bound in taken]
    return [{name: " ".join(sorted(types[name])) for name in sorted(types)} for types in merged(merged(kernels))]


def all_schemas() -> Iterator[Any]:
    schemas = sessions.ort().capi._pybind_state.get_all_operator_schema()
    for schema in sorted(schemas, key=lambda schema: (schema.domain, schema.name, schema.since_version)):
        current = find_schema(schema.domain, schema.name, opset_of(schema))
        if schema.domain in DOMAINS and schema.inputs and current and current.since == schema.since_version:
            yield schema


def main() -> None:
    software_vulkan.activate()
    table: dict[str, list[Any]] = {}
    for schema in all_schemas():
        for types in kernels_of(schema):
            table.setdefault(DOMAINS[schema.domain] + schema.name, []).append([schema.since_version, None, types])
    lines = ",\n".join(f"  {json.dumps(op)}: {json.dumps(kernels)}" for op, kernels in table.items())
    print(f'{{\n "{WEBGPU.package}": "{metadata.version(WEBGPU.package)}",\n "gpu": {{\n{lines}\n }}\n}}')


if __name__ == "__main__":
    main()
