"""Inputs that choose a branch. Each is tried at its other settings, so that every branch is measured."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...data.decoding import find_decoder
from ...data.fit import Sample
from ...data.roles import role
from ...model.graph import Graph
from ...model.model import Model, graph_of
from ...regions.view import RuntimeView
from ...targets.op_table import MOVES
from .draft import Draft

_LOGIC = MOVES | {"Not", "And", "Or", "Xor"}
_MOST_SETTINGS = 4


def with_switches(model: Model, drafts: Sequence[Draft]) -> list[Draft]:
    """`drafts`, and the first of them again with each switch at each other setting."""
    settings, found = graph_of(model).derived(_settings), list(drafts)
    for port in model.inputs if drafts else ():
        if port.name not in settings or (role(port) == "use_cache" and find_decoder(model)):  # A decode step sets that.
            continue
        first = drafts[0]
        for value in sorted(settings[port.name])[:_MOST_SETTINGS]:
            if (held := first.samples[0].get(port.name)) is not None and held.size == 1 and held.item() != value:
                samples: list[Sample] = [one | {port.name: np.full_like(held, value)} for one in first.samples]
                found.append(Draft(f"{first.name}, with {port.name} = {held.dtype.type(value)}", samples, first.noun))
    return found


def _settings(graph: Graph) -> dict[str, set[int]]:
    found: dict[str, set[int]] = {}
    for node in graph.nodes:
        for name, values in _choosers(graph, node.inputs[0], {0, 1}, set()) if node.op == "If" else ():
            found.setdefault(name, set()).update(values)
    return found


def _choosers(graph: Graph, name: str, values: set[int], seen: set[str]) -> Iterator[tuple[str, set[int]]]:
    """The integer and boolean inputs that a condition comes from, each with values on both sides of it."""
    node = graph.producer.get(name)
    if name in graph.inputs and ("int" in graph.types[name] or "bool" in graph.types[name]):
        yield name, values
    if node is None or name in seen:
        return
    seen.add(name)
    numbers = [number for given in node.inputs if (number := graph.derived(RuntimeView).scalar(given)) is not None]
    if node.op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual") and numbers and abs(numbers[0]) < 100:
        values = {max(int(numbers[0]) + step, 0) for step in (-1, 0, 1)}
    elif node.op not in _LOGIC:
        return
    for given in node.inputs:
        yield from _choosers(graph, given, values, seen)
