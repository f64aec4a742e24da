"""Which build of onnxruntime-web an export needs, where one lacks kernels that the native WebGPU plugin has."""

import functools
from collections import Counter
from collections.abc import Iterator

from ...diagnostics import Diagnostic
from ...model.graph import Graph, Node
from ...model.schemas import Schema, find_schema
from ...model.types import FP32, tensor_type
from ...regions import find_regions
from ...regions.view import RuntimeView
from ...targets import browsers
from ...targets.browsers import BUILDS, Lack
from ...targets.kernels import bound_types
from ...targets.lowtype import CODES
from ...targets.webgpu import WEBGPU
from ..casts.assignment import Assignment
from ..casts.fusion import swallowed_casts
from ..fusing import exported
from ..rules import Rules

Types = tuple[str | None, ...]
Form = tuple[str, Schema, Types, Types]  # A node's op and schema, and the types of its inputs and outputs.
_OLDEST_USUAL = 13  # An op is blamed on its opset only if a build has it at this one or a later one.
_NAMED = 5


def about_builds(rules: Rules, assignment: Assignment) -> Iterator[Diagnostic]:
    """Name the build to import, unless both run the export as the plugin does."""
    if rules.target.name != WEBGPU.name:
        return
    written = exported(rules, assignment)
    opset = written.wiring.graph.opsets.get("", 0)
    found: dict[str, dict[Lack, Counter[str]]] = {build: {"nowhere": Counter(), "cpu": Counter()} for build in BUILDS}
    for (form, on_gpu), count in Counter(_forms(written)).items():
        for build in BUILDS:
            lack, label = _lack(build, form, opset)
            if lack == "nowhere" or (lack and on_gpu):
                found[build][lack][label] += count
    causes = [_cause(build, lacks) for build, lacks in found.items() if any(lacks.values())]
    if not causes:
        return
    best = min(BUILDS, key=lambda build: (bool(found[build]["nowhere"]), found[build]["cpu"].total()))
    yield Diagnostic(
        "browser_build",
        "In a browser, {causes}.",
        "Replace those nodes in the source to run it there." if found[best]["nowhere"] else "Import '{build}'.",
        causes=", and ".join(causes),
        build=None if found[best]["nowhere"] else best,
    )


def _cause(build: str, lacks: dict[Lack, Counter[str]]) -> str:
    name = f"the {build.removeprefix(BUILDS[0]) or 'default'} build of {BUILDS[0]} {browsers.version()}"
    if lacks["nowhere"]:
        return f"{name} will not load the export, as it has no kernel for {_tally(lacks['nowhere'])}"
    return f"{name} would run {_tally(lacks['cpu'])} on the CPU, with copies there and back"


def _tally(labels: Counter[str]) -> str:
    named = labels.most_common(_NAMED)
    more = labels.total() - sum(count for _, count in named)
    *first, last = [f"{count} {label}" for label, count in named] + [f"{more} more"] * bool(more)
    return f"{', '.join(first)} and {last}" if first else last


@functools.cache
def _lack(build: str, form: Form, opset: int) -> tuple[Lack | None, str]:
    """What the build does with such a node, and its op with the opset or the type that is the cause."""
    op, schema, inputs, outputs = form
    bound = bound_types(schema, inputs, outputs)
    if not (lack := browsers.lack(build, op, schema, bound)):
        return None, op
    earlier = (find_schema("", op, older) for older in range(_OLDEST_USUAL, schema.since))
    if any(one and not browsers.lack(build, op, one, bound_types(one, inputs, outputs)) for one in earlier):
        return lack, f"{op} at opset {opset}"
    free = {formal.constraint for formal in schema.inputs + schema.outputs if FP32 in formal.allowed}
    for element in dict.fromkeys(bound.values()):
        as_fp32 = {key: "float" if key in free and one == element else one for key, one in bound.items()}
        if not browsers.lack(build, op, schema, as_fp32):
            return lack, f"{op} in {'fp16' if element == 'float16' else element}"
    return lack, op


def _forms(assignment: Assignment) -> Iterator[tuple[Form, bool]]:
    """Each node that the runtime keeps, the added Casts too, and whether its data would be on the GPU."""
    graph = assignment.wiring.graph
    view, on_host = graph.derived(RuntimeView), graph.derived(_on_host)
    for node in view.nodes:
        if schema := graph.schema(node):
            inputs, outputs = _types(assignment, node)
            yield (node.op, schema, inputs, outputs), node.outputs[0] not in on_host
    fused = {name for region in graph.derived(find_regions) for name in swallowed_casts(assignment, region)}
    if cast := find_schema("", "Cast", graph.opsets.get("", 13)):
        for name, precisions in assignment.casts.items():
            for precision in () if name in fused else precisions:
                before, after = (tensor_type(CODES[one]) for one in (assignment.written(name), precision))
                yield ("Cast", cast, (before,), (after,)), view.name(name) not in on_host


def _types(assignment: Assignment, node: Node) -> tuple[Types, Types]:
    types, own = assignment.wiring.graph.types, tensor_type(CODES[assignment.type_of(node.index)])
    lowering = assignment.wiring.lowerings.get(node.index)
    reads, writes = (lowering.reads, lowering.writes) if lowering else ((), ())
    return (
        tuple(own if at in reads else types.get(name) for at, name in enumerate(node.inputs)),
        tuple(own if at in writes else types.get(name) for at, name in enumerate(node.outputs)),
    )


def _on_host(graph: Graph) -> frozenset[str]:
    """The values that a CPU kernel can compute with no copy from the GPU.

    They come from constants and shapes, or are masks and indexes made from int64 inputs, which stay on the CPU in
    every build.
    """
    view = graph.derived(RuntimeView)
    from_shapes = set(view.constant)
    found = from_shapes | {name for name in graph.inputs if graph.types.get(name) == "tensor(int64)"}
    for node in view.nodes:
        inputs = set(filter(None, view.inputs(node)))
        if node.op in ("Shape", "Size") or inputs <= from_shapes:
            from_shapes.update(node.outputs)
            found.update(node.outputs)
        elif inputs <= found:
            found.update(name for name in node.outputs if graph.types.get(name) in ("tensor(int64)", "tensor(bool)"))
    return frozenset(found)
