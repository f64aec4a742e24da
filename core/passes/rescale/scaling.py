"""Turns recorded exponents into graph edits. Nothing here needs input data."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, numpy_helper

from ...model import walk
from ...model.facts import Extent, Facts
from ...model.graph import Graph, Node
from ...model.ranges import Ranges
from ...model.recipes import Scale
from ...targets.intermediates import SKIP_NORMS
from ..contract import Edit, Replacement
from ..repair import Repair, RepairError
from .laws import EPSILONS, Law, ends, laws

MOST_EXPONENT = 120  # fp32 holds this power of two, and its inverse.
_WHY_A_MUL = "A rescaling adds it, to apply or undo a scale."


def constant_exponents(graph: Graph, node: Node, law: Law, exponents: Mapping[str, int]) -> dict[int, int]:
    """By slot, what each of the node's constants must be scaled by for its law to hold."""
    values, found = ends(node), dict[int, int]()
    for equation in law.equations:
        open_slots = [slot for slot in equation if values[slot] in graph.constants and slot not in found]
        rest = sum(times * found.get(slot, exponents.get(values[slot], 0)) for slot, times in equation.items())
        if open_slots and abs(equation[open_slots[-1]]) == 1:
            found[open_slots[-1]] = -rest * equation[open_slots[-1]]
        elif rest:
            raise RepairError(f"the scales around '{node.id}' do not agree")
    return found


@dataclass
class Scaling:
    """The edits for a set of rescalings.

    A scaled value keeps its name, unless something needs its true value too. It then gets a *twin*: the true value
    keeps the name, the twin is the scaled one, and a Mul converts between the two.
    """

    exponents: dict[str, int]
    carried: dict[str, set[int]] = field(default_factory=dict)  # By node id: the slots that take scaled values.
    twins: dict[str, str] = field(default_factory=dict)
    muls: dict[str, NodeProto] = field(default_factory=dict)  # By the value that has a twin.
    factors: dict[str, float] = field(default_factory=dict)  # The Muls' constants.
    constants: dict[str, tuple[str, int]] = field(default_factory=dict)  # Scaled constant → its source and exponent.
    copies: dict[tuple[str, int], str] = field(default_factory=dict)  # By node id and slot: the copy that it reads.
    epsilons: dict[str, float] = field(default_factory=dict)  # By node id.


def scaling(graph: Graph, rescales: tuple[Repair, ...]) -> Scaling:
    """Raises `RepairError` unless the edits keep the model's meaning."""
    found = Scaling({name: exponent for repair in rescales for name, exponent in repair.exponents})
    if not rescales:
        return found
    names, known = walk.Names.of(graph.proto.graph), graph.derived(laws)
    for name, exponent in found.exponents.items():
        is_activation = (name in graph.producer or name in graph.inputs) and name not in graph.constants
        if not is_activation or not graph.is_fp32(name) or abs(exponent) > MOST_EXPONENT:
            raise RepairError(f"'{name}' is not an fp32 activation, or its exponent is out of range")
    wanted: dict[tuple[str, int], int] = {}
    for node_id in (node_id for repair in rescales for node_id in repair.nodes):
        if graph.index_of.get(node_id) not in known:
            raise RepairError(f"no scale passes through '{node_id}'")
        node = graph.nodes[graph.index_of[node_id]]
        law = known[node.index]
        found.carried[node.id] = law.slots
        wanted |= {(node.id, slot): by for slot, by in constant_exponents(graph, node, law, found.exponents).items()}
        if node.op in EPSILONS and node.inputs[0] in found.exponents:
            epsilon = np.float32(walk.attribute(node.proto, "epsilon", EPSILONS[node.op]))
            found.epsilons[node.id] = math.ldexp(epsilon, 2 * found.exponents[node.inputs[0]])
    _scale_constants(graph, found, wanted, names)
    _add_muls(graph, found, names)
    return found


def _slots(name: str, nodes: Iterable[Node]) -> Iterator[tuple[Node, int]]:
    return ((node, slot) for node in nodes for slot, value in enumerate(node.reads) if value == name)


def _scale_constants(graph: Graph, found: Scaling, wanted: Mapping[tuple[str, int], int], names: walk.Names) -> None:
    """Scale a constant in place if all its consumers need the same scale. Each further scale gets a copy."""
    changed = (graph.nodes[graph.index_of[node]].reads[slot] for (node, slot), exponent in wanted.items() if exponent)
    for name in dict.fromkeys(changed):
        uses: dict[int, list[tuple[str, int]]] = defaultdict(list)
        for node, slot in _slots(name, graph.readers[name]):
            uses[wanted.get((node.id, slot), 0)].append((node.id, slot))
        own = 0 if 0 in uses or name in graph.outputs else next(iter(uses))
        for exponent in filter(None, uses):
            stored = name if exponent == own else names.fresh(f"{name}_times_2^{exponent}")
            found.constants[stored] = name, exponent
            found.copies |= dict.fromkeys(uses[exponent], stored)


def _add_muls(graph: Graph, found: Scaling, names: walk.Names) -> None:
    def is_carried(node: Node, slot: int) -> bool:
        carried = slot in found.carried.get(node.id, ())
        if not carried and len(node.inputs) <= slot and ends(node)[slot] not in node.outputs:
            raise RepairError(f"a scale cannot cross the edge of the subgraph in '{node.id}'")
        return carried

    for name, exponent in found.exponents.items():
        producer = graph.producer.get(name)
        is_written_scaled = producer is not None and is_carried(
            producer, len(producer.reads) + producer.writes.index(name)
        )
        readers = [is_carried(*use) for use in _slots(name, graph.readers.get(name, ()))]
        if is_written_scaled and all(readers) and name not in graph.outputs:
            continue
        twin, factor = names.fresh(f"{name}_scaled"), names.fresh(f"{name}_scale")
        source, result = (twin, name) if is_written_scaled else (name, twin)
        found.twins[name], found.factors[factor] = twin, 2.0 ** (-exponent if is_written_scaled else exponent)
        found.muls[name] = onnx.helper.make_node("Mul", [source, factor], [result], names.fresh(f"{name}_rescale"))


def apply(graph: Graph, repairs: tuple[Repair, ...]) -> Edit:
    model, found = walk.copy_of(graph.proto), scaling(graph, repairs)
    tensors = {name: tensor for name, tensor in walk.tensors(model.graph) if name in graph.constants}
    for name, (source, exponent) in sorted(found.constants.items(), key=lambda item: item[0] in tensors):
        if name not in tensors:  # Copies come first, while their sources are unchanged.
            tensors[name] = model.graph.initializer.add()
            tensors[name].CopyFrom(tensors[source])
            tensors[name].name = name
        graph.weights.store(tensors[name], Scale(graph.weights.recipe(tensors[name]), 2.0**exponent))
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(by, "f"), name) for name, by in found.factors.items()
    )
    for inner in walk.graphs(model.graph):
        _rewire(inner, graph, found, is_main=inner is model.graph)
    activations = {found.twins.get(name, name): exponent for name, exponent in found.exponents.items()}
    return Edit(
        model,
        [Replacement((mul.name,), reason=_WHY_A_MUL) for mul in found.muls.values()],
        copies={twin: name for name, twin in found.twins.items()},
        exponents=activations | {name: exponent for name, (_, exponent) in found.constants.items()},
        facts_after=lambda facts: _facts_after(facts, found),
        ranges_after=lambda ranges: ranges_after(graph, ranges, found),
    )


def _rewire(inner: GraphProto, graph: Graph, found: Scaling, *, is_main: bool) -> None:
    nodes = [found.muls[value.name] for value in inner.input if value.name in found.muls]
    for value in () if is_main else (*inner.input, *inner.output):
        value.name = found.twins.get(value.name, value.name)
    for proto in inner.node:
        node, carried = graph.nodes[graph.index_of[proto.name]], found.carried.get(proto.name, set())
        for slot in carried:
            name = found.copies.get((node.id, slot)) or found.twins.get(ends(node)[slot])
            if name and slot < len(node.inputs):
                proto.input[slot] = name
            elif name and 0 <= slot - len(node.reads) < len(node.outputs):
                proto.output[slot - len(node.reads)] = name
        if node.id in found.epsilons:
            walk.set_attribute(proto, "epsilon", found.epsilons[node.id])
        nodes += [proto, *(found.muls[name] for name in node.outputs if name in found.muls)]
    walk.replace(inner.node, nodes)


def _facts_after(facts: Facts, found: Scaling) -> Facts:
    def scaled(extent: Extent, exponent: int) -> Extent:
        levels = extent.levels and frozenset(math.ldexp(level, exponent) for level in extent.levels)
        peak, least, *ends = (
            math.ldexp(n, exponent) for n in (extent.peak, extent.least, extent.lowest, extent.highest)
        )
        return Extent(peak, least, levels, *ends)

    changed = {name: scaled(facts.extents[source], exponent) for name, (source, exponent) in found.constants.items()}
    return replace(facts, extents=facts.extents | changed)


def ranges_after(graph: Graph, ranges: Ranges, found: Scaling) -> Ranges:
    def scaled(figures: dict[str, float]) -> dict[str, float]:
        known = found.exponents.keys() & figures.keys()
        return figures | {found.twins.get(name, name): figures[name] * 2.0 ** found.exponents[name] for name in known}

    if not found.exponents:
        return ranges
    update = {name: scaled(getattr(ranges, name)) for name in ("peaks", "least", "quietest_row")}
    intermediates = dict(ranges.insides)
    for node in graph.nodes if intermediates else ():
        # Of the ops with measured intermediate values, only the skip norms accept a scaled input.
        if node.op in SKIP_NORMS and node.id in found.carried and (peaks := intermediates.get(node.outputs[0])):
            factor = 2.0 ** found.exponents.get(node.inputs[0], 0)
            intermediates[node.outputs[0]] = {"sum": peaks["sum"] * factor, "squares": peaks["squares"] * factor**2}
    return ranges.model_copy(update=update | {"insides": intermediates})
