"""Tells what `--fuse` makes of a plan, or would make of it."""

from collections import Counter

from ..model.graph import Graph
from ..passes.fuse.fusion import Miss
from ..passes.fuse.writer import Made
from ..plan.fusing import fused_plan, has_candidates
from ..plan.integers import stored_matrices, traffic_saved
from ..plan.plan import Plan, assignment_of, rules_of
from ..record import Record
from ..targets.lowtype import Precision
from ..text import format_count, format_size
from .requirement import release_for_fusions


class FusionInfo(Record):
    """Nodes that one fused op stands for, or would if nothing stood in the way."""

    kind: str  # Such as attention, LayerNorm or GELU.
    node: str  # The id that names it, which the fused node has in the export.
    nodes: tuple[str, ...]
    op: str | None  # None if it is not fused.
    precision: Precision | None
    explanation: str


class Fusions(Record):
    """For a plan without `fuse`, they are what it would give. The estimates are as in `Summary`."""

    made: tuple[FusionInfo, ...] = ()
    missed: tuple[FusionInfo, ...] = ()
    kernels: int | None = None
    unfused_kernels: int | None = None
    traffic_bytes: int | None = None
    unfused_traffic_bytes: int | None = None
    needs_onnxruntime: str | None = None  # The first release that loads the fused file, if older ones do not.

    @property
    def saves(self) -> bool:
        """Whether there is a gain over the fusions that the runtime makes by itself."""
        if self.kernels is None or self.unfused_kernels is None:
            return any(one.kind == "attention" for one in self.made)
        return bool(self.made) and self.kernels < self.unfused_kernels

    @property
    def counts(self) -> str:
        """For people: how many of each kind are made."""
        counts = Counter(one.kind for one in sorted(self.made, key=lambda one: one.kind != "attention"))
        return ", ".join(f"{kind} ×{count:,}" for kind, count in counts.items())

    @property
    def saving(self) -> str:
        """For people: the estimates with and without. Empty for a CPU, which has none."""
        if self.traffic_bytes is None or self.unfused_traffic_bytes is None:
            return ""
        return (
            f"{format_count(self.kernels or 0, 'kernel')} in place of {self.unfused_kernels:,}, and "
            f"{format_size(self.traffic_bytes)} of memory traffic in place of {format_size(self.unfused_traffic_bytes)}"
        )

    @property
    def needs(self) -> str:
        """For people: what runs the fused file."""
        return f"onnxruntime {self.needs_onnxruntime} or later" if self.needs_onnxruntime else "onnxruntime to run"

    def at(self, node_id: str) -> FusionInfo | None:
        """The fusion that a node is part of, or else the miss."""
        return next((one for one in (*self.made, *self.missed) if node_id in one.nodes), None)


def find_fusions(plan: Plan) -> Fusions:
    """Nothing is run. TensorRT fuses by itself, so for it there are none."""
    rules, assignment = rules_of(plan), assignment_of(plan)
    if rules.target.fuses_itself or not has_candidates(rules, assignment):
        return Fusions()
    found = fused_plan(rules, assignment)
    graph, fused = found.before.wiring.graph, found.fused
    described = Fusions(
        made=tuple(_made(graph, one) for one in sorted(fused.made, key=lambda one: one.fusion.anchor.index)),
        missed=tuple(_missed(graph, one) for one in sorted(fused.misses, key=lambda one: one.anchor.index)),
        needs_onnxruntime=release_for_fusions(found) if fused.made else None,
    )
    if not plan.computes_low or not fused.made:
        return described
    work, unfused = found.work, rules.unfused_costs.work(assignment)
    saved = traffic_saved(stored_matrices(rules, found.after).values())
    estimates = {"kernels": work.kernels, "unfused_kernels": unfused.kernels}
    estimates |= {"traffic_bytes": round(work.traffic) - saved, "unfused_traffic_bytes": round(unfused.traffic) - saved}
    return described.model_copy(update=estimates)


def _made(graph: Graph, made: Made) -> FusionInfo:
    nodes, op = graph.ids_of(sorted(made.nodes)), made.op_type
    explanation = f"{format_count(len(nodes), 'node')} become one {op} in {made.precision}."
    return FusionInfo(
        kind=made.fusion.kind,
        node=graph.source_id(made.fusion.anchor.index),
        nodes=nodes,
        op=op,
        precision=made.precision,
        explanation=" ".join([explanation, *(f"It leaves out {clause}." for clause in made.left_out)]),
    )


def _missed(graph: Graph, miss: Miss) -> FusionInfo:
    node, nodes = graph.source_id(miss.anchor.index), graph.ids_of(miss.nodes or [miss.anchor.index])
    explanation = f"It is not fused: {miss.reason}."
    return FusionInfo(kind=miss.kind, node=node, nodes=nodes, op=None, precision=None, explanation=explanation)
