"""What lowering a node means, and whether its schema allows it.

A node is lowered by type constraint: each constraint that is bound to fp32 and allows the low type changes, on all the
inputs and outputs that share it. The others stay fp32, as Resize's scales do.
"""

from dataclasses import dataclass, replace

import onnx

from ...diagnostics import Diagnostic, Option
from ...model.graph import CONTROL_FLOW, Graph, Node
from ...model.schemas import Formal, Schema, find_schema
from ...model.types import FP32, TYPE_ATTRIBUTES, output_types
from ...targets.kernels import Placement
from ...targets.lowtype import LowType
from ...targets.target import Target

# Inputs that the schema would let go low, but that hold indexes or parameters rather than data.
SETTINGS = {"Resize": ("roi", "scales"), "Upsample": ("scales",), "OneHot": ("indices", "depth"), "Dropout": ("ratio",)}
CAST_FROM = {"fp16": 6, "bf16": 13}  # The first opset with a usable Cast to each low type.
# Ops that cannot go low although their schemas allow it.
_FIXED = {
    "BitCast": "BitCast reinterprets bits, so its types are fixed.",
    "MelWeightMatrix": "onnxruntime does not load a MelWeightMatrix of a low type.",
}


@dataclass(frozen=True, slots=True)
class Lowering:
    """How a node goes low.

    `reads` and `writes` are the positions in `Node.reads` and `Node.writes` that change type.
    """

    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    type_attribute: str | None = None  # The attribute that sets the output's type, and must change with it.
    refusal: tuple[str, str] | None = None  # The reason's code and text, where the node cannot go low.
    placement: Placement = "gpu"  # Where the lowered node runs.
    better_opset: int | None = None  # The first later opset at which the node can go low on the GPU.


_UNCHANGED = Lowering()


def lowerings(graph: Graph, target: Target, low: LowType) -> dict[int, Lowering]:
    """The lowering of each node that has an fp32 input or output, by index."""
    found: dict[int, Lowering] = {}
    alike: dict[tuple[object, ...], Lowering] = {}
    for node in graph.nodes:
        reads, writes = tuple(map(graph.types.get, node.reads)), tuple(map(graph.types.get, node.writes))
        if not any(type_string and FP32 in type_string for type_string in reads + writes):
            continue
        unknown = next((name for name in node.reads + node.writes if name and name not in graph.types), None)
        if graph.schema(node) is None:
            reason = f"Neither ONNX nor onnxruntime has a schema for {node.op}, so its types stay as they are."
            found[node.index] = Lowering(refusal=("unlisted_op", reason))
        elif unknown:
            reason = f"The type of '{unknown}' is unknown, so the node stays as it is."
            found[node.index] = Lowering(refusal=("unknown_type", reason))
        else:
            key = node.op, len(node.inputs), reads, writes, target.declines(node.proto)
            if key not in alike:
                alike[key] = _with_advice(graph, target, node, low)
            found[node.index] = alike[key]
    return found


def _with_advice(graph: Graph, target: Target, node: Node, low: LowType) -> Lowering:
    opset = graph.opsets.get(node.domain, 1)
    lowering = _lower(graph, target, node, low, opset)
    if node.domain or not (lowering.refusal or lowering.placement != "gpu"):
        return lowering
    for later in range(opset + 1, onnx.defs.onnx_opset_version() + 1):
        better = _lower(graph, target, node, low, later)
        if not better.refusal and better.placement == "gpu":
            if lowering.refusal:
                code, text = lowering.refusal
                advised = Diagnostic(code, "{text};", "{opset} does.", text=text[:-1], opset=Option("opset", later))
                lowering = replace(lowering, refusal=(code, advised))
            return replace(lowering, better_opset=later)
    return lowering


def _lower(graph: Graph, target: Target, node: Node, low: LowType, opset: int) -> Lowering:
    def refused(reason: str) -> Lowering:
        return Lowering(refusal=("schema", reason))

    schema = find_schema(node.domain, node.op_type, opset)
    no_form = refused(f"The schema of {node.op} at opset {opset} does not allow {low.name} here.")
    if schema is None:
        return no_form
    if (graph.opsets.get("", 13) if node.domain else opset) < CAST_FROM[low.name]:
        return no_form
    if node.op in _FIXED:
        return refused(_FIXED[node.op])
    held = [item.name for item in node.proto.attribute if item.t.data_type == onnx.TensorProto.FLOAT]
    if held and held != [_type_attribute(node, schema)]:
        return refused(f"Its attribute '{held[0]}' holds fp32 values, whose type its data must have.")
    reads = [at for at, name in enumerate(node.reads) if graph.is_fp32(name)]
    writes = [at for at, name in enumerate(node.writes) if graph.is_fp32(name)]
    if node.op in CONTROL_FLOW and (reads or writes):
        lowering = Lowering(tuple(reads), tuple(writes))
        lowering = replace(lowering, placement=placement(graph, target, node, opset, lowering, low.type_string))
        return lowering if low.type_string in schema.output(0).allowed else no_form
    spellings = [graph.types[name] for name in node.reads + node.writes if name]
    if any(type_string != FP32 and FP32 in type_string for type_string in spellings):
        return refused("A sequence or an optional cannot be cast, so what goes in and out of it stays fp32.")
    if node.reads != node.inputs:
        return refused(f"Only the inside of {node.op}'s subgraph can change type.")

    def goes(formal: Formal) -> bool:
        return low.type_string in formal.allowed and formal.name not in SETTINGS.get(node.op, ())

    reads = [at for at in reads if goes(schema.input(at))]
    bound = {schema.input(at).constraint for at in reads}
    free = [at for at in writes if goes(schema.output(at)) and schema.output(at).constraint not in bound]
    writes = [at for at in writes if schema.output(at).constraint in bound]
    attribute = _type_attribute(node, schema) if free else None
    if attribute:
        writes += free
    elif free:
        inputs = [low.type_string if at in reads else graph.types.get(name) for at, name in enumerate(node.inputs)]
        results = output_types(node.proto, schema, inputs)
        if any(results[at] is None for at in free):
            return no_form
        writes += [at for at in free if results[at] == low.type_string]
    if not reads and not writes:
        return no_form
    lowering = Lowering(tuple(reads), tuple(sorted(writes)), attribute)
    return replace(lowering, placement=placement(graph, target, node, opset, lowering, low.type_string))


def placement(
    graph: Graph, target: Target, node: Node, opset: int, lowering: Lowering = _UNCHANGED, type_string: str = FP32
) -> Placement:
    """Where the node would run at `opset`, with the values that `lowering` names in the type `type_string`."""
    if target.kernels is None:
        return "gpu"
    schema = find_schema(node.domain, node.op_type, opset)
    inputs = [type_string if at in lowering.reads else graph.types.get(name) for at, name in enumerate(node.inputs)]
    outputs = [type_string if at in lowering.writes else graph.types.get(name) for at, name in enumerate(node.outputs)]
    declined = target.declines(node.proto) is not None
    return target.kernels.placement(node.op, schema, inputs, outputs, declined) if schema else "nowhere"


def _type_attribute(node: Node, schema: Schema) -> str | None:
    if node.op in ("Constant", "ConstantOfShape"):
        return "value"
    return next((name for name in TYPE_ATTRIBUTES if schema.native and name in schema.native.attributes), None)
