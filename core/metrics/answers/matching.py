"""Matches the rows that a TopK or an NMS chose, before they are compared.

Two candidates whose scores tie within rounding may change places. That harms nothing, but compared position by position
it looks like two wrong rows. So the mixed model's rows are put in fp32's order, in all outputs of that selection
together. A row that fp32 did not choose has no counterpart, and still shows as error.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...data.fit import is_float
from ...model.graph import Graph, Node
from ...model.shapes import proved_shapes
from ...model.walk import attribute

_SELECTORS = ("TopK", "NonMaxSuppression", "EfficientNMS_TRT", "BatchedNMS_TRT", "BatchedNMSDynamic_TRT")
_WIDE = 4  # A row with at least this many numbers is unlikely to match another by chance.
_MOST_ROWS, _MOST_COLUMNS = 4096, 256
_SAME_ROW = 0.05  # Rows within this relative L2 error count as the same row.


class RowSelection(NamedTuple):
    outputs: tuple[str, ...]
    k: int | None  # The k of a TopK, if it is a constant.
    is_direct: bool  # No layer lies between the selection and its outputs. False for an MoE router's TopK.


@dataclass
class MatchCounts:
    """Counts of matched rows, over the samples so far."""

    rows: int = 0
    lost: int = 0  # Rows that only one of the two models has.
    moved: int = 0
    first_changed: int = 0  # Lists whose first row changed.
    output: str = ""  # The first output whose rows were matched.
    faulty: set[int] = field(default_factory=set)  # The examples of the last batch that lost a row.


def selections(graph: Graph) -> tuple[RowSelection, ...]:
    """Groups the model's outputs by the last TopK or NMS that they depend on."""
    if not any(node.op_type in _SELECTORS for node in graph.nodes):
        return ()
    groups: dict[Node, list[tuple[str, bool]]] = defaultdict(list)
    for output in graph.outputs:
        if found := _selectors_before(graph, output):
            last = max(found, key=lambda node: node.index)
            groups[last].append((output, found[last]))
    return tuple(
        RowSelection(tuple(name for name, _ in outputs), _count(graph, node), all(direct for _, direct in outputs))
        for node, outputs in groups.items()
    )


def nodes_after_selections(graph: Graph) -> set[str]:
    """The selectors, and the nodes that read what they chose."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.op_type in _SELECTORS or any(graph.producer.get(name) in found for name in node.inputs):
            found.add(node)
    return {node.id for node in found}


def _selectors_before(graph: Graph, output: str) -> dict[Node, bool]:
    """The nearest TopK and NMS nodes before `output`, each with whether some path from it is direct."""
    stack, seen, found = [(output, True)], {(output, True)}, dict[Node, bool]()
    while stack:
        name, is_direct = stack.pop()
        node = graph.producer.get(name)
        if node is not None and node.op_type in _SELECTORS:
            found[node] = is_direct or found.get(node, False)
        elif node is not None and node.op not in ("Shape", "Size"):
            is_layer = node.heavy or node.op.startswith(("Reduce", "Einsum", "Scatter"))
            fresh = {(source, is_direct and not is_layer) for source in graph.sources(name)} - seen
            seen |= fresh
            stack += fresh
    return found


def _count(graph: Graph, node: Node) -> int | None:
    if node.op != "TopK":
        return None
    if len(node.inputs) == 1:
        return attribute(node.proto, "k")
    known = graph.derived(proved_shapes).integers.get(node.inputs[1])
    return known[0] if known else None


def match_rows(
    graph: Graph, expected: dict[str, Any], found: dict[str, Any], batch: int, counts: MatchCounts
) -> dict[str, Any]:
    """`found`, with its rows in the order of `expected`."""
    found, counts.faulty = dict(found), set()
    for selection in graph.derived(selections):
        axes = _row_axes(selection, expected, found, batch)
        if not axes:
            continue
        ref, got = ([_as_rows(side[name], axis) for name, axis in axes.items()] for side in (expected, found))
        width = sum(array.shape[2] for array in ref)
        if not selection.is_direct and width < _WIDE:
            continue
        counts.output = counts.output or next(iter(axes))
        got = [array.copy() for array in got]
        for at in range(len(ref[0])):
            lost = _match_list([array[at] for array in ref], [array[at] for array in got], counts)
            counts.faulty |= {at * batch // len(ref[0])} if lost else set()
        found |= {name: array.reshape(found[name].shape) for name, array in zip(axes, got)}
    return found


def _as_rows(values: np.ndarray, axis: int) -> np.ndarray:
    """Reshaped to [lists, rows, columns]."""
    return values.reshape(math.prod(values.shape[:axis]), values.shape[axis], math.prod(values.shape[axis + 1 :]))


def _row_axes(selection: RowSelection, expected: dict[str, Any], found: dict[str, Any], batch: int) -> dict[str, int]:
    """For each output that has the selected rows, their axis."""
    shapes = {}
    for name in selection.outputs:
        fp32, mixed = expected[name], found[name]
        are_numbers = isinstance(fp32, np.ndarray) and isinstance(mixed, np.ndarray) and fp32.dtype != object
        if are_numbers and np.ndim(fp32) == np.ndim(mixed) > 0:
            shapes[name] = np.shape(fp32), np.shape(mixed)
    if not shapes:
        return {}
    widest, other = max(shapes.values(), key=lambda pair: (len(pair[0]), math.prod(pair[0])))

    def places(shape: tuple[int, ...]) -> list[int]:
        """The axes of `shape`, with the batch axis last."""
        axes = list(range(len(shape)))
        return axes[1:] + axes[:1] if len(shape) > 1 and shape[0] == batch else axes

    row_axis = next((axis for axis in places(widest) if widest[axis] == selection.k), None)
    if row_axis is None and (selection.is_direct or selection.k is None):
        # An NMS that keeps one box gives the shape [1, 4], whose last axis is not the row axis.
        fitting = [axis for axis in places(widest) if widest[axis] != 1 and (axis < len(widest) - 1 or selection.k)]
        changed = [axis for axis in range(len(widest)) if widest[axis] != other[axis]]
        row_axis = next(iter(changed + fitting), None if len(widest) > 1 else 0)
    if row_axis is None:
        return {}
    lists, counts, axes = math.prod(widest[:row_axis]), (widest[row_axis], other[row_axis]), dict[str, int]()
    for name, (ref, got) in shapes.items():
        for axis in places(ref):
            is_alike = (ref[:axis], ref[axis + 1 :]) == (got[:axis], got[axis + 1 :])
            if is_alike and (ref[axis], got[axis]) == counts and math.prod(ref[:axis]) == lists:
                axes.setdefault(name, axis)
    return axes


def _match_list(ref: list[np.ndarray], got: list[np.ndarray], counts: MatchCounts) -> int:
    """Reorders `got` in place, where it has as many rows. Returns the number of rows that were lost."""
    count, other_count = len(ref[0]), len(got[0])
    rows, others = _pair_rows(ref, got)
    same = np.ones(len(rows), bool)
    for own, other in zip(ref, got):
        if not is_float(own.dtype):
            same &= (own[rows] == other[others]).all(axis=1)
        elif own.size:
            first, second = _finite(own[rows]), _finite(other[others])
            least = np.sqrt((_finite(own) ** 2).sum(axis=1).mean()) / 4  # A floor for rows near zero.
            size = np.maximum(np.linalg.norm(first, axis=1), least)
            same &= np.linalg.norm(second - first, axis=1) <= _SAME_ROW * size
            same &= (np.isnan(own[rows]) == np.isnan(other[others])).all(axis=1)
    lost = max(count, other_count) - int(same.sum())
    counts.rows, counts.lost = counts.rows + max(count, other_count), counts.lost + lost
    counts.moved += int((same & (rows != others)).sum()) if count == other_count else 0
    counts.first_changed += int((others[rows == 0] != 0).any())
    for other in got if count == other_count else ():
        other[rows] = other[others]
    return lost


def _finite(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values.astype(np.float64), nan=0, posinf=0, neginf=0)


def _pair_rows(ref: list[np.ndarray], got: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The indexes of paired rows in `ref` and `got`, closest first. Each output is weighted equally."""
    count, other_count = len(ref[0]), len(got[0])
    if not 0 < count * other_count <= _MOST_ROWS**2:
        return np.arange(min(count, other_count)), np.arange(min(count, other_count))
    distances = np.zeros((count, other_count))
    for own, other in zip(ref, got):
        stride = -(-own.shape[1] // _MOST_COLUMNS) or 1
        first, second = _finite(own[:, ::stride]), _finite(other[:, ::stride])
        if is_float(own.dtype):
            squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
            distances += np.maximum(squares, 0) / ((first**2).sum(axis=1).mean() or 1)
        else:
            distances += sum(first[:, [at]] != second[:, at] for at in range(first.shape[1])) / max(first.shape[1], 1)
    distances -= 1e-12 * np.eye(count, other_count)  # Among equal rows, each keeps its place.
    rows, others, pairs = np.arange(count), np.arange(other_count), []
    while len(rows) and len(others):  # Each round pairs mutual nearest rows, and there is always a pair.
        left = distances[np.ix_(rows, others)]
        nearest = left.argmin(axis=1)
        mutual = left.argmin(axis=0)[nearest] == np.arange(len(rows))
        pairs.append(np.stack([rows[mutual], others[nearest[mutual]]]))
        rows, others = rows[~mutual], np.delete(others, nearest[mutual])
    paired = np.concatenate(pairs, axis=1)
    return paired[0], paired[1]
