"""Names the nodes and the Casts at fault in a file that any tool converted."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from ..data.inputs import Inputs
from ..emulate.candidate import Candidate
from ..evaluate.compare import RunOptions, measure
from ..evaluate.evaluator import Evaluator
from ..evaluate.results import Comparison
from ..inputs.load import load_inputs
from ..interop.foreign.mixed_file import MixedFile, RoundTrip, open_mixed
from ..interop.foreign.widen import Clamped, widen
from ..metrics.bounds import MaxError, checked_bounds
from ..metrics.criteria import Criteria
from ..model import walk
from ..model.model import Model, graph_of
from ..model.scopes import mention, where
from ..plan.overrides import Override
from ..plan.plan import resolve
from ..progress import Progress
from ..runtime.providers import choose
from ..system.paths import StrPath
from ..text import format_error, format_number
from .blame import blame_until
from .deadline import Deadline
from .output_weights import OutputWeights
from .results import Blame, Suspect
from .suspects import shares_of, sums_after

_MOST_CLAMPS = 8  # The most groups of clamped constants that are measured.
_HARMLESS = 1e-5  # A clamped constant that gives less error than this by itself is not named.
_UNEXPLAINED = 3  # If the file's error is over this many times what its suspects explain, it has other changes.


def blame_file(
    model: Model,
    mixed: StrPath | MixedFile,
    inputs: Inputs | None = None,
    *,
    device: str = "auto",
    target: str | None = None,
    progress: Progress | None = None,
    max_error: MaxError = None,
    budget: float | None = None,
) -> Blame:
    """As `blame`, for a file that was converted from `model`. `target` is as in `compare_file`.

    `mixed` is the file's path, or what `open_mixed` gave for it. `budget` does not cut short the file's own evaluation
    either, nor those of the constants that its converter clamped.

    A suspect's `id` and `members` are the file's. Its `in_source` and its `fix` have the ids of `model`, so the fix is
    for the plan of `open_mixed(model, mixed).adopt()`.
    """
    deadline = Deadline(budget)
    progress, inputs = progress or Progress(), inputs or load_inputs(model)
    file = mixed if isinstance(mixed, MixedFile) else open_mixed(model, mixed)
    options = RunOptions(device=device, max_error=max_error, target=target)
    comparison = measure(model, file._converted, inputs, options, progress.part(0, 0.1))
    backend, on, _ = choose(device, target, searching=True)
    plan, clamped = widen(file, on.name)
    found = blame_until(deadline, plan, inputs, device, max_error, progress.part(0.1, 0.95))
    evaluator = Evaluator(model, inputs, backend, on)
    criteria = Criteria(checked_bounds(max_error, evaluator.names), comparison.dtype, inputs.synthetic)
    weighting = OutputWeights(criteria, evaluator.names, comparison.outputs)
    step = progress.part(0.95, 0.95, "Measuring the clamped constants")
    clamps = list(_clamps(file, clamped, evaluator, weighting, step))
    suspects = _merged([_translated(file, suspect) for suspect in found.nodes], clamps, found.comparison, weighting)
    explained = math.hypot(found.comparison.error, *(suspect.error_alone for suspect in clamps))
    return Blame(
        comparison=comparison,
        nodes=suspects,
        node_errors={file.matches[node]: error for node, error in found.node_errors.items() if node in file.matches},
        evaluations=1 + found.evaluations + evaluator.count.evaluations,
        reused=found.reused + evaluator.count.reused,
        stopped=found.stopped,
        notes=(*_unexplained(comparison, explained), *found.notes),
        rescalings=found.rescalings,
        round_trips=file.round_trips,
    )


def _unexplained(comparison: Comparison, explained: float) -> Iterator[str]:
    if comparison.error > _UNEXPLAINED * explained and comparison.error > _HARMLESS:
        size = format_error(comparison.error) if math.isfinite(comparison.error) else "not finite"
        yield (
            f"The file's error is {size}, and its precisions explain only {format_error(explained)}. So it differs "
            "from the original in more than precision: it has other weights, or its converter changed the tiniest ones."
        )


def _fix(nodes: tuple[str, ...], note: str) -> tuple[Override, ...]:
    return tuple(Override(f"id:{node}", "never", note) for node in nodes)


def _translated(file: MixedFile, suspect: Suspect) -> Suspect:
    """The suspect with the original's ids in `in_source` and `fix`, and a remark if it is a needless Cast."""
    graph, own = graph_of(file.model), tuple(file.matches[node] for node in suspect.members if node in file.matches)
    trips = [trip for trip in file.round_trips if trip.down == suspect.id]
    around = (end for trip in trips for end in (trip.writer or "", *trip.readers))
    ends = [file.matches[end] for end in around if end in file.matches]
    shown = tuple(dict.fromkeys((*ends, *own)))
    changed = {
        "in_source": shown,
        "scope": where(graph, shown[0]) if shown else "",
        "explanation": f"{_needless(file, trips[0])} {suspect.explanation}" if trips else suspect.explanation,
        "fix": _fix(own, suspect.fix[0].note),
        "other_type_fix": (),
    }
    return suspect.model_copy(update=changed)


def _needless(file: MixedFile, trip: RoundTrip) -> str:
    graph = graph_of(file.model)

    def named(node: str) -> str:
        return mention(graph, file.matches[node]) if node in file.matches else f"'{node}'"

    producer = named(trip.writer) if trip.writer else "the model's input"
    reader = named(trip.readers[0]) if trip.readers else "the model's output"
    return (
        f"A needless round trip through {trip.precision}, between {producer} and {reader}, which are both fp32. "
        f"Remove this Cast and '{trip.up}'; Halfwise's exports have no such pair."
    )


def _clamps(
    file: MixedFile, clamped: list[Clamped], evaluator: Evaluator, weighting: OutputWeights, progress: Progress
) -> Iterator[Suspect]:
    """Suspects for the constants that the converter clamped, each measured alone in the original model.

    Constants with the same peak are measured together.
    """
    graph, alike = graph_of(file.model), defaultdict(list)
    in_file = {node: file_id for file_id, node in file.matches.items()}
    for constant in clamped:
        alike[constant.peak].append(constant)
    groups = list(alike.values())[:_MOST_CLAMPS]
    for group, found in zip(groups, evaluator.rank((_with_constants(file.model, group), progress) for group in groups)):
        errors, output = found.outputs, weighting.worst(found.outputs)
        readers = [node for one in group for node in graph.readers.get(one.name, ()) if node.id in in_file]
        if errors[output].error > _HARMLESS and readers:
            first, ids = group[0], tuple(dict.fromkeys(node.id for node in readers))
            is_large = first.peak > first.low.limit
            yield Suspect(
                id=in_file[ids[0]],
                op_type=readers[0].op_type,
                scope=where(graph, ids[0]),
                kind="overflow" if is_large else "underflow",
                explanation=f"Its constant '{first.name}' is {format_number(first.peak)} in the original, which "
                f"{first.low.name} cannot hold. The converter has stored it as {format_number(first.stored_peak)}.",
                members=tuple(in_file[node] for node in ids),
                in_source=ids,
                output=output,
                error_alone=errors[output].error,
                shares={name: errors[name].error ** 2 for name in weighting.names},  # `_merged` makes shares of these.
                fix=_fix(_nodes_to_keep_fp32(file.model, ids), "blamed for a clamped constant"),
                expected_error=math.inf,
            )


def _nodes_to_keep_fp32(model: Model, readers: tuple[str, ...]) -> tuple[str, ...]:
    """The consumers of a constant that does not fit the low type, and the later nodes that a guard keeps in fp32."""
    plan, graph, found = resolve(model, repair="off"), graph_of(model), list(readers)
    guarded = {node for node, decision in plan.nodes.items() if decision.reason_code.startswith("constant_")}
    for node in found:
        outputs = graph.nodes[graph.index_of[node]].outputs
        after = dict.fromkeys(reader.id for name in outputs for reader in graph.readers.get(name, ()))
        found += [other for other in after if other in guarded and other not in found]
    return tuple(found)


def _with_constants(model: Model, constants: list[Clamped]) -> Candidate:
    graph, stored = graph_of(model), {constant.name: constant.values for constant in constants}

    def proto(_: bool) -> onnx.ModelProto:
        copy = walk.copy_of(graph.proto)
        for name, tensor in walk.tensors(copy.graph):
            if name in stored:
                tensor.CopyFrom(numpy_helper.from_array(stored[name], tensor.name))
        return copy

    return Candidate(proto, model)


def _merged(
    suspects: list[Suspect], clamps: list[Suspect], measured: Comparison, weighting: OutputWeights
) -> tuple[Suspect, ...]:
    """Merges both kinds of suspect into one ranking. `measured` is of the file without its clamped constants."""
    if not clamps:
        return tuple(suspects)

    names = weighting.names
    total = {name: measured.outputs[name].error for name in names}
    ranked = sorted((*clamps, *suspects), key=lambda suspect: -weighting.times(suspect.output, suspect.error_alone))
    clamped = np.array([[item.shares[name] if item in clamps else 0.0 for name in names] for item in ranked])
    rounded = [
        [0 if item in clamps else item.shares[name] and item.shares[name] * total[name] ** 2 for name in names]
        for item in ranked
    ]
    merged, rest = [], total
    for suspect, shares, later in zip(ranked, shares_of(clamped + rounded).tolist(), sums_after(clamped).tolist()):
        rest = rest if suspect in clamps else suspect.expected_errors
        left = {name: math.sqrt(rest[name] ** 2 + square) for name, square in zip(names, later)}
        changed = {"shares": dict(zip(names, shares)), "expected_errors": left, "expected_error": max(left.values())}
        merged.append(suspect.model_copy(update=changed))
    return tuple(merged)
