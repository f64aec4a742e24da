"""Collects statistics of every activation in an emulated run."""

import math
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from ..data.inputs import Inputs
from ..data.shards import Shard
from ..model.graph import Graph
from ..model.model import Model, graph_of
from ..model.shapes import typical_sizes
from ..passes.masks import from_products, masked_input
from ..passes.rescale.scale_check import rows_that_count
from ..plan.colours.guards.activations import NEEDS_SPREAD
from ..plan.colours.guards.constants import DIVISORS
from ..progress import Progress
from ..runtime.shortage import remedies
from ..runtime.workers import Call, pool
from ..targets.op_table import RESHAPES
from ..targets.target import Target
from .probes import MIN_OPSET, ProbeRequest
from .segments.emulation import Emulation

_LARGE = 1 << 19  # In elements. See `ProbeRequest.large`.


@dataclass
class Trace:
    peaks: dict[str, float] = field(default_factory=dict)
    least: dict[str, float] = field(default_factory=dict)
    lowest_row_max: dict[str, float] = field(default_factory=dict)
    quietest_row: dict[str, float] = field(default_factory=dict)
    intermediates: dict[str, dict[str, float]] = field(default_factory=dict)
    non_finite: dict[str, str] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # This and `sketches`: first sample only.
    sketches: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, kind: str, name: str, value: Any) -> None:
        """Records the result of a `Probe` in the field that its `kind` names."""
        known = getattr(self, kind)
        if kind == "peaks" and value >= 0:
            known[name] = max(known.get(name, 0.0), float(value))
        elif kind in ("least", "quietest_row", "lowest_row_max") and value < math.inf:
            lowest = max(float(value), -sys.float_info.max)  # JSON has no -inf.
            known[name] = min(known.get(name, math.inf), lowest)
        elif kind == "non_finite" and value != 0 and known.get(name) != "NaN":
            known[name] = "NaN" if math.isnan(value) else "Inf"
        elif kind in ("shapes", "sketches"):
            known.setdefault(name, tuple(map(int, value)) if kind == "shapes" else value)

    def merge(self, later: "Trace") -> None:
        for kind, values in vars(later).items():
            for name, value in values.items():
                self.add(kind, name, float(value) if kind == "non_finite" else value)


def probed_graph(model: Model, opset: int | None = None, *, freeze: bool = False) -> Graph:
    """The graph at `opset`, or at a later one if probes need it. Values keep their names through an upgrade."""
    return graph_of(model, max(opset or model.opset, MIN_OPSET) if model.opset else None, freeze=freeze)


def trace(
    model: Model,
    graph: Graph,
    proto: onnx.ModelProto,
    target: Target,
    inputs: Inputs,
    progress: Progress,
    sketches: Collection[str] = (),
    exposed: Mapping[str, tuple[str, str]] = {},
    only_peaks: bool = False,
) -> Trace:
    """Emulate `proto`, which is `graph`'s or a mixed form of it, and watch the values that are fp32 in `graph`.

    `graph` is a `probed_graph` of `model`, and `exposed` is what `fused_ops.expose` returned for `proto`.
    `only_peaks` leaves out the probes of small values, which take the longest.
    """
    watched = {name for name in (*graph.inputs, *graph.producer) if graph.is_fp32(name) and name not in graph.constants}
    least = {node.inputs[DIVISORS[node.op]] for node in graph.nodes if node.op in DIVISORS}
    least |= {name for node in graph.nodes if node.op in NEEDS_SPREAD for name in node.inputs}
    # Activations that derive from a MatMul or a Conv. Any other may be the 0 or 1 that multiplies a mask's large
    # negative constant.
    learned = graph.derived(from_products)
    least |= {name for node in graph.nodes if node.op == "Mul" for name in node.inputs if name not in learned}
    rows = dict(filter(None, (masked_input(graph, node) for node in graph.nodes)))
    quiet = rows_that_count(graph)
    least, quiet, rows = (set(), set(), {}) if only_peaks else (least, quiet, rows)
    own_probes = least | quiet
    copies = {
        node.outputs[0]: node.inputs[0]
        for node in graph.nodes
        if node.op in RESHAPES and node.inputs[0] in watched and node.outputs[0] not in own_probes
    }
    if "" not in graph.opsets:
        proto.opset_import.add(domain="", version=MIN_OPSET)
    first = inputs[inputs.first]
    sizes = graph.derived(typical_sizes, tuple((name, first[name].shape) for name in graph.inputs if name in first))
    large = {name for name in watched if math.prod(sizes.get(name, ())) >= _LARGE}
    wanted = ProbeRequest(watched.difference(copies).union(exposed), least, watched, sketches, rows, quiet, large)
    data, shards, found = proto.SerializeToString(), Shard.of(inputs).parts(pool().size()), Trace()
    calls = (Call((model, data, target, wanted, shard), shard.part_of(progress)) for shard in shards)
    for done in pool().stream(_run, calls):
        found.merge(done.value)
    for name, source in copies.items():
        if source in found.peaks:
            found.peaks[name] = found.peaks[source]
        if source in found.non_finite:
            found.non_finite[name] = found.non_finite[source]
    for name, (owner, kind) in exposed.items():
        found.non_finite.pop(name, None)
        if name in found.peaks:
            found.intermediates.setdefault(owner, {})[kind] = found.peaks.pop(name)
    return found


def _run(
    model: Model, data: bytes, target: Target, wanted: ProbeRequest, shard: Shard, progress: Progress
) -> Iterator[Trace]:
    run, found = Emulation(model, onnx.ModelProto.FromString(data), target, wanted), Trace()
    with remedies(model, None, lambda: run.sample):
        for done in run.over(shard.read(progress, "Measuring ranges")):
            for probe, value in done.probed:
                found.add(probe.kind, probe.value, value)
    yield found
