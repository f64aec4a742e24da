"""Builds, checks and writes the mixed model."""

from collections.abc import Mapping
from pathlib import Path

import onnx

from ..diagnostics import Diagnostic, Option
from ..errors import DeviceError, InputError
from ..model import walk
from ..model.graph import Graph
from ..model.model import Model, graph_of
from ..model.outputs import check_outputs, data_path
from ..model.save import MAX_INLINE_BYTES, total_size, write_external, write_inline
from ..model.types import tensor_type
from ..plan.casts.assignment import Assignment
from ..plan.fusing import exported
from ..plan.plan import Plan, assignment_of, lowers_something, rules_of
from ..plan.rules import Rules
from ..plan.warnings.converted import earlier_conversion
from ..progress import Progress
from ..record import Record
from ..system.files import atomic, encoded
from ..system.paths import StrPath, as_path
from ..targets.lowtype import CODES
from .barriers import Edge, known_faults, low_edges, with_barriers
from .check import checkable, checker_problem, load_problem, uses_bf16
from .loader import CRASHED, start_loader
from .mix import mix
from .requirement import newer_runtime

_UNCHANGED = "halfwise.unchanged"


class Written(Record):
    path: str
    data_path: str | None  # The external data file, if the source has one or the export exceeds 2 GB.
    size_bytes: int
    casts: int = 0  # Casts that the conversion added.
    needs_onnxruntime: str | None = None  # The first release that loads it, if its source loads in an older one.
    notes: tuple[str, ...] = ()  # That, and checks that could not be made.


def build(rules: Rules, assignment: Assignment) -> Graph:
    """The graph that is exported, and that runs on a device, with its types checked against the assignment."""
    proto, _, assignment = mix(rules, assignment, shapes=True)
    repaired = assignment.wiring.graph
    graph = Graph(proto, repaired.weights, repaired.origins)
    for index, lowering in assignment.wiring.lowerings.items():
        before = repaired.nodes[index]
        if not assignment.quantised.isdisjoint(before.outputs):
            continue
        after = graph.nodes[graph.index_of[before.id]]
        wanted = tensor_type(CODES[assignment.type_of(index)])
        names = [after.reads[at] for at in lowering.reads if at < len(after.reads) and index not in assignment.matrices]
        names += [after.writes[at] for at in lowering.writes]
        if before.op != "Constant" and any(graph.types.get(name) != wanted for name in names):
            node = repaired.source_id(index)
            cause = "Halfwise could not give '{node}' the type that the plan asks for."
            remedy = "Keep it in fp32 with {never}, and please report this model."
            raise DeviceError(Diagnostic("mistyped", cause, remedy, node=node, never=Option("never")))
    return with_barriers(graph, known_faults(graph, rules.target))


def write(
    plan: Plan,
    path: StrPath,
    progress: Progress | None = None,
    *,
    beside: Mapping[str, str] | Mapping[Path, str] | None = None,
    replace: bool = True,
    data_name: str | None = None,
) -> Written:
    """Check that the plan's model is valid and loads, and write it atomically. The model is not run.

    `beside` maps paths to texts, such as the plan and a report, which are written together with the model or not at
    all. Without `replace`, no existing file is touched. `data_name` replaces the usual name of the external data.
    """
    progress, model, target = progress or Progress(), plan.model, as_path(path)
    texts = {as_path(file): text for file, text in (beside or {}).items()}
    check_outputs(model, target, beside or (), replace=replace)
    progress.step(0, "Checking the mixed model")
    if plan.dtype == "fp16":
        start_loader()
    graph, notes = valid_graph(plan)
    release, why = newer_runtime(plan, graph) or (None, None)
    proto = _with_old_inputs(graph.proto)
    if not lowers_something(plan):  # Else it could equal its source, and would be protected as an original next time.
        proto.metadata_props.add(key=_unused_key(proto), value="every node is in its source's type")
    size = total_size(proto, graph.weights)

    def step(done: int) -> None:
        progress.step(done / size, "Writing the weights")

    is_split = size > MAX_INLINE_BYTES or (model.data_files and size > proto.ByteSize())
    data = (target.with_name(data_name) if data_name else data_path(target)) if is_split else None
    with atomic(target, *texts, *filter(None, [data]), replace=replace) as (stream, *others):
        for other, text in zip(others, texts.values()):
            other.write(encoded(text))
        if data:
            write_external(proto, graph.weights, stream, step, others[-1], data.name)
        else:
            write_inline(proto, graph.weights, stream, step)
    written = sum(file.stat().st_size for file in (target, data) if file)
    before = exported(rules_of(plan), assignment_of(plan)).wiring.graph
    casts = sum(node.op == "Cast" and node.id not in before.index_of for node in graph.nodes)
    return Written(
        path=str(target),
        data_path=str(data) if data else None,
        size_bytes=written,
        casts=casts,
        needs_onnxruntime=release,
        notes=tuple(filter(None, (why, *notes))),
    )


def valid_graph(plan: Plan) -> tuple[Graph, tuple[str, ...]]:
    """The graph to write, and notes. A failure that the conversion caused is fixed or raised.

    One that the source has too becomes a note, unless the source fails both the checker and the load.
    """
    graph = build(rules_of(plan), assignment_of(plan))
    mixed, is_bf16 = checkable(graph), uses_bf16(graph)
    invalid, unloadable = checker_problem(mixed), None if is_bf16 else load_problem(mixed)
    if not invalid and not unloadable:
        upgraded = rules_of(plan).source
        if is_bf16 and plan.opset not in (None, plan.model.opset) and (cause := load_problem(checkable(upgraded))):
            note = f"At opset {plan.opset} even fp32 does not load on the CPU: {cause}. Try the export on your GPU."
            return graph, (note,)
        return graph, ()
    source = checkable(graph_of(plan.model))
    was_invalid, was_unloadable = checker_problem(source), load_problem(source)
    if was_invalid and was_unloadable:
        raise InputError(f"{plan.model.path} is not a valid model: {was_unloadable}. Fix it, or export it again.")
    if invalid and not was_invalid:
        raise _refusal("The mixed model fails the ONNX checker", invalid, plan)
    if unloadable and not was_unloadable:
        if fixed := _loadable(graph):
            return fixed, ()
        if unloadable == CRASHED and not load_problem(mixed, cpu_layouts=False):
            return graph, (
                "onnxruntime's layout optimiser for CPUs crashes on this model, which is valid. To run it on a CPU, "
                "set graph_optimization_level to ORT_ENABLE_EXTENDED.",
            )
        raise _refusal("onnxruntime cannot load the mixed model", unloadable, plan)
    if invalid:
        return graph, (
            f"The ONNX checker cannot vouch for the export, because it refuses the source too: {was_invalid}.",
        )
    return graph, (
        f"The export was not load-tested, because onnxruntime cannot load the source here: {was_unloadable}.",
    )


def is_export(model: Model) -> bool:
    """Whether a converter wrote it, so that overwriting it loses no original."""
    graph = graph_of(model)
    is_marked = any(entry.key.startswith(_UNCHANGED) for entry in graph.proto.metadata_props)
    return is_marked or bool(graph.derived(earlier_conversion).caveat)


def _unused_key(model: onnx.ModelProto) -> str:
    taken = {entry.key for entry in model.metadata_props}
    return next(key for key in (_UNCHANGED + "_" * at for at in range(len(taken) + 1)) if key not in taken)


def _loadable(graph: Graph) -> Graph | None:
    """Work around an optimiser bug that `known_faults` misses, by bisecting for a minimal set of barriers."""

    def barred(groups: list[list[Edge]]) -> Graph:
        return with_barriers(graph, {edge for group in groups for edge in group})

    def fewest(kept: list[list[Edge]], groups: list[list[Edge]]) -> list[list[Edge]]:
        """A minimal subset of `groups` that makes the model load, given that `kept + groups` does."""
        if not load_problem(checkable(barred(kept))):
            return []
        if len(groups) == 1:
            return groups
        first, second = groups[: len(groups) // 2], groups[len(groups) // 2 :]
        needed = fewest(kept + second, first)
        return needed + fewest(kept + needed, second)

    groups = low_edges(graph)
    return None if not groups or load_problem(checkable(barred(groups))) else barred(fewest([], groups))


def _refusal(lead: str, cause: str, plan: Plan) -> DeviceError:
    remedy = "Nothing was written. Keep the nodes in question in fp32 with {never}"
    remedy += ", or choose a lower {opset}." if plan.opset else "."
    options = {"never": Option("never"), "opset": Option("opset")}
    return DeviceError(Diagnostic("unusable_export", "{lead}: {why}.", remedy, lead=lead, why=cause, **options))


def _with_old_inputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Before IR version 4 every initializer must be listed as an input."""
    if model.ir_version >= 4:
        return model
    model = walk.copy_of(model)
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
    )
    return model
