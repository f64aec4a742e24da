"""Appends nodes that reduce each activation to a few numbers inside the run, so that none is ever held.

A probe inside a Loop or a Scan becomes an extra scan output, and is reduced again outside. In an If, the other branch
returns a neutral value in its place.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from ..model import walk
from .builder import Builder

MIN_OPSET = 11
SKETCH = 2048  # A sketch is an evenly spaced subsample of a tensor, with at most this many elements.
# How a statistic is reduced over iterations, and its value in a branch that did not run.
_FOLDS = {"peaks": ("ReduceMax", -1.0), "non_finite": ("ReduceSum", 0.0)}
_FOLDS |= dict.fromkeys(("least", "lowest_row_max", "quietest_row"), ("ReduceMin", np.inf))


class Probe(NamedTuple):
    """One statistic of the activation `value`, which the graph computes as `output`.

    Its `kind` is a field of `Trace`: "peaks", the largest finite magnitude; "non_finite", 0 if all is finite and else
    Inf or NaN; "least", the smallest non-zero magnitude; "lowest_row_max", the lowest of the maxima along one axis; or
    "quietest_row", the smallest non-zero peak of a row. The main graph also has "shapes" and "sketches".
    """

    kind: str
    value: str
    output: str


@dataclass(frozen=True)
class ProbeRequest:
    """The activations to probe, for each kind of `Probe`."""

    peaks: set[str]  # These also get "non_finite".
    least: set[str]
    shapes: set[str]
    sketches: Collection[str]
    lowest_row_max: Mapping[str, int]  # Each with the axis of its rows.
    quietest_row: Collection[str]
    large: Collection[str] = ()  # Those with so many elements that a quicker probe pays for its extra nodes.


def add_probes(model: onnx.ModelProto, wanted: ProbeRequest, weights: set[str]) -> list[list[Probe]]:
    """Appends an output for each returned list of probes: a sequence with one element per probe.

    `weights` are left unprobed. They are among the `wanted` values if the source model lists them as inputs.
    """
    if weights := weights & wanted.shapes:
        wanted = replace(wanted, peaks=wanted.peaks - weights, shapes=wanted.shapes - weights)
    prober = _ProbeInserter(model, wanted)
    probes = prober.visit(model.graph, is_main=True)
    # With an output for each probe, the runtime's time to load would grow with the square of their number.
    by_type = ([probe for probe in probes if (probe.kind == "shapes") == is_shape] for is_shape in (False, True))
    batches = list(filter(None, by_type))
    for batch in batches:
        output = model.graph.output.add(name=prober.names.fresh("probes"))
        model.graph.node.add(op_type="SequenceConstruct", input=[probe.output for probe in batch], output=[output.name])
    return batches


def _peak(build: Builder, name: str) -> tuple[str, str, str, str]:
    """Each element's magnitude, minus that where it is finite, and the probes "peaks" and "non_finite"."""
    op = build.op
    size = op("Abs", name)
    # Inf and NaN give 0. Where would take twice as long, and ReduceMax would drop a NaN.
    finite = op("ThresholdedRelu", op("Neg", size), alpha=-np.inf)
    peak = op("Neg", op("ReduceMin", finite, keepdims=0))
    return size, finite, peak, op("ReduceSum", op("Add", size, finite), keepdims=0)


def _quick_peak(build: Builder, name: str) -> list[str]:
    """The same two probes. If the value's sum shows that all of it is finite, they take no copy of it."""
    total, usual, careful = build.total(name), build.inner(), build.inner()
    zero = build.op("Sub", total, total)
    highest, lowest = (usual.op(op_type, name, keepdims=0) for op_type in ("ReduceMax", "ReduceMin"))
    peak = usual.op("Max", highest, usual.op("Neg", lowest), zero)
    branches = {
        "then_branch": usual.subgraph([peak, usual.op("Identity", zero)]),
        "else_branch": careful.subgraph(_peak(careful, name)[2:]),
    }
    is_finite, results = build.op("Not", build.op("IsNaN", zero)), [build.fresh(), build.fresh()]
    build.nodes.append(onnx.helper.make_node("If", [is_finite], results, **branches))
    return results


class _ProbeInserter:
    def __init__(self, model: onnx.ModelProto, wanted: ProbeRequest) -> None:
        self.wanted, self.top, self.names = wanted, model.graph, walk.Names.of(model.graph)
        self.opset = max((opset.version for opset in model.opset_import if not opset.domain), default=0)
        self.infinity = self._constant(np.float32(np.inf))
        # Shape [1], so that broadcasting gives a scalar a last axis.
        self.zero = self._constant(np.zeros(1, np.float32))
        self.integers = {n: self._constant(np.array([n], np.int64)) for n in (-1, 0, 1, 2, SKETCH, 2 * SKETCH, 2**62)}

    def _constant(self, value: np.ndarray | np.generic) -> str:
        self.top.initializer.append(numpy_helper.from_array(np.asarray(value), self.names.fresh("probe")))
        return self.top.initializer[-1].name

    def _probe(self, build: Builder, name: str, is_main: bool) -> list[Probe]:
        op, wanted, found = build.op, self.wanted, {}

        def least_above_zero(sizes: str) -> str:
            return op("ReduceMin", op("Where", op("Greater", sizes, self.zero), sizes, self.infinity), keepdims=0)

        if (
            name in wanted.peaks
            and name in wanted.large
            and name not in wanted.least
            and name not in wanted.quietest_row
        ):
            found["peaks"], found["non_finite"] = _quick_peak(build, name)
        elif name in wanted.peaks:
            size, finite, found["peaks"], found["non_finite"] = _peak(build, name)
            if name in wanted.least:
                found["least"] = least_above_zero(size)
            if name in wanted.quietest_row:
                found["quietest_row"] = least_above_zero(op("Neg", build.reduce("ReduceMin", finite, -1, keepdims=0)))
        if name in wanted.lowest_row_max:
            maxima = build.reduce("ReduceMax", name, wanted.lowest_row_max[name], keepdims=0)
            found["lowest_row_max"] = op("ReduceMin", maxima, keepdims=0)
        if is_main and name in wanted.shapes:
            found["shapes"] = op("Shape", name)
        if is_main and name in wanted.sketches:
            number = self.integers
            flat = op("Reshape", name, number[-1])
            # An odd step does not land on the same channel every time.
            halves = op("Div", op("Add", op("Shape", flat), number[SKETCH]), number[2 * SKETCH])
            step = op("Add", op("Mul", halves, number[2]), number[1])
            found["sketches"] = op("Slice", flat, number[0], number[2**62], number[0], step)
        return [Probe(kind, name, output) for kind, output in found.items()]

    def visit(self, graph: GraphProto, is_main: bool = False) -> list[Probe]:
        build = Builder(graph, self.names, self.opset, {})
        probes = [probe for value in graph.input for probe in self._probe(build, value.name, is_main)]
        for node in graph.node:
            written = list(node.output)
            build.nodes.append(node)
            if not node.domain and node.op_type in ("If", "Loop", "Scan"):
                probes += self._lift(build, node)
            probes += [probe for name in written for probe in self._probe(build, name, is_main)]
        walk.replace(graph.node, build.nodes)
        return probes

    def _lift(self, build: Builder, node: NodeProto) -> list[Probe]:
        """Probes the bodies of `node`, and passes their results out through new outputs of it."""
        bodies, lifted = walk.bodies(node), []
        returned = len(bodies[0].output) - (node.op_type == "Loop")
        node.output.extend(self.names.fresh("unused") for _ in range(returned - len(node.output)))
        for source, probe in [(body, probe) for body in bodies for probe in self.visit(body)]:
            fold, neutral = _FOLDS[probe.kind]
            for body in bodies:
                name = probe.output
                if body is not source:
                    name = self.names.fresh("probe")
                    value = numpy_helper.from_array(np.array(neutral, np.float32))
                    body.node.append(onnx.helper.make_node("Constant", [], [name], value=value))
                body.output.append(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, []))
            for attribute in node.attribute:
                if attribute.name in ("scan_output_axes", "scan_output_directions"):
                    attribute.ints.append(0)
            node.output.append(self.names.fresh("probe"))
            lifted.append(probe._replace(output=build.op(fold, node.output[-1], keepdims=0)))
        return lifted
